apiVersion: v2
name: api
description: The shop's API, with its schema migration
version: 0.1.0
appVersion: "1.4.0"
kubeVersion: ">=1.20.0-0"
