apiVersion: helmflow/v1
name: v2-helmflow
releases:
  - name: db
    chart: ./chart
    set: [size=1000000]
  - name: raw
    manifests: [k8s]
    needs: [web]
  - name: web
    chart: ./chart
    needs: [db]
    test: true
    values: [{size: 1.5, nested: {list: [a, null], grüße: é}}]
    valuesFrom: [{env: GREETING, targetPath: message}]
    images: [{name: registry.example.com/app, newTag: "2"}]
    patches: [{target: {kind: Deployment}, patch: '[{op: add, path: /metadata/labels, value: {patched: "yes"}}]'}]
