# Publishes the image, the command, the chart and install.yaml for a tag. docs/development.md lists the settings.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  REGISTRY: ${{ vars.REGISTRY }}
  IMAGE: ${{ vars.REGISTRY }}/runner-gate

jobs:
  # First, so that a wrong tag or a missing setting stops the release before anything is pushed.
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: ': "${REGISTRY:?set the repository variable REGISTRY}"'
      - run: test "$GITHUB_REF_NAME" = "v$(scripts/version.sh)"

  ci:
    needs: check
    uses: ./.github/workflows/ci.yml

  binary:
    needs: check
    strategy:
      matrix:
        include:
          - {os: linux, arch: amd64, runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu, static: true}
          - {os: linux, arch: arm64, runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu, static: true}
          - {os: darwin, arch: amd64, runner: macos-15, target: x86_64-apple-darwin}
          - {os: darwin, arch: arm64, runner: macos-15, target: aarch64-apple-darwin}
          - {os: windows, arch: amd64, runner: windows-2025, target: x86_64-pc-windows-msvc, static: true, suffix: .exe}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 40
    env:
      RUSTFLAGS: ${{ matrix.static && '-C target-feature=+crt-static' || '' }}
      AWS_LC_SYS_PREBUILT_NASM: "1"
      TARGET: ${{ matrix.target }}
    defaults:
      run: {shell: bash}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install stable --profile minimal --target "$TARGET"
      - run: cargo +stable build --release --locked --target "$TARGET"
      - run: >-
          scripts/package-binary.sh ${{ matrix.os }} ${{ matrix.arch }}
          "target/$TARGET/release/runner-gate${{ matrix.suffix }}" dist
      - uses: actions/upload-artifact@v4
        with:
          name: binary-${{ matrix.target }}
          path: dist

  package:
    needs: binary
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/download-artifact@v5
        with:
          pattern: binary-*
          merge-multiple: true
          path: dist
      - run: >-
          DOWNLOAD_URL="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
          scripts/package-release.sh "$GITHUB_REF_NAME" "$IMAGE" dist
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  image:
    needs: [ci, package]
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build and push
        env:
          ARCH: ${{ matrix.arch }}
          USERNAME: ${{ secrets.REGISTRY_USERNAME || github.actor }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          version=${GITHUB_REF_NAME#v}
          docker build --tag "$IMAGE:$version-$ARCH" \
            --label "org.opencontainers.image.version=$version" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          docker login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
          docker push "$IMAGE:$version-$ARCH"

  publish:
    needs: image
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: dist
          path: dist
      - name: Push the two-architecture image and the chart
        env:
          USERNAME: ${{ secrets.REGISTRY_USERNAME || github.actor }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          version=${GITHUB_REF_NAME#v}
          docker login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
          docker buildx imagetools create --tag "$IMAGE:$version" "$IMAGE:$version-amd64" "$IMAGE:$version-arm64"
          helm registry login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
          helm push "dist/runner-gate-$version.tgz" "oci://$REGISTRY/charts"
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: >-
          gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes
          --prerelease=${{ contains(github.ref_name, '-') }}
