apiVersion: v2
name: operator
description: Backs databases up, as their BackupSchedule objects ask
version: 0.1.0
appVersion: "0.9.2"
kubeVersion: ">=1.20.0-0"
