{{- $settings := include "pgstrobe.settings" . | fromJson -}}
apiVersion: v1
kind: Service
{{ include "pgstrobe.metadata" (dict "root" . "labels" (dict "app.kubernetes.io/component" "metrics")) }}
spec:
  clusterIP: None  # headless, so that each shard has a name of its own
  selector: {{- include "pgstrobe.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ $settings.port }}, targetPort: http, appProtocol: {{ $settings.scheme }}}
