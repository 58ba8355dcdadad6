apiVersion: helmflow/v1
name: gated
releases: [{name: later, chart: ./small}]
environments:
  production:
    approval: {waves: [1], timeout: 876000h}
    clusters: [{name: eu, kubeContext: test}]
