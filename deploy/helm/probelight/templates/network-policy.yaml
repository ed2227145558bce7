{{- include "probelight.addMissingValues" . -}}
{{- $policy := .Values.networkPolicy -}}
{{- if $policy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: probelight-aggregator
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "probelight.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "probelight.selector" "aggregator" | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: grpc}]
      {{- if $policy.nodeCIDRs }}
      from:
        {{- range $policy.nodeCIDRs }}
        - ipBlock: {cidr: {{ . | quote }}}
        {{- end }}
        {{- with $policy.subscribers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
    - ports: [{port: metrics}]
      from:
        {{- $policy.scrapers | default (list (dict "namespaceSelector" dict)) | toYaml | nindent 8 }}
    {{- if .Values.access.teams }}
    # Teams come through the API server, whose address is not a pod's.
    - ports: [{port: metrics}]
    {{- end }}
{{- end }}
