{{- include "probelight.addMissingValues" . -}}
{{- if .Values.serviceMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: probelight
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "probelight.labelsWith" (list . .Values.serviceMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "probelight.selector" "aggregator" | nindent 6 }}
  endpoints:
    - port: metrics
      scheme: https
      interval: {{ .Values.serviceMonitor.interval }}
      # An incident's namespace must not give way to the aggregator's own.
      honorLabels: true
      authorization:
        credentials: {name: probelight-scraper, key: token}
      tlsConfig:
        serverName: probelight
        ca:
          configMap: {name: probelight-ca, key: ca.crt}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: probelight
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "probelight.labelsWith" (list . .Values.prometheusRule.labels) | nindent 4 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.grafanaDashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: probelight-dashboard
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "probelight.labelsWith" (list . .Values.grafanaDashboard.labels) | nindent 4 }}
data:
  probelight.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
