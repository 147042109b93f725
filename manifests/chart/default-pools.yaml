# The pool of an installation that has none of its own. It is a guess, so it is audited unless policy.mode is set.
pools:
  - name: ci
    runners:
      - namespace: gitlab-runner
        serviceAccount: "*gitlab-runner*"
    nodes:
      taints: ["dedicated=gitlab-runner:NoExecute"]
      label: dedicated=gitlab-runner
      placement: prefer
    jobs:
      arch: amd64
      serviceAccount: ci-job
