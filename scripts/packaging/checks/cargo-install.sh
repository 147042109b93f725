# shellcheck shell=bash disable=SC2154 # Sourced by check-packaging.sh.
# `cargo install` from a git URL (this repository's HEAD) and from the packaged crate.

# Both use the tests' debug build of the dependencies.
build=${CARGO_TARGET_DIR:-$PWD/target}
version=$(scripts/version.sh)

# installs WHAT SOURCE_FLAG...
installs() {
  rm -rf "$scratch/root"
  (cd "$scratch" && CARGO_INCREMENTAL=0 cargo install --quiet --debug --locked --root root --target-dir "$build" "${@:2}")
  expect "$1" "runner-gate $version" "$(cd / && "$scratch/root/bin/runner-gate" --version)"
}

installs "cargo install from a git URL" --git "file://$PWD" --rev "$(git rev-parse HEAD)" runner-gate

cargo package --quiet --locked --no-verify --allow-dirty --target-dir "$scratch/package"
tar --extract --touch --file "$scratch/package/package/runner-gate-$version.crate" --directory "$scratch"
installs "cargo install from the packaged crate" --path "runner-gate-$version"
