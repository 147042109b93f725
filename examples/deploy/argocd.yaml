apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: runner-gate
  namespace: argocd
  finalizers: [resources-finalizer.argocd.argoproj.io]
spec:
  project: default
  source:
    repoURL: https://git.example.com/platform/runner-gate.git
    targetRevision: v0.4.0
    path: manifests/chart
    helm:
      valuesObject:
        image:
          repository: registry.example.com/runner-gate
        policy:
          mode: warn
  destination:
    server: https://kubernetes.default.svc
    namespace: runner-gate
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    # The chart's hook fails a sync with a broken policy. By default, the mended one waits five minutes for its retries.
    retry: {limit: 1}
    # Server-side apply leaves the fields that the server writes, such as caBundle, to the server.
    syncOptions: [CreateNamespace=true, ServerSideApply=true]
    managedNamespaceMetadata:
      labels:
        pod-security.kubernetes.io/enforce: restricted
