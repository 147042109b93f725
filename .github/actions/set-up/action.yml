name: Set up
description: Installs Rust and micromamba, and restores the tools and the built dependencies.
runs:
  using: composite
  steps:
    - uses: mamba-org/setup-micromamba@v2
    - name: Install the oldest supported Rust
      shell: bash
      run: |
        version=$(awk -F'"' '/^rust-version/ { print $2 }' Cargo.toml)
        rustup toolchain install "$version" --profile minimal --component clippy,rustfmt
        rustup default "$version"
    # The node's images are built on a Debian root.
    - shell: bash
      run: sudo apt-get update && sudo apt-get install --yes debian-archive-keyring
    - uses: actions/cache@v4
      with:
        path: |
          ~/.cargo/registry
          .tools
          target
        key: ${{ github.job }}-${{ hashFiles('Cargo.lock', 'Cargo.toml', 'scripts/tool.sh', 'scripts/packaging/tools.sh') }}
