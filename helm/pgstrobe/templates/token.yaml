{{- $settings := include "pgstrobe.settings" . | fromJson -}}
{{- if $settings.createsToken -}}
{{- $existing := lookup "v1" "Secret" .Release.Namespace $settings.token.name -}}
apiVersion: v1
kind: Secret
{{ include "pgstrobe.metadata" (dict "root" . "suffix" "-token") }}
data:
  token: {{ dig "data" "token" (randAlphaNum 40 | b64enc) $existing | quote }}
{{- end }}
