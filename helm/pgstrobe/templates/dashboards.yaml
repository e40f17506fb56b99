{{- $values := .Values.dashboards -}}
{{- if $values.enabled -}}
{{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
{{- $name := base $path | trimSuffix ".json" | replace "_" "-" }}
---
apiVersion: v1
kind: ConfigMap
{{ include "pgstrobe.metadata" (dict "root" $ "suffix" (print "-dashboard-" $name) "labels" $values.labels "annotations" $values.annotations) }}
data:
  {{- /* The sidecar writes every chart's dashboards into one folder. */}}
  pgstrobe-{{ $name }}.json: {{ $.Files.Get $path | toJson }}
{{- else }}
{{- fail "files/dashboards holds no dashboards: it must be a symbolic link to dashboards/" }}
{{- end }}
{{- end }}
