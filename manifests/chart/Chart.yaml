apiVersion: v2
name: runner-gate
description: Puts CI job pods on their nodes and keeps other pods off them
type: application
version: 0.4.0
appVersion: "0.4.0"
kubeVersion: ">=1.30.0-0"
keywords: [gitlab-runner, admission-webhook, ci]
