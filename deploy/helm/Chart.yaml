apiVersion: v2
name: sinkworker
description: Workers that store raw rows from NATS JetStream as immutable partitions
type: application
version: 0.1.0
kubeVersion: ">=1.27.0-0"
