#!/usr/bin/env bash
# Runs COMMAND where a kubelet cannot touch the machine: in its own network, mount, process and
# cgroup namespaces. When COMMAND ends, the kernel ends everything that it started.
set -euo pipefail

# The mount point and type of each cgroup hierarchy, and this process's directory in it.
hierarchies() {
  local controllers path target
  while IFS=: read -r _ controllers path; do
    if [[ -z $controllers ]]; then
      target=$(findmnt --noheadings --first-only --types cgroup2 --output TARGET) || continue
    else
      target=$(findmnt --noheadings --first-only --types cgroup --options "$controllers" --output TARGET)
    fi
    echo "$target ${controllers:-unified} $target${path%/}"
  done </proc/self/cgroup
}

# Shows the kubelet our cgroups as if they were the machine's.
remount_cgroups() {
  local target controllers
  umount --recursive /sys/fs/cgroup
  mount -t sysfs sysfs /sys
  if grep -q '^/sys/fs/cgroup unified ' <<<"$1"; then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    # In cgroup v2, a group that hands controllers down may hold no process itself.
    mkdir /sys/fs/cgroup/init
    echo 0 >/sys/fs/cgroup/init/cgroup.procs
    sed 's/[^ ]\+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
    return
  fi
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while read -r target controllers _; do
    mkdir "$target"
    case $controllers in
      unified) mount -t cgroup2 cgroup2 "$target" ;;
      name=*) mount -t cgroup -o "none,$controllers" cgroup "$target" ;;
      *) mount -t cgroup -o "$controllers" cgroup "$target" ;;
    esac
  done <<<"$1"
}

hide_machine_state() {
  local directory setting
  for directory in /run /var/lib /var/log; do mount -t tmpfs tmpfs "$directory"; done
  # The kubelet writes these, and they belong to the whole machine.
  for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}; do
    [[ -e /proc/sys/$setting ]] || continue
    cat "/proc/sys/$setting" >"/run/${setting##*/}"
    mount --bind "/run/${setting##*/}" "/proc/sys/$setting"
  done
}

# Only now, after the fork: the unshare that waits outside must not be in a group that hands controllers down.
if [[ $1 == --join ]]; then
  while read -r group; do echo 0 >"$group/cgroup.procs"; done <<<"$2"
  exec unshare --cgroup "$0" --inside "${@:3}"
fi

if [[ $1 == --inside ]]; then
  remount_cgroups "$2"
  hide_machine_state
  hostname node
  exec "${@:3}"
fi

layout=$(hierarchies)
groups=()
while read -r target controllers parent; do
  # On cgroup v2 our own group holds processes, so the node's must be its sibling.
  [[ $target != /sys/fs/cgroup || $parent == "$target" ]] || parent=${parent%/*}
  groups+=("$parent/runner-gate-node-$$")
  mkdir "${groups[-1]}"
  if [[ $controllers == *cpuset* ]]; then
    cat "$parent/cpuset.cpus" >"${groups[-1]}/cpuset.cpus"
    cat "$parent/cpuset.mems" >"${groups[-1]}/cpuset.mems"
  fi
done <<<"$layout"

clean_up() {
  # unshare ignores SIGTERM while it waits.
  [[ -z $(jobs -pr) ]] || kill -KILL "$node"
  local deadline=$((SECONDS + 20)) group
  for group in "${groups[@]}"; do
    until find "$group" -depth -type d -delete 2>/dev/null; do
      ((SECONDS < deadline)) || { echo "could not remove cgroup $group" >&2; exit 1; }
      sleep 0.2
    done
  done
}
trap clean_up EXIT

unshare --net --mount --pid --uts --ipc --kill-child --mount-proc \
  "$0" --join "$(printf '%s\n' "${groups[@]}")" "$layout" "$@" &
node=$!
wait "$node"
