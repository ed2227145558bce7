{{- include "probelight.addMissingValues" . -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: probelight-scraper
  labels:
    {{- include "probelight.labels" . | nindent 4 }}
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
{{- $subjects := .Values.access.scrapers }}
{{- if .Values.serviceMonitor.enabled }}
{{- $subjects = append $subjects (dict "kind" "ServiceAccount" "name" "probelight-scraper" "namespace" .Release.Namespace) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: probelight-scraper
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "probelight.labels" . | nindent 4 }}
---
# A ServiceMonitor can name a token only in a Secret. Kubernetes fills this one in, and removes it if
# its account is not there yet. Helm makes accounts first; Argo CD is told to.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: probelight-scraper
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "probelight.labels" . | nindent 4 }}
  annotations:
    kubernetes.io/service-account.name: probelight-scraper
    argocd.argoproj.io/sync-wave: "1"
{{- end }}
{{- with $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: probelight-scraper
  labels:
    {{- include "probelight.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: probelight-scraper}
subjects:
  {{- toYaml . | nindent 2 }}
{{- end }}
