# shellcheck shell=bash
# Source this to get cargo and a C compiler, installing either if the machine lacks it.

if ! command -v cc >/dev/null || ! command -v curl >/dev/null; then
  if command -v apt-get >/dev/null; then
    as_root=()
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update
    "${as_root[@]}" apt-get install --yes --no-install-recommends build-essential ca-certificates curl
  else
    echo "runner-gate needs curl and a C compiler (cc): install them with your package manager" >&2
    exit 1
  fi
fi

PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
if ! command -v cargo >/dev/null; then
  echo "Installing Rust with rustup" >&2
  curl --proto '=https' --fail --silent --show-error https://sh.rustup.rs |
    sh -s -- -y --no-modify-path --profile minimal --component clippy,rustfmt
fi
