# shellcheck shell=bash disable=SC2154 # The other files of the suite set these.
# Keeps a job's pod and log in tests/recordings, for the quick tests to replay.

# The API server's audit log is the one place that has a pod both as it was sent and as it was admitted.
audit_pod_creations() {
  mkdir -p "$state"
  jq --null-input '{apiVersion: "audit.k8s.io/v1", kind: "Policy", omitStages: ["RequestReceived"],
    rules: [{level: "RequestResponse", verbs: ["create"], resources: [{resources: ["pods"]}]}]}' >"$state/audit.json"
  api_server_flags+=(--audit-policy-file "$state/audit.json" --audit-log-path "$state/audit.log")
}

with_example_registry() { sed "s|${runner_image%%/*}|registry.example.com|g"; }

# record_pod NAME LABEL_OR_ANNOTATION VALUE: the last such pod, with all that its admission went by.
record_pod() {
  [[ -n ${RECORD:-} ]] || return 0
  mkdir -p tests/recordings
  jq --slurp --from-file scripts/live/recording.jq --arg key "$2" --arg value "$3" \
    --arg source "GitLab Runner $runner_version, chart $chart_version" \
    --argjson values "$(helm get values runner-gate --namespace runner-gate --all --output json)" \
    --argjson facts "$(kubectl get nodes,serviceaccounts --namespace gitlab-runner --output json)" \
    "$state/audit.log" | with_example_registry >"tests/recordings/$1.json"
}

# record_log NAME: the last job's, without the commands that it echoes.
record_log() {
  [[ -n ${RECORD:-} ]] || return 0
  mkdir -p tests/recordings
  job_log | sed 's/\(\x1b\[32;1m\$ \)[^\x1b]*/\1[removed]/' | with_example_registry >"tests/recordings/$1.log"
}

# record NAME: the last job's pod and log.
record() {
  record_pod "$1" job.runner.gitlab.com/id "$job"
  record_log "$1"
}
