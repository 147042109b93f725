# shellcheck shell=bash disable=SC2154 # Sourced by prove.sh.
# The alerts, the dashboard and the docs name only what the running server exports and logs.

# A histogram's samples, and a counter's, carry suffixes that its TYPE line lacks.
metrics | awk '$2 == "TYPE" {
  if ($4 == "counter") print $3 "_total"
  else if ($4 == "info") print $3 "_info"
  else print $3
  if ($4 == "histogram") print $3 "_bucket"
}' | sort -u >"$state/exported"
grep -ohE 'runner_gate_[a-z_]+' manifests/chart/monitoring/{alerts.yaml,dashboard.json} docs/monitoring.md |
  sort -u >"$state/named"
expect "all $(wc -l <"$state/named") metrics in the alerts, dashboard and docs are exported" "" \
  "$(comm -13 "$state/exported" "$state/named")"
expect "every exported metric is in the docs" "" \
  "$(grep -ohE 'runner_gate_[a-z_]+' docs/monitoring.md | sort -u | comm -23 <(grep -v '_bucket$' "$state/exported") -)"

gate logs --selector app.kubernetes.io/name=runner-gate --tail -1 |
  jq --compact-output 'select(.event == "decision")' >"$state/decisions"
expect "the audit log has the rejection, in the fields that the Loki query reads" "default/intruder admin true" \
  "$(jq --raw-output 'select(.action == "reject" and .dryRun == false) | "\(.namespace)/\(.name) \(.requester) \(.applied)"' "$state/decisions")"
