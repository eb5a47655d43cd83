# For clusters started from notebooks, which carry no labels and are in no registry.
apiVersion: rayreaper.dev/v1alpha1
kind: RayReapPolicy
metadata:
  name: notebooks
spec:
  project: acme-ml
  regions: [us-central1]
  selector:
    matchAll: true
    # The name that vertex_ray.create_ray_cluster gives when it is given none.
    namePrefix: ray-cluster-
  idleTTL: 4h
  # For a notebook that is left open, and runs nothing on Ray.
  connectedIdleTTL: 24h
  # Only this ends a job that never finishes.
  maxAge: 7d
  warnBefore: 1h
  holds:
  - name: ray-cluster-workshop-*
    until: 2027-01-15
    reason: kept for the workshop
  dryRun: true
