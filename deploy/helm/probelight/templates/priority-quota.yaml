{{- include "probelight.addMissingValues" . -}}
{{- /* Only GKE needs this quota, but it cannot be detected: Argo CD and Helm strip GKE's suffix from the cluster's version. */ -}}
{{- $classes := list .Values.agent.priorityClassName .Values.aggregator.priorityClassName | compact | uniq -}}
{{- if and $classes .Values.priorityQuota -}}
apiVersion: v1
kind: ResourceQuota
metadata:
  name: probelight-critical-pods
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "probelight.labels" . | nindent 4 }}
spec:
  hard: {pods: 100k}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: {{ toJson $classes }}}
{{- end }}
