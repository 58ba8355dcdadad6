apiVersion: helmflow/v1
name: promotion
vars: {tag: null, repo: null}
releases:
  - {name: local, chart: ./small, values: [{message: $(vars.tag)}]}
  - {name: remote, chart: remote, repo: $(vars.repo), version: 1.x}
  - {name: tagged, manifests: [tagged.yaml]}
  - {name: flagged, chart: ./small}
environments:
  staging:
    approval: {waves: [1]}
    clusters: [{name: eu, kubeContext: test}]
  production:
    defaults: {namespace: v2-production, createNamespace: true}
    clusters: [{name: us, kubeContext: test}]
