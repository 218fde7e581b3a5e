apiVersion: v2
name: sealkv-keeper
description: The keepers of a sealkv store, for a cluster that the owner trusts and that runs no host
version: 0.1.0
kubeVersion: ">=1.27.0-0"
