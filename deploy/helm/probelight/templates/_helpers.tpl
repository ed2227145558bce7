{{/* Names are fixed: a cluster has one probelight, as its agents share a folder on each node. */}}

{{- define "probelight.labels" -}}
app.kubernetes.io/name: probelight
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Takes the component's name. */}}
{{- define "probelight.selector" -}}
app.kubernetes.io/name: probelight
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "probelight.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (toString .Values.image.tag) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Takes the root context and a component's name. */}}
{{- define "probelight.podMetadata" -}}
{{- $values := index (first .).Values (last .) -}}
labels:
  {{- include "probelight.selector" (last .) | nindent 2 }}
  {{- with $values.podLabels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with $values.podAnnotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Takes the root context and a component's name. */}}
{{- define "probelight.podSettings" -}}
{{- $values := index (first .).Values (last .) -}}
serviceAccountName: probelight-{{ last . }}
# Cluster DNS may be what is broken.
dnsPolicy: Default
{{- range $key := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with index $values $key }}
{{ dict $key . | toYaml }}
{{- end }}
{{- end }}
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{/* The claim that holds the data, or nothing for an emptyDir. */}}
{{- define "probelight.claim" -}}
{{- $storage := .Values.storage -}}
{{- $wanted := or (eq $storage.kind "volume") $storage.existingClaim $storage.storageClass -}}
{{- if and (eq $storage.kind "auto") (not $wanted) -}}
  {{- $wanted = lookup "v1" "PersistentVolumeClaim" .Release.Namespace "probelight-data" -}}
  {{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items -}}
    {{- if eq (dig "metadata" "annotations" "storageclass.kubernetes.io/is-default-class" "" .) "true" -}}
      {{- $wanted = true -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- if and $wanted (ne $storage.kind "ephemeral") (not .Values.postgres.existingSecret) -}}
{{ $storage.existingClaim | default "probelight-data" }}
{{- end -}}
{{- end }}

{{/* The rest of the volume is for the write-ahead log and the file system's own use. */}}
{{- define "probelight.maxDatabaseMiB" -}}
{{- $size := .Values.storage.size -}}
{{- $mib := mul (regexFind "^[0-9]+" $size | atoi) (hasSuffix "Gi" $size | ternary 1024 1) -}}
{{ div (mul $mib 7) 10 }}
{{- end }}
