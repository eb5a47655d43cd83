{{- include "ray-reaper.scalarsAsText" . }}
{{- if .Values.prometheusRule.enabled }}
{{- /* Each release alerts on its own namespaces only. */}}
{{- $own := printf "namespace=%q" .Release.Namespace }}
{{- $watched := printf "namespace=~%q" (include "ray-reaper.namespaces" . | replace " " "|") }}
{{- $labels := merge (.Values.prometheusRule.alertLabels | default dict | deepCopy) (dict "severity" "warning") | toJson }}
{{- $runbook := .Values.prometheusRule.runbookUrl | default "docs/runbook.md" }}
{{- /* Left for Prometheus to fill in. */}}
{{- $policy := "{{ $labels.namespace }}/{{ $labels.policy }}" }}
{{- $describe := "kubectl describe rayreappolicy -n {{ $labels.namespace }} {{ $labels.policy }}" }}
{{- $count := `{{ $value | printf "%.0f" }}` }}
{{- $reaped := printf "sum by (namespace, policy) (increase(ray_reaper_reaped_total{%s}[1h]))" $watched }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: ray-reaper
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "ray-reaper.labelsWith" (list . .Values.prometheusRule.labels) | nindent 4 }}
spec:
  groups:
    - name: ray-reaper
      # Every expression drops the pod's labels, so that a change of leader restarts no alert.
      rules:
        # Only the leader has series for policies, so without one the other alerts fall silent.
        - alert: RayReaperNoLeader
          expr: absent(ray_reaper_leader{ {{- $own -}} } == 1)
          for: 10m
          labels: {{ merge (dict "namespace" .Release.Namespace) (fromJson $labels) | toJson }}
          annotations:
            runbook_url: {{ print $runbook "#rayreapernoleader" | quote }}
            summary: No ray-reaper replica is leading, or none is being scraped.
            description: >-
              Orphaned Ray clusters may be piling up.
              See: kubectl logs -n {{ .Release.Namespace }} deployment/ray-reaper

        - alert: RayReaperNamespaceUnreadable
          expr: max by (namespace) (ray_reaper_namespace_unreadable{ {{- $watched -}} }) > 0
          for: 5m
          labels: {{ $labels }}
          annotations:
            runbook_url: {{ print $runbook "#rayreapernamespaceunreadable" | quote }}
            summary: ray-reaper cannot read a namespace's policies.
            description: >-
              The policies in {{ "{{ $labels.namespace }}" }} are not swept, and deletes wait in every project that they may name.
              See: kubectl logs -n {{ .Release.Namespace }} deployment/ray-reaper

        # A suspended policy has no interval, and so never matches.
        - alert: RayReaperSweepStale
          expr: |-
            time() - max by (namespace, policy) (ray_reaper_last_success_timestamp_seconds{ {{- $watched -}} })
              > 3 * max by (namespace, policy) (ray_reaper_sweep_interval_seconds{ {{- $watched -}} })
          for: 15m
          labels: {{ $labels }}
          annotations:
            runbook_url: {{ print $runbook "#rayreapersweepstale" | quote }}
            summary: A policy's sweeps are not succeeding.
            description: >-
              {{ $policy }} has had no complete sweep for over three intervals.
              Its conditions say why: {{ $describe }}

        - alert: RayReaperProjectsDenied
          expr: max by (namespace, policy) (ray_reaper_projects_denied{ {{- $watched -}} }) > 0
          for: 1h
          labels: {{ $labels }}
          annotations:
            runbook_url: {{ print $runbook "#rayreaperprojectsdenied" | quote }}
            summary: Projects in a policy's scope deny access.
            description: >-
              {{ $policy }} cannot see the Ray clusters in {{ $count }} of its projects.
              RegionsReadable names them: {{ $describe }}

        - alert: RayReaperStillBilling
          expr: max by (namespace, policy) (ray_reaper_still_billing{ {{- $watched -}} }) > 0
          for: 30m
          labels: {{ $labels }}
          annotations:
            runbook_url: {{ print $runbook "#rayreaperstillbilling" | quote }}
            summary: Ray clusters that should be gone are still billing.
            description: >-
              {{ $policy }} could not delete {{ $count }} of its clusters.
              DeletesVerified names them: {{ $describe }}

        - alert: RayReaperNotStarted
          expr: max by (namespace, policy) (ray_reaper_not_started{ {{- $watched -}} }) > 0
          for: 5m
          labels: {{ $labels }}
          annotations:
            runbook_url: {{ print $runbook "#rayreapernotstarted" | quote }}
            summary: Deletes that are due are not being sent.
            description: >-
              {{ $policy }} has sent no delete for {{ $count }} clusters that have been due for longer than deleteTimeout.
              DeletesVerified says why: {{ $describe }}

        - alert: RayReaperBreakerTripped
          expr: max by (namespace, policy) (ray_reaper_clusters{ {{- $watched -}} , reason="TooManyUnknown"}) > 0
          for: 5m
          labels: {{ $labels }}
          annotations:
            runbook_url: {{ print $runbook "#rayreaperbreakertripped" | quote }}
            summary: Too many Ray clusters look orphaned at once.
            description: >-
              {{ $policy }} is keeping {{ $count }} clusters because its registry or their leases may be wrong.
              See: {{ $describe }}

        - alert: RayReaperUnjudged
          expr: max by (namespace, policy) (ray_reaper_unjudged_clusters{ {{- $watched -}} }) > 0
          for: 30m
          labels: {{ $labels }}
          annotations:
            runbook_url: {{ print $runbook "#rayreaperunjudged" | quote }}
            summary: Ray clusters are being kept because their evidence cannot be read.
            description: >-
              {{ $policy }} cannot tell whether {{ $count }} of its clusters are in use.
              See: {{ $describe }}

        # Against the busiest hour, not the mean, so that a nightly batch is usual from its second night.
        - alert: RayReaperUnusualReapRate
          expr: |-
            {{ $reaped }} > {{ int .Values.prometheusRule.usualReapsPerHour }}
            unless
            {{ $reaped }}
              <= 2 * max_over_time({{ $reaped }}[7d:15m] offset 1h)
          labels: {{ $labels }}
          annotations:
            runbook_url: {{ print $runbook "#rayreaperunusualreaprate" | quote }}
            summary: A policy is deleting far more Ray clusters than usual.
            description: >-
              {{ $policy }} reaped about {{ $count }} clusters in an hour, over twice its most in the week before.
              To stop all deletes: kubectl create configmap -n {{ .Release.Namespace }} ray-reaper-pause

        # On a rise, because the count stays as it is once the trial is over.
        - alert: RayReaperTrialUsedAgain
          expr: |-
            max by (namespace, policy) (ray_reaper_trial_used_again{ {{- $watched -}} })
              > min by (namespace, policy) (min_over_time(ray_reaper_trial_used_again{ {{- $watched -}} }[1d]))
          labels: {{ $labels }}
          annotations:
            runbook_url: {{ print $runbook "#rayreapertrialusedagain" | quote }}
            summary: A dry run would have deleted a Ray cluster that was then used again.
            description: >-
              {{ $policy }} deleted nothing, but is not yet safe to enforce.
              status.trial names the clusters: {{ $describe }}

        - alert: RayReaperLeftPaused
          expr: max by (namespace) (ray_reaper_paused{ {{- $own -}} }) == 1
          for: 1d
          labels: {{ $labels }}
          annotations:
            runbook_url: {{ print $runbook "#rayreaperleftpaused" | quote }}
            summary: ray-reaper has been paused for a day.
            description: >-
              No policy is deleting anything.
              To resume: kubectl delete configmap -n {{ .Release.Namespace }} ray-reaper-pause

        - alert: RayReaperNotifyFailed
          expr: max by (namespace, policy) (ray_reaper_condition_failing{ {{- $watched -}} , condition="Notified"}) > 0
          for: 15m
          labels: {{ $labels }}
          annotations:
            runbook_url: {{ print $runbook "#rayreapernotifyfailed" | quote }}
            summary: A policy's notices are not being delivered.
            description: >-
              The owners of clusters under {{ $policy }} may get no warning before a delete.
              Notified says why: {{ $describe }}

        # A state that cannot be written fails each sweep, which RayReaperSweepStale reports.
        - alert: RayReaperMemoryFull
          expr: max by (namespace, policy) (ray_reaper_condition_failing{ {{- $watched -}} , condition="Remembered", reason="MemoryFull"}) > 0
          for: 30m
          labels: {{ $labels }}
          annotations:
            runbook_url: {{ print $runbook "#rayreapermemoryfull" | quote }}
            summary: A policy has more clusters than it can remember.
            description: >-
              {{ $policy }} cannot time all of its clusters, so it reaps none on an inferred verdict, such as Idle.
              See: {{ $describe }}

        - alert: RayReaperStoreUnreadable
          expr: max by (namespace, policy) (ray_reaper_condition_failing{ {{- $watched -}} , condition="StoreReadable"}) > 0
          for: 10m
          labels: {{ $labels }}
          annotations:
            runbook_url: {{ print $runbook "#rayreaperstoreunreadable" | quote }}
            summary: The store cannot be read or written, so Ray clusters are being kept.
            description: >-
              {{ $policy }} keeps every cluster while the store cannot be read, and those with a lapsed lease while it refuses writes.
              StoreReadable says why: {{ $describe }}

        - alert: RayReaperHistoryNotWritten
          expr: max by (namespace) (ray_reaper_history_pending_lines{ {{- $own -}} }) > 0
          for: 30m
          labels: {{ $labels }}
          annotations:
            runbook_url: {{ print $runbook "#rayreaperhistorynotwritten" | quote }}
            summary: The history cannot be written to the store.
            description: >-
              {{ $count }} lines are waiting in memory, and a restart would lose them.
              See: kubectl logs -n {{ .Release.Namespace }} deployment/ray-reaper
{{- end }}
