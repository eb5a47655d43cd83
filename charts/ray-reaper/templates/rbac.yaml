{{- include "ray-reaper.scalarsAsText" . }}
{{- range $namespace := include "ray-reaper.namespaces" . | splitList " " }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ray-reaper
  namespace: {{ $namespace | quote }}
  labels:
    {{- include "ray-reaper.labels" $ | nindent 4 }}
rules:
  - apiGroups: [rayreaper.dev]
    resources: [rayreappolicies]
    verbs: [get, list, watch]
  - apiGroups: [rayreaper.dev]
    resources: [rayreappolicies/status]
    verbs: [update]
  # No delete: Kubernetes removes a state along with the policy that owns it.
  - apiGroups: [rayreaper.dev]
    resources: [rayreapstates]
    verbs: [get, create, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- /* No rule without names: an empty resourceNames means every Secret. */}}
  {{- with get ($.Values.notifySecrets | default dict) $namespace }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: {{ toJson . }}
    verbs: [get]
  {{- end }}
  {{- if eq $namespace $.Release.Namespace }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [ray-reaper-pause]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [ray-reaper]
    verbs: [get, update]
  # Kubernetes cannot limit a create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ray-reaper
  namespace: {{ $namespace | quote }}
  labels:
    {{- include "ray-reaper.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: ray-reaper
subjects:
  - kind: ServiceAccount
    name: {{ $.Values.serviceAccount.name | quote }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
