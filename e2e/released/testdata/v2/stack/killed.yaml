apiVersion: helmflow/v1
name: killed
releases:
  - name: app
    chart: ./chart
    takeOwnership: true
    health: [{target: {kind: ConfigMap}, ready: '"ready" in self.data'}]
