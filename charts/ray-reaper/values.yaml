image:
  # Without a tag. From a clone, build the Dockerfile, push it, and name it here.
  repository: ray-reaper
  # Such as 0.3.0 or 0.3.0@sha256:.... Default: the chart's appVersion. Quote a tag that YAML would
  # read as another number, such as 1.10 or 0123456.
  tag: ""
  # sha256:..., which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
# Such as [{name: my-registry}].
imagePullSecrets: []

# The operator's Google identity, which every policy shares. Set one of the two, or neither if you
# grant IAM roles straight to the Kubernetes service account.
google:
  # Workload Identity: the email address of an IAM service account.
  serviceAccount: ""
  # A Secret in the release's namespace that holds a credentials file. It is mounted, never read
  # through the API.
  credentialsSecret:
    name: ""
    key: key.json

# Where leases, keeps and the history are kept: gs://BUCKET or gs://BUCKET/PREFIX. Run
# `ray-reaper init-store` on it first, because a store that cannot be read keeps every cluster.
# So does one that is left out after it has been set: to do without it, set it to none.
store: ""

# A ConfigMap in the release's namespace with the PEM certificates of a private CA, such as a proxy's.
# Google's APIs, Ray's dashboards and webhooks are then trusted by it, as well as by the usual roots.
privateCA:
  configMap: ""
  key: ca.crt

# More namespaces to watch, which must exist. Each lists the Google projects, folders and organisations
# that its policies may name. The release's own namespace is always watched, and may name anything
# unless it is listed here.
#   tenants:
#     team-a: [project-a, folders/412398765]
#     platform: [organizations/88123]
tenants: {}

# By namespace, the Secrets that a policy's spec.notify may name. The operator can read no other.
#   notifySecrets:
#     team-a: [slack-webhook]
notifySecrets: {}

crds:
  # Turn this off in all but one release of a cluster.
  enabled: true
  # Leave the CRDs behind on uninstall. Deleting them would delete every policy, with its holds and its state.
  keep: true

# One replica leads and the others stand by.
replicaCount: 1
podDisruptionBudget:
  # Rendered only with more than one replica, so that it never blocks a drain.
  enabled: true

# Deletes being checked and sent at once, over all policies. "auto" follows the container's limits.
deleteSlots: auto

log:
  # json or text. Audit lines are JSON in both.
  format: json
  # debug, info, warning or error. Audit lines are written at every level.
  level: info

# Serves /healthz, /readyz and /metrics.
http:
  # "::" in an IPv6 cluster.
  host: 0.0.0.0
  port: 8080

# docs/performance.md has the measurements behind these. The limits give 64 delete slots.
resources:
  requests:
    cpu: 50m
    memory: 256Mi
  limits:
    cpu: "1"
    memory: 512Mi

serviceAccount:
  create: true
  name: ray-reaper
  annotations: {}

# Needs the Prometheus Operator's CRDs.
serviceMonitor:
  enabled: false
  # Those that your Prometheus selects by, such as {release: kube-prometheus-stack}.
  labels: {}
  interval: 30s

# Needs the Prometheus Operator's CRDs.
prometheusRule:
  enabled: false
  labels: {}
  # Added to every alert, for routing. A severity given here replaces the alert's own.
  alertLabels: {}
  # A policy that reaps no more than this in an hour is never called unusual.
  usualReapsPerHour: 10
  # The address of docs/runbook.md in your copy of the repository. Each alert links to its section.
  runbookUrl: docs/runbook.md

# A ConfigMap for Grafana's dashboard sidecar.
grafanaDashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
  annotations: {}

networkPolicy:
  enabled: false
  # The peers that may reach the HTTP port: by default every pod, and with [] none.
  ingressFrom:
    - namespaceSelector: {}
  # Rules beyond DNS, ports 443 and 6443 and GKE's metadata server, such as one for a proxy.
  extraEgress: []

# Together these meet the restricted Pod Security level.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
# Leave out runAsUser and runAsGroup, which OpenShift assigns itself.
openShift: false

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
# Default: replicas prefer different nodes.
affinity: {}
topologySpreadConstraints: []

# For a proxy or a projected token, say.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
