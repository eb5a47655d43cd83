# For a platform team: the more a cluster costs, the sooner it goes once nobody uses it.
# An owner who needs longer creates the cluster with a label, such as ray-reaper-idle-ttl=2d.
apiVersion: rayreaper.dev/v1alpha1
kind: RayReapPolicy
metadata:
  name: tiers
spec:
  scope:
    organization: "88123"
    exclude: ["*-prod"]
  regions: [all]
  selector:
    matchAll: true
  # Long enough to last a night, or a weekend with a notebook open.
  idleTTL: 16h
  connectedIdleTTL: 3d
  # It also ends clusters that are stuck in ERROR, and jobs that never finish.
  maxAge: 30d
  warnBefore: 2h
  # The first that matches wins, so exceptions come before tiers.
  overrides:
  - name: serving
    match:
      labels: {purpose: serving}
    idleTTL: never
    maxAge: never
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
