image:
  repository: registry.example.com/shop/operator
  tag: "" # defaults to the chart's appVersion

resources:
  requests: {cpu: 100m, memory: 128Mi}

replicas: 1
