apiVersion: v2
name: frontend
description: The shop's web front end
version: 0.1.0
appVersion: "2.1.0"
kubeVersion: ">=1.20.0-0"
