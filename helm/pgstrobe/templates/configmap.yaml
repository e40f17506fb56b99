{{- include "pgstrobe.check" . -}}
{{- $settings := include "pgstrobe.settings" . | fromJson -}}
apiVersion: v1
kind: ConfigMap
{{ include "pgstrobe.metadata" (dict "root" .) }}
data:
  pgstrobe.yaml: | {{- toYaml $settings.config | nindent 4 }}
  {{- range $name, $content := .Values.files }}
  {{ toJson $name }}: {{ toJson $content }}
  {{- end }}
