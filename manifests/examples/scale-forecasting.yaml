# For scale-forecasting, whose labels, names and tables are the defaults.
apiVersion: rayreaper.dev/v1alpha1
kind: RayReapPolicy
metadata:
  name: forecasting
spec:
  project: acme-ml
  regions: [us-central1, us-east4]
  registry:
    dataset: scale_forecasting
  minAge: 30m
  # A killed launcher leaves its row RUNNING for ever; this catches its cluster.
  idleTTL: 2h
  interval: 5m
  dryRun: true
