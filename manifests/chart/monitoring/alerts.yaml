# A plain Prometheus rule file, which the chart also wraps in a PrometheusRule.
groups:
  - name: runner-gate
    rules:
      # The second half is for one installation among several. The chart asks for its own by name instead.
      - alert: RunnerGateDown
        expr: |
          absent(last_over_time(runner_gate_build_info[1d]))
          or (
            group by (namespace, job) (last_over_time(runner_gate_build_info[1d]))
            unless group by (namespace, job) (runner_gate_build_info)
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No runner-gate replica is reporting metrics.
          description: Pods are admitted unchanged while it is down. Check its pods, then the scrape.

      - alert: RunnerGateUnreachable
        expr: min by (namespace, job) (runner_gate_reachable) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The API server cannot reach runner-gate.
          description: Pods are admitted unchanged. The WebhookUnreachable Event in {{ $labels.namespace }} names the remedies, and injectNatively keeps jobs injected meanwhile.

      # A counter that first appears above zero shows no increase, hence the second half of each. To a new Prometheus
      # every counter is new, so that half needs it to have been scraping.
      - alert: RunnerGateFailingOpen
        expr: |
          sum by (namespace, job, cause) (
            increase(runner_gate_fail_open_total[10m]) > 0
            or (
              (runner_gate_fail_open_total > 0 unless runner_gate_fail_open_total offset 10m)
              and on (namespace, job) runner_gate_build_info offset 10m
            )
          )
        labels: {severity: warning}
        annotations:
          summary: runner-gate admitted a request that it could not judge.
          description: The cause was {{ $labels.cause }}. Its error log has the details.

      - alert: RunnerGateCallsFailing
        expr: |
          sum by (name) (
            increase(apiserver_admission_webhook_fail_open_count{name=~"(inject|guard|bindings).runner-gate.internal"}[10m]) > 0
            or (
              (
                apiserver_admission_webhook_fail_open_count{name=~"(inject|guard|bindings).runner-gate.internal"} > 0
                unless apiserver_admission_webhook_fail_open_count offset 10m
              )
              and on (job, instance) (up offset 10m) == 1
            )
          )
        labels: {severity: warning}
        annotations:
          summary: The API server admitted pods without an answer from runner-gate.
          description: Calls to {{ $labels.name }} failed. Run runner-gate scan to find what got through.

      - alert: RunnerGateCertificateExpiring
        expr: min by (namespace, job) (runner_gate_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: runner-gate's certificate has less than a week left.
          description: Once it expires, pods are admitted unchanged. Renew it, or see the log for why renewal fails.

      - alert: RunnerGatePolicyStale
        expr: max by (namespace, job) (runner_gate_policy_stale) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: runner-gate's policy file is broken.
          description: The last good policy is in use, but a restarted replica will not start. The log names the line.

      - alert: RunnerGateFactsStale
        expr: max by (namespace, job, kind) (runner_gate_facts_age_seconds) > 30
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: runner-gate is going by old {{ $labels.kind }}.
          description: Its watch is down, so a job could be given an account that is gone. The log has the cause.

      - alert: RunnerGateRulesUnpublished
        expr: max by (namespace, job, part) (runner_gate_rules_unpublished) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: runner-gate has not published its {{ $labels.part }}.
          description: The API server refuses the write, or replicas differ in their policy. The log has the cause.

      - alert: RunnerGateStrayPods
        expr: max by (namespace, job) (runner_gate_scan_findings{kind="stray"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pods are running on dedicated nodes that they may not use.
          description: The scan found {{ $value }}. Each has a StrayPod Event, and runner-gate scan lists them.

      - alert: RunnerGateUnconfinedJobs
        expr: max by (namespace, job) (runner_gate_scan_findings{kind="unconfined"}) > 0
        labels: {severity: warning}
        annotations:
          summary: Jobs that should be confined are running outside their pool.
          description: The scan found {{ $value }}. Each has a JobNotConfined Event, and runner-gate scan lists them.

      - alert: RunnerGateSuspended
        expr: max by (namespace, job) (runner_gate_suspended) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: runner-gate is suspended.
          description: It rejects no pod until someone runs runner-gate resume.

      # The runner deletes a waiting pod after three minutes, and the next starts from zero, so this looks back.
      - alert: RunnerGateJobsWaiting
        expr: |
          max by (namespace, job, pool) (max_over_time(runner_gate_job_oldest_wait_seconds[3m])) > 120
          and max by (namespace, job, pool) (max_over_time(runner_gate_jobs_waiting[1m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Jobs of pool {{ $labels.pool }} wait over two minutes to start.
          description: The runner gives up after three by default. Run runner-gate status to see why.

      # The causes that a job's author can mend are left out.
      - alert: RunnerGateJobsFailing
        expr: |
          sum by (namespace, job, pool, cause) (
            increase(runner_gate_job_failures_total{cause!~"cannot_pull|no_shell|out_of_memory|job_timeout|variables_too_large"}[15m])
          ) >= 3
        labels: {severity: warning}
        annotations:
          summary: Jobs of pool {{ $labels.pool }} fail for the cluster's reasons.
          description: The cause is {{ $labels.cause }}. Run runner-gate status to see what to change.
