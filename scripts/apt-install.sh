#!/usr/bin/env bash
# Installs the Debian packages whose files are missing.
#
#   scripts/apt-install.sh COMMAND_OR_PATH=PACKAGE...
#
# Asking for the file leaves alone a copy from another source, such as Docker's containerd.
set -euo pipefail

missing=()
for need; do
  command -v "${need%=*}" >/dev/null || missing+=("${need#*=}")
done
((${#missing[@]})) || exit 0
((EUID == 0)) || { echo "Install these packages first: ${missing[*]}" >&2; exit 1; }

echo "Installing ${missing[*]}" >&2
export DEBIAN_FRONTEND=noninteractive
# .ci/run installs from two scripts at once.
exec 9>/var/lock/runner-gate-apt
flock 9
apt-get update -qq >&2
apt-get install -qq --yes --no-install-recommends "${missing[@]}" >/dev/null
