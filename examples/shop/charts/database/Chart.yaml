apiVersion: v2
name: database
description: The shop's PostgreSQL database
version: 0.1.0
appVersion: "17.2"
kubeVersion: ">=1.20.0-0"
