apiVersion: helmflow/v1
name: freezes
defaults: {chart: ./small}
releases: [{name: frozen}, {name: timed}, {name: named}, {name: free}]
environments:
  production:
    clusters: [{name: eu, kubeContext: test}]
