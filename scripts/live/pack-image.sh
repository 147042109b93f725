#!/usr/bin/env bash
# Packs the given runner and helper, with a shell, git, kubectl and docker, into DIRECTORY/runner.tar. That one image
# serves as the manager's, the helper's and the job's. Run it under `unshare --mount`.
set -euo pipefail
runner=$1 helper=$2 out=${3:?usage: pack-image.sh RUNNER HELPER DIRECTORY}

buildah() { command buildah --root "$out/storage" --runroot "$out/run" "$@"; }
trap 'buildah rm --all >/dev/null' EXIT
container=$(buildah from scratch)
root=$(buildah mount "$container")

# add FILE PATH_IN_IMAGE: with any libraries that it loads.
add() {
  local library
  install -D "$1" "$root$2"
  for library in $(ldd "$root$2" 2>/dev/null | grep -o '/[^ ]*' || true); do install -D "$library" "$root$library"; done
}

# add_script PATH_IN_IMAGE COMMAND
add_script() { printf '#!/bin/sh\n%s\n' "$2" | install /dev/stdin "$root$1"; }

add /bin/busybox /bin/busybox
chroot "$root" /bin/busybox --install -s /bin
add /bin/bash /bin/bash
add "$(command -v dumb-init)" /usr/bin/dumb-init
add "$(command -v kubectl)" /usr/bin/kubectl
add "$(command -v docker)" /usr/bin/docker
add "$runner" /usr/bin/gitlab-runner
add "$helper" /usr/bin/gitlab-runner-helper
add "$(command -v git)" /usr/bin/git
add "$(git --exec-path)/git-remote-https" "$(git --exec-path)/git-remote-https"
add "$(command -v pgrep)" /usr/bin/pgrep
ln -s /bin/busybox "$root/usr/bin/env"
add_script /entrypoint 'exec gitlab-runner "$@"'
add_script /usr/bin/gitlab-runner-build 'umask 0 && exec bash'
install -d -m 1777 "$root/tmp" "$root/home/gitlab-runner" "$root/etc"
printf '%s\n' root:x:0:0::/tmp:/bin/sh gitlab-runner:x:100:65533::/home/gitlab-runner:/bin/sh >"$root/etc/passwd"

"$root/usr/bin/gitlab-runner" --version | awk '$1 == "Version:" { print $2 }' >"$out/runner-version"
buildah config --env PATH=/usr/bin:/bin "$container"
rm -f "$out/runner.tar"
buildah commit --quiet "$container" "docker-archive:$out/runner.tar:localhost/runner:test" >/dev/null
