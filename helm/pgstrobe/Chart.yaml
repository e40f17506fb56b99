apiVersion: v2
name: pgstrobe
description: A PostgreSQL exporter that keeps answering, sees between scrapes and keeps the evidence.
type: application
version: 0.1.0
appVersion: 0.1.0
# A shard learns its index from the pod-index label.
kubeVersion: ">=1.28.0-0"
keywords: [postgresql, pgbouncer, prometheus, monitoring]
