name: Set up the greeter
description: Downloads a tool into the tool cache and puts it on PATH, as the setup actions do.
inputs:
  version: {required: true}
outputs:
  node: {description: The version of Node that ran this}
runs: {using: node20, main: index.js}
