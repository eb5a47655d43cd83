apiVersion: rayreaper.dev/v1alpha1
kind: RayReapPolicy
metadata:
  name: idle
spec:
  project: ${project}
  regions: [us-central1]
  selector: {matchAll: true}
  idleTTL: 8h
  interval: 10m
  dryRun: true
