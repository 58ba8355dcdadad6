apiVersion: v2
name: helmflow-worker
description: Workers that run helmflow's deploys in one cluster, for a shared Temporal
type: application
version: 0.1.0
kubeVersion: ">=1.27.0-0"
