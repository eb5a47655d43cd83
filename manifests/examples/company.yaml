# For a whole company: the more a cluster costs, the sooner it goes once nobody uses it. No job is ended.
# An owner who needs longer creates the cluster with a label, such as ray-reaper-idle-ttl=2d.
apiVersion: rayreaper.dev/v1alpha1
kind: RayReapPolicy
metadata:
  name: company
spec:
  scope:
    organization: "88123"
    # Clusters in production may be idle on purpose.
    exclude: ["*-prod"]
  regions: [all]
  selector:
    matchAll: true
  # Long enough to last a night, or a weekend with a notebook open.
  idleTTL: 16h
  connectedIdleTTL: 3d
  warnBefore: 2h
  # The first that matches wins, so exceptions come before tiers.
  overrides:
  - name: serving
    match:
      labels: {purpose: serving}
    idleTTL: never
  - name: over-20-dollars
    match:
      minHourlyCost: 20
    idleTTL: 1h
    connectedIdleTTL: 3h
    warnBefore: 30m
  - name: other-gpus
    match:
      accelerators: ["NVIDIA_*"]
    idleTTL: 4h
    connectedIdleTTL: 16h
    warnBefore: 1h
  limits:
    maxDeletes: 20
  dryRun: true
