{{- $values := .Values.ingress -}}
{{- if $values.enabled -}}
{{- $settings := include "pgstrobe.settings" . | fromJson -}}
{{- $name := include "pgstrobe.name" . -}}
{{- $url := $settings.config.external_url | default "" -}}
{{- if not (regexMatch `^https?://[^/]+/?$` $url) -}}
  {{- fail "ingress: set config.external_url to the address to serve, with no path" -}}
{{- end -}}
{{- $hosts := list -}}
{{- range $index := until (int $settings.shards) }}
{{- $hosts = append $hosts ($url | replace "{index}" (toString $index) | urlParse).hostname }}
---
apiVersion: v1
kind: Service
{{ include "pgstrobe.metadata" (dict "root" $ "suffix" (print "-" $index)) }}
spec:
  selector:
    {{- include "pgstrobe.selector" $ | nindent 4 }}
    apps.kubernetes.io/pod-index: {{ quote $index }}
  ports:
    - {name: http, port: {{ $settings.port }}, targetPort: http, appProtocol: {{ $settings.scheme }}}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
{{ include "pgstrobe.metadata" (dict "root" . "annotations" $values.annotations) }}
spec:
  {{- with $values.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $values.tlsSecret }}
  tls:
    - {secretName: {{ quote . }}, hosts: {{ toJson $hosts }}}
  {{- end }}
  rules:
    {{- range $index, $host := $hosts }}
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ $name }}-{{ $index }}, port: {name: http}}
    {{- end }}
{{- end }}
