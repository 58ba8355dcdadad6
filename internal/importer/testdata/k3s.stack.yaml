apiVersion: helmflow/v1
name: shop

repositories:
  - name: web
    url: https://charts.example.com
    auth:
      secret: kube-system/login

defaults:
  wait: false

releases:
  - name: web
    namespace: web
    chart: web/nginx
    version: 1.10.0
    createNamespace: true
    timeout: 1m30s
    valuesFrom:
      - secret: kube-system/tls
        key: a
        optional: true
        afterValues: true
      - secret: kube-system/tls
        key: b
        optional: true
        afterValues: true
    values:
      - service:
          type: ClusterIP
      - service:
          type: NodePort
    set:
      - debug=true
      - replicas=1000000
    setString:
      - hosts=a\,b
      - tag=7

  - name: packed
    namespace: kube-system
    chartContent: H4sIAAAAAAAAAwMAAAAAAAAAAAA=

  - name: cache
    namespace: kube-system
    chart: redis
    repo: https://charts.example.org
    valuesFrom:
      - secret: cache
        key: values
