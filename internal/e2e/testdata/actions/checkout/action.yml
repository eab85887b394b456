name: Check out
description: Fetches the job's commit with the job's token, as the checkout action does.
inputs:
  token: {default: "${{ github.token }}"}
outputs:
  commit: {value: "${{ steps.fetch.outputs.commit }}"}
runs:
  using: composite
  steps:
    - id: fetch
      shell: bash
      env: {TOKEN: "${{ inputs.token }}"}
      run: |
        git init --quiet
        git config "http.$GITHUB_SERVER_URL/.extraheader" "Authorization: basic $(printf %s "x-access-token:$TOKEN" | base64 -w0)"
        git fetch --quiet --depth=1 "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY.git" "$GITHUB_SHA"
        git checkout --quiet --detach FETCH_HEAD
        echo "commit=$(git rev-parse HEAD)" >>"$GITHUB_OUTPUT"
