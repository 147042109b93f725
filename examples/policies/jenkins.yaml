# Agents of the Jenkins Kubernetes plugin. The account is the one that the cloud's credential stands for.
version: 1
pools:
  - name: jenkins
    runners:
      - namespace: jenkins
        serviceAccount: jenkins
        podLabels: {jenkins/label: "*"}
    nodes:
      taints: ["dedicated=ci:NoSchedule"]
      label: dedicated=ci
