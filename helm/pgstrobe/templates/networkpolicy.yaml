{{- $values := .Values.networkPolicy -}}
{{- if $values.enabled -}}
{{- $shards := dict "podSelector" (dict "matchLabels" (include "pgstrobe.selector" . | fromYaml)) -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "pgstrobe.metadata" (dict "root" .) }}
spec:
  {{- toYaml $shards | nindent 2 }}
  policyTypes: [Ingress{{ if $values.egress }}, Egress{{ end }}]
  ingress:
    - ports: [{port: http}]
      from: {{- prepend $values.from $shards | toYaml | nindent 8 }}
  {{- with $values.egress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - ports: [{port: http}]
      to: [{{ toJson $shards }}]
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
