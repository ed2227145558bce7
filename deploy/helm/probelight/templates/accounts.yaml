{{- include "probelight.addMissingValues" . -}}
{{- range $component := list "agent" "aggregator" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: probelight-{{ $component }}
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "probelight.labels" $ | nindent 4 }}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: probelight-{{ $component }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  labels:
    {{- include "probelight.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: probelight-{{ $component }}}
subjects:
  - {kind: ServiceAccount, name: probelight-{{ $component }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
