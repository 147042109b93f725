# shellcheck shell=bash disable=SC2154 # cluster.sh sets state and node_ip.
# Hands jobs to a runner, and reads their logs.

# shellcheck disable=SC2034 # The other files of the suite use it.
gitlab_url=http://$node_ip:8929/
gitlab=$state/gitlab
job=9000

start_gitlab() {
  mkdir "$gitlab"
  start python3 scripts/live/gitlab.py "$node_ip" 8929 "$gitlab"
}

# The API server knows a token's account, and the node of the pod that holds it.
whereabouts="kubectl auth whoami --output 'go-template=This job runs on {{index .status.userInfo.extra \
\"authentication.kubernetes.io/node-name\" 0}} as {{.status.userInfo.username}}{{\"\\n\"}}'"

# submit_job [release=NAME] [project=ID] [image=IMAGE] [pull=POLICY] [service=IMAGE] [host=GIT_HOST] [timeout=SECONDS]
#   [script=COMMAND]... [VARIABLE=VALUE]...
submit_job() {
  local release=gitlab-runner argument queue
  for argument; do [[ $argument != release=* ]] || release=${argument#*=}; done
  job=$((job + 1)) queue=$gitlab/$(token_of "$release")
  mkdir -p "$queue"
  jq --null-input --from-file scripts/live/job.jq --argjson id "$job" \
    --args "script=$whereabouts" GIT_STRATEGY=none "$@" >"$queue/next"
  mv "$queue/next" "$queue/$job.json"
}

# Sets result to "success" or "failed".
finish_job() {
  wait_for 150 "job $job ends" test -s "$gitlab/$job.state" >/dev/null
  result=$(<"$gitlab/$job.state")
}

run_job() {
  submit_job "$@"
  finish_job
}

job_log() { cat "$gitlab/$job.log"; }

# Prints "NODE ACCOUNT", as the last job's log has them.
where_it_ran() { job_log | sed -n 's/.* This job runs on \([a-z]*\) as system:serviceaccount:[^:]*:\([a-z-]*\).*/\1 \2/p'; }

# job_passes WHAT "NODE ACCOUNT" [JOB_ARGUMENT...]
job_passes() {
  run_job "${@:3}"
  expect "$1" "success $2" "$result $(where_it_ran)"
}

# job_fails WHAT TEXT_IN_ITS_LOG [JOB_ARGUMENT...]
job_fails() {
  run_job "${@:3}"
  [[ $result == failed ]] || fail "$1: the job passed"
  says "$1" "$2" job_log
}

# doctor_foresaw RELEASE [FLAG...]: its forecast for that runner names the last job's account and node.
doctor_foresaw() {
  local forecast node account
  read -r node account < <(where_it_ran)
  forecast=$(doctor_lines runners "${@:2}" | grep --fixed-strings "next job of runner gitlab-runner/$1 would") || true
  [[ $forecast =~ ^ok:.*would\ run\ as\ $account\ on\ .*:\ (.*,\ )?${node}[.,] ]] ||
    fail "the job ran on $node as $account, but doctor says: $forecast"
  say "ok: as doctor says"
}
