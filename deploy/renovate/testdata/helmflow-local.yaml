apiVersion: helmflow/v1
name: local
releases:
  - {name: local, chart: ./charts/local}
