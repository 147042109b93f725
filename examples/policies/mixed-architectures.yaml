# amd64 and arm64 nodes, none of them dedicated. The runner's default helper image is x86_64, so a job
# that lands on arm64 fails with "exec format error". This keeps such jobs on amd64.
version: 1
pools:
  - name: ci
    runners:
      - namespace: gitlab-runner
        serviceAccount: "*gitlab-runner*"
    jobs:
      arch: amd64
