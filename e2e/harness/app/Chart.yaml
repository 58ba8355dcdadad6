apiVersion: v2
name: app
version: 1.0.0
description: An application whose every part a test can make slow or broken
