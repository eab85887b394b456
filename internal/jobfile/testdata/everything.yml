on:
  pull_request:
    branches: [main, "release/**"]
    paths: ["**", "!docs/**"]
    drafts: false
  push:
    branches-ignore: ["wip/*"]
    tags: ["v[0-9]+.*"]
  merge_group:
    paths-ignore: ["**.md"]
jobs:
  lint:
    on: [pull_request]
    checkout: merge
    steps:
      - run: make lint
  test:
    needs: lint
    matrix:
      go: [1.20, 1.26]
      db: [pg, lite]
      exclude:
        - {go: 1.20, db: pg}
      include:
        - {go: 1.26, note: "café"}
    image: golang:${{ matrix.go }}
    cpus: 2
    memory: 1GiB
    disk: 4GiB
    timeout: 15m
    user: runner
    env:
      DB: ${{ matrix.db }}
    checkout: {merge: true, depth: 50, submodules: true, lfs: false}
    egress:
      allow:
        - git.example.test
        - {host: "*.example.test:8443"}
        - {host: files.example.test, methods: [GET, HEAD], paths: [/pub/**]}
        - preset: go
        - {preset: git, repositories: [acme/lib]}
      on_denied: fail
      upload: 10MiB
      upload_per_host: 1MiB
    artifacts: [coverage.out, "dist/**", "!dist/*.tmp"]
    cache: [~/go/pkg/mod, /var/cache/apt, node_modules]
    junit: reports/*.xml
    steps:
      - name: test
        run: go test ./...
        dir: server
        timeout: 5m
        network: off
        user: root
        env: {V: "${{ matrix.go }}"}
      - run: cat server.log
        when: failure
