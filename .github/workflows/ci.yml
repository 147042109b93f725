name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          # The upgrade test builds the first release.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
      - name: Install the oldest supported Rust
        run: |
          version=$(awk -F'"' '/^rust-version/ { print $2 }' Cargo.toml)
          rustup toolchain install "$version" --profile minimal --component clippy,rustfmt
          rustup default "$version"
      # The node proof makes a Debian root, and needs root for its kubelet.
      - run: sudo apt-get update && sudo apt-get install --yes debian-archive-keyring
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" bash .ci/run

  # .ci/run builds on a stand-in base, for one architecture. This uses the real base, for both.
  image:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: docker build --tag runner-gate .
      - run: test "$(docker run --rm runner-gate --version)" = "runner-gate $(scripts/version.sh)"
