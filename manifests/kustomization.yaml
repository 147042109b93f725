# A base for overlays that set the image or patch the policy. To change the namespace or the names,
# use the chart: they also appear in selectors and flags that kustomize does not rewrite.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - install.yaml
