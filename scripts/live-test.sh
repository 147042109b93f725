#!/usr/bin/env bash
# Runs real jobs: a GitLab Runner, installed by its official chart, beside runner-gate on real nodes.
set -euo pipefail

usage() {
  cat >&2 <<'TEXT'
usage: scripts/live-test.sh --runner FILE --helper FILE --chart PATH [--record] [STEP...]

  --runner FILE  gitlab-runner for Linux on amd64, from a GitLab Runner release
  --helper FILE  gitlab-runner-helper from the same release
  --chart PATH   the official gitlab-runner chart, as an archive or a folder
  --record       rewrite tests/recordings from this run
  STEP           a name in scripts/live/steps, such as 01-stories; all by default

It needs root on Debian. .github/workflows/ci.yml shows where to download the three.
TEXT
  exit 2
}

runner='' helper='' chart='' record='' steps=()
while (($#)); do
  case $1 in
    --runner | --helper | --chart)
      [[ -e ${2:-} ]] || { echo "$1: no such file: ${2:-}" >&2; usage; }
      declare "${1#--}=$(realpath "$2")"
      shift
      ;;
    --record) record=yes ;;
    *)
      [[ -f $(dirname "$0")/live/steps/$1.sh ]] || { echo "no such option or step: $1" >&2; usage; }
      steps+=("$1")
      ;;
  esac
  shift
done
[[ -n $runner && -n $helper && -n $chart ]] || usage

cd "$(dirname "$0")/.."
source scripts/rust.sh
scripts/node/install-packages.sh
scripts/apt-install.sh dumb-init=dumb-init pgrep=procps python3=python3

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
scripts/node/link-tools.sh "${KUBERNETES_VERSION:-1.34.3}" "$work/bin"
ln -s "$(scripts/tool.sh helmfile helmfile=1.5.2)" "$(scripts/tool.sh docker docker-cli=29.5.2)" "$work/bin"
unshare --mount scripts/node/build-images.sh "$work"
export PATH=$work/bin:$PATH
unshare --mount scripts/live/pack-image.sh "$runner" "$helper" "$work"
RECORD=$record scripts/node/isolate.sh scripts/live/run.sh "$work" "$chart" "${steps[@]}"
