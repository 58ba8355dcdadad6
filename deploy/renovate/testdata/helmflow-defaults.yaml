apiVersion: helmflow/v1
name: defaults
defaults:
  repo: https://charts.example.com
releases:
  - {name: inherits, chart: inherits, version: 1.0.0}
  - {name: local, chart: ./charts/local, version: 1.0.0}
