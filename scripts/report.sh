# shellcheck shell=bash
# Reporting and waiting, shared by the packaging checks and the node proof.

say() { printf '[%3ds] %s\n' "$SECONDS" "$*"; }

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# expect WHAT EXPECTED ACTUAL
expect() {
  [[ $3 == "$2" ]] || fail "$1: expected '$2', got '$3'"
  say "ok: $1"
}

# wait_for SECONDS WHAT COMMAND...
wait_for() {
  local limit=$1 what=$2 deadline=$((SECONDS + $1)) output
  shift 2
  until output=$("$@" 2>&1); do
    ((SECONDS < deadline)) || fail "not within $limit s: $what"$'\n'"$output"
    sleep 0.3
  done
  say "ok: $what"
}

# refused WHAT TEXT COMMAND...: the command must fail, and for the reason given.
refused() {
  local output
  ! output=$("${@:3}" 2>&1) || fail "$1: it succeeded"$'\n'"$output"
  [[ $output == *"$2"* ]] || fail "$1: expected '$2' in"$'\n'"$output"
  say "ok: $1"
}

# passes WHAT COMMAND...: the command must succeed. Its output is shown only if it does not.
passes() {
  local output
  output=$("${@:2}" 2>&1) || fail "$1"$'\n'"$output"
  say "ok: $1"
}
