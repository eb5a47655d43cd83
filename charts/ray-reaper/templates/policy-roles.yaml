{{- /*
Roles for people, bound to nobody. The right to edit a policy is the right to delete clusters, so it
is not folded into the default edit role. Neither role writes a status or a RayReapState.
*/}}
{{- $roles := dict
  "viewer" (list "get" "list" "watch")
  "editor" (list "get" "list" "watch" "create" "update" "patch" "delete")
}}
{{- range $namespace := include "ray-reaper.namespaces" . | splitList " " }}
{{- range $role, $verbs := $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ray-reaper-policy-{{ $role }}
  namespace: {{ $namespace | quote }}
  labels:
    {{- include "ray-reaper.labels" $ | nindent 4 }}
rules:
  - apiGroups: [rayreaper.dev]
    resources: [rayreappolicies]
    verbs: [{{ join ", " $verbs }}]
{{- end }}
{{- end }}
