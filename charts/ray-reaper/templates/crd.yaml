{{- /* A template, because Helm never upgrades what is in crds/. */}}
{{- if .Values.crds.enabled }}
{{- range $document := .Files.Get "files/crd.yaml" | splitList "\n---\n" }}
{{- $crd := fromYaml $document }}
{{- $_ := set $crd.metadata "labels" (include "ray-reaper.labels" $ | fromYaml) }}
{{- if $.Values.crds.keep }}
{{- $_ := set $crd.metadata "annotations" (dict
  "helm.sh/resource-policy" "keep"
  "argocd.argoproj.io/sync-options" "Prune=false,Delete=false"
) }}
{{- end }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
