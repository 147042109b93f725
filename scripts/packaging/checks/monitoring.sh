# shellcheck shell=bash disable=SC2154 # Sourced by check-packaging.sh.
# Alerts and queries. The node proof compares their metric names with a running server's.

monitoring=manifests/chart/monitoring
passes "promtool accepts the alerts" promtool check rules "$monitoring/alerts.yaml"
passes "the alerts' tests pass" promtool test rules "$monitoring/alerts.test.yaml"

alerts=$(yq --raw-output '.groups[].rules[].alert' "$monitoring/alerts.yaml")
for file in "$monitoring/alerts.test.yaml" docs/monitoring.md; do
  expect "every alert is in $file" "" "$(grep -vxFf <(grep -oE 'RunnerGate\w+' "$file") <<<"$alerts")"
done
render --set monitoring.prometheusRule.enabled=true --show-only templates/prometheusrule.yaml | yq .spec >"$scratch/rules.json"
expect "the PrometheusRule holds the same rules" "$(yq --sort-keys 'del(.groups[0].rules[0].expr)' "$monitoring/alerts.yaml")" \
  "$(jq --sort-keys 'del(.groups[0].rules[0].expr)' "$scratch/rules.json")"
expect "but asks for its own replicas" 'absent(runner_gate_build_info{namespace="runner-gate", service="runner-gate-metrics"})' \
  "$(jq --raw-output '.groups[0].rules[0].expr' "$scratch/rules.json")"

jq '{groups: [{name: "dashboard", rules: [.panels[].targets[].expr | gsub("\\$__rate_interval"; "5m")]
  | to_entries | map({record: "query\(.key)", expr: .value})}]}' "$monitoring/dashboard.json" >"$scratch/queries.json"
passes "the dashboard's queries parse" promtool check rules "$scratch/queries.json"

count=$(awk '/^```/ { inside = /logql/; next } inside' docs/monitoring.md | node "$scratch/parse-logql.mjs")
((count > 0)) || fail "docs/monitoring.md has no Loki query"
say "ok: $count Loki queries parse"
