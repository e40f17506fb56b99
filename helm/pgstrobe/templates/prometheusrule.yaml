{{- define "pgstrobe.groups" -}}
{{- $rules := (first .).Files.Get (last .) | fromYaml -}}
{{- $rules.groups | required (printf "%s holds no rules: it must be a symbolic link into alerts/" (last .)) | toJson -}}
{{- end -}}

{{- $values := .Values.prometheusRule -}}
{{- if $values.enabled }}
{{- $groups := list -}}
{{- $unknown := deepCopy $values.alerts -}}
{{- range $group := include "pgstrobe.groups" (list . "files/pgstrobe.rules.yaml") | fromJsonArray -}}
  {{- $rules := list -}}
  {{- range $rule := $group.rules -}}
    {{- $changes := get $values.alerts ($rule.alert | default "") | default dict -}}
    {{- if $rule.alert -}}
      {{- $_ := unset $unknown $rule.alert -}}
      {{- $rule = mergeOverwrite $rule (dict "labels" (deepCopy $values.alertLabels)) (omit $changes "enabled") -}}
    {{- end -}}
    {{- if dig "enabled" true $changes -}}
      {{- $rules = append $rules $rule -}}
    {{- end -}}
  {{- end -}}
  {{- if $rules -}}
    {{- $groups = append $groups (set $group "rules" $rules) -}}
  {{- end -}}
{{- end -}}
{{- with $unknown -}}
  {{- fail (printf "prometheusRule.alerts: no alert is named %s" (keys . | sortAlpha | join ", ")) -}}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "pgstrobe.metadata" (dict "root" . "labels" $values.labels) }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
{{- if $values.postgresExporterNames }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "pgstrobe.metadata" (dict "root" . "suffix" "-postgres-exporter" "labels" $values.labels) }}
spec:
  groups: {{- include "pgstrobe.groups" (list . "files/postgres-exporter.rules.yaml") | fromJsonArray | toYaml | nindent 4 }}
{{- end }}
