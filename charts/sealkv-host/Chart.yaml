apiVersion: v2
name: sealkv-host
description: The untrusted hosts of a sealkv store, on nodes with Intel SGX
version: 0.1.0
kubeVersion: ">=1.27.0-0"
