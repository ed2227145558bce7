{{- /* GKE admits critical pods outside kube-system only where a quota names their class. */ -}}
{{- $classes := list .Values.agent.priorityClassName .Values.aggregator.priorityClassName | compact | uniq -}}
{{- if and $classes (contains "-gke" .Capabilities.KubeVersion.Version) -}}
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
