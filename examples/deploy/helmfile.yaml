repositories:
  - name: gitlab
    url: https://charts.gitlab.io

releases:
  - name: runner-gate
    namespace: runner-gate
    chart: ../../manifests/chart
    wait: true
    values:
      - image:
          repository: registry.example.com/runner-gate
        policy:
          mode: warn

  - name: gitlab-runner
    namespace: gitlab-runner
    chart: gitlab/gitlab-runner
    # A job that starts before the webhook is ready is not injected.
    needs: [runner-gate/runner-gate]
    values: [gitlab-runner-values.yaml]
