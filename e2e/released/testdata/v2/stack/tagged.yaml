apiVersion: v1
kind: ConfigMap
metadata: {name: tagged}
data: {message: $(vars.tag)}
