name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          # Tests build the last release from the history, and run it beside this commit.
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
      - uses: mamba-org/setup-micromamba@v2
      - name: Install promtool, which .ci/install can fetch only as root
        run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends prometheus
      - run: .ci/run
