module github.com/helmflow/helmflow/deploy/renovate

go 1.26.8

require (
	github.com/blues/jsonata-go v1.5.4
	go.yaml.in/yaml/v3 v3.0.4
)
