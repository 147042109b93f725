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
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          # The upgrade tests build the earlier releases.
          fetch-depth: 0
      - uses: ./.github/actions/set-up
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" bash .ci/run
      - name: Let the cache read what root wrote
        run: sudo chown --recursive "$USER" ~/.cargo .tools target

  live:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      RUNNER_VERSION: 19.3.0
      CHART_VERSION: 0.86.0
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - name: Download GitLab Runner, its helper and its chart
        run: |
          helm=$(scripts/tool.sh helm)
          cd "$RUNNER_TEMP"
          binaries=https://gitlab-runner-downloads.s3.amazonaws.com/v$RUNNER_VERSION/binaries
          curl --fail --location --output runner "$binaries/gitlab-runner-linux-amd64"
          curl --fail --location --output helper "$binaries/gitlab-runner-helper/gitlab-runner-helper.x86_64"
          "$helm" pull gitlab-runner --repo https://charts.gitlab.io --version "$CHART_VERSION"
      - run: >-
          sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" scripts/live-test.sh --runner "$RUNNER_TEMP/runner"
          --helper "$RUNNER_TEMP/helper" --chart "$RUNNER_TEMP/gitlab-runner-$CHART_VERSION.tgz"
      - name: Let the cache read what root wrote
        run: sudo chown --recursive "$USER" ~/.cargo .tools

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
