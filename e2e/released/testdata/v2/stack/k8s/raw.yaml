apiVersion: v1
kind: ConfigMap
metadata: {name: raw}
data: {text: "{{ plain }}"}
