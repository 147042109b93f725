# For `promtool test rules`. Each case lists every alert that fires, so a false alarm fails it too.
rule_files: [alerts.yaml]
tests:
  - name: a healthy install is quiet
    interval: 1m
    input_series:
      - {series: 'runner_gate_build_info{pod="a"}', values: 1x60}
      - {series: 'runner_gate_reachable{pod="a"}', values: 0 0 1x58}
      - {series: 'runner_gate_fail_open_total{cause="panic"}', values: 0x60}
      - {series: 'runner_gate_certificate_expiry_timestamp_seconds{pod="a"}', values: 2592000x60}
      - {series: 'runner_gate_certificate_expiry_timestamp_seconds{pod="starting"}', values: 0x60}
      - {series: 'runner_gate_policy_stale{pod="a"}', values: 0x60}
      - {series: 'runner_gate_facts_age_seconds{kind="nodes"}', values: 4x10 45 4x48}
      - {series: 'runner_gate_rules_unpublished{part="backstop"}', values: 0x10 1 1 0x47}
      - {series: 'runner_gate_scan_findings{kind="stray"}', values: 0x60}
      - {series: 'runner_gate_scan_findings{kind="uninjected"}', values: 1x60}
      - {series: 'apiserver_admission_webhook_fail_open_count{name="probe.runner-gate.internal"}', values: 1+1x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}

  - name: every replica is gone
    interval: 1m
    input_series:
      - {series: runner_gate_build_info, values: 1 1 stale}
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 6m, exp_samples: []}
      - {expr: *firing, eval_time: 7m, exp_samples: [{labels: '{alertname="RunnerGateDown"}', value: 1}]}

  - name: one installation of two is gone
    interval: 1m
    input_series:
      - {series: 'runner_gate_build_info{namespace="a"}', values: 1x60}
      - {series: 'runner_gate_build_info{namespace="b"}', values: 1 1 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 7m, exp_samples: [{labels: '{alertname="RunnerGateDown"}', value: 1}]}

  - name: a new Prometheus finds old faults
    interval: 1m
    input_series:
      - {series: runner_gate_build_info, values: 1x60}
      - {series: up, values: 1x60}
      - {series: 'runner_gate_fail_open_total{cause="lookup"}', values: 7x60}
      - {series: 'apiserver_admission_webhook_fail_open_count{name="guard.runner-gate.internal"}', values: 7x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}

  - name: one replica's self-check keeps failing
    interval: 1m
    input_series:
      - &up {series: runner_gate_build_info, values: 1x60}
      - {series: 'runner_gate_reachable{namespace="gate", pod="a"}', values: 1x60}
      - {series: 'runner_gate_reachable{namespace="gate", pod="b"}', values: 1 0x10 1x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - {expr: *firing, eval_time: 15m, exp_samples: []}
    alert_rule_test:
      - alertname: RunnerGateUnreachable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {namespace: gate, severity: critical}
            exp_annotations:
              summary: The API server cannot reach runner-gate.
              description: Pods are admitted unchanged. The WebhookUnreachable Event in gate names the remedies, and injectNatively keeps jobs injected meanwhile.

  - name: the server fails open, on an old counter and on a new one
    interval: 1m
    input_series:
      - *up
      - {series: 'runner_gate_fail_open_total{cause="lookup"}', values: 0x19 1x40}
      - {series: 'runner_gate_fail_open_total{cause="panic"}', values: _x20 1x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 19m, exp_samples: []}
      - {expr: *firing, eval_time: 21m, exp_samples: [{labels: '{alertname="RunnerGateFailingOpen"}', value: 2}]}
      - {expr: *firing, eval_time: 35m, exp_samples: []}

  - name: the API server misses a call, and later another
    interval: 1m
    input_series:
      - *up
      - {series: 'apiserver_admission_webhook_fail_open_count{name="guard.runner-gate.internal"}', values: _x12 1x17 2x30}
      - {series: up, values: 1x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 13m, exp_samples: &missed [{labels: '{alertname="RunnerGateCallsFailing"}', value: 1}]}
      - {expr: *firing, eval_time: 25m, exp_samples: []}
      - {expr: *firing, eval_time: 31m, exp_samples: *missed}

  - name: the certificate enters its last week after ten minutes
    interval: 1m
    input_series:
      - *up
      - {series: runner_gate_certificate_expiry_timestamp_seconds, values: 605400x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 24m, exp_samples: []}
      - {expr: *firing, eval_time: 27m, exp_samples: [{labels: '{alertname="RunnerGateCertificateExpiring"}', value: 1}]}

  - name: the policy file stays broken
    interval: 1m
    input_series:
      - *up
      - {series: runner_gate_policy_stale, values: 0 1x59}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - {expr: *firing, eval_time: 6m, exp_samples: [{labels: '{alertname="RunnerGatePolicyStale"}', value: 1}]}

  - name: a watch stays down, and the backstop stays lifted
    interval: 1m
    input_series:
      - *up
      - {series: 'runner_gate_facts_age_seconds{kind="accounts"}', values: 0+60x5 0x54}
      - {series: 'runner_gate_rules_unpublished{part="backstop"}', values: 1x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 2m, exp_samples: []}
      - {expr: *firing, eval_time: 3m, exp_samples: [{labels: '{alertname="RunnerGateFactsStale"}', value: 1}]}
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="RunnerGateRulesUnpublished"}', value: 1}]}

  - name: both replicas report the same strays, which are counted once
    interval: 1m
    input_series:
      - *up
      - {series: 'runner_gate_scan_findings{kind="stray", pod="a"}', values: 3x60}
      - {series: 'runner_gate_scan_findings{kind="stray", pod="b"}', values: 3x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
    alert_rule_test:
      - alertname: RunnerGateStrayPods
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Pods are running on dedicated nodes that they may not use.
              description: The scan found 3. Each has a StrayPod Event, and runner-gate scan lists them.

  - name: a confined job runs elsewhere, and later someone forgets to resume
    interval: 1m
    input_series:
      - *up
      - {series: 'runner_gate_scan_findings{kind="unconfined"}', values: 0 1 1 0x57}
      - {series: runner_gate_suspended, values: 0x9 1x50}
    promql_expr_test:
      - {expr: *firing, eval_time: 2m, exp_samples: [{labels: '{alertname="RunnerGateUnconfinedJobs"}', value: 1}]}
      - {expr: *firing, eval_time: 39m, exp_samples: []}
      - {expr: *firing, eval_time: 41m, exp_samples: [{labels: '{alertname="RunnerGateSuspended"}', value: 1}]}

  - name: one pool's jobs wait, and another's are evicted; bad images alone raise nothing
    interval: 1m
    input_series:
      - *up
      - {series: 'runner_gate_job_oldest_wait_seconds{pool="a"}', values: 0 55 115 175 50 110 170 45 0x52}
      - {series: 'runner_gate_jobs_waiting{pool="a"}', values: 0 6x6 0x52}
      - {series: 'runner_gate_job_failures_total{pool="b", cause="cannot_pull"}', values: 0+5x60}
      - {series: 'runner_gate_job_failures_total{pool="b", cause="evicted"}', values: 0x30 1+1x29}
    promql_expr_test:
      - {expr: *firing, eval_time: 2m, exp_samples: []}
      - {expr: *firing, eval_time: 3m, exp_samples: &waiting [{labels: '{alertname="RunnerGateJobsWaiting"}', value: 1}]}
      - {expr: *firing, eval_time: 5m, exp_samples: *waiting}
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 40m, exp_samples: [{labels: '{alertname="RunnerGateJobsFailing"}', value: 1}]}
