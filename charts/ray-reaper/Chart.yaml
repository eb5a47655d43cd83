apiVersion: v2
name: ray-reaper
description: Deletes orphaned Ray clusters on Google Vertex AI
type: application
# Both are the package's version: the chart and the image are released together.
version: 0.3.0
appVersion: 0.3.0
# The CRD's validation rules are stable from 1.29. "-0" admits versions such as 1.31.4-gke.100.
kubeVersion: ">=1.29.0-0"
keywords: [ray, vertex-ai, operator, cost]
annotations:
  artifacthub.io/license: Apache-2.0
  artifacthub.io/operator: "true"
