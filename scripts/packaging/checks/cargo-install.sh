# shellcheck shell=bash disable=SC2154 # Sourced by check-packaging.sh.
# `cargo install`, from only the files that the crate packs.

# It uses the tests' debug build of the dependencies.
build=${CARGO_TARGET_DIR:-$PWD/target}
version=$(scripts/version.sh)

cargo package --quiet --locked --no-verify --allow-dirty --target-dir "$scratch/package"
tar --extract --touch --file "$scratch/package/package/runner-gate-$version.crate" --directory "$scratch"
(cd "$scratch" && CARGO_INCREMENTAL=0 cargo install --quiet --debug --locked --root root --target-dir "$build" --path "runner-gate-$version")
expect "cargo install from the packaged crate" "runner-gate $version" "$(cd / && "$scratch/root/bin/runner-gate" --version)"
