apiVersion: v2
name: wicket
description: An MCP gateway, with many servers behind one URL
type: application
version: 0.1.0
appVersion: "0.1.0"
# For the preStop hook's sleep.
kubeVersion: ">=1.30.0-0"
