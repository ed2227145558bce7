{{/* Names are fixed: a cluster has one probelight, as its agents share a folder on each node. */}}

{{- define "probelight.labels" -}}
app.kubernetes.io/name: probelight
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- with omit (.Values.commonLabels | default dict) "app.kubernetes.io/name" "app.kubernetes.io/version" "app.kubernetes.io/component" }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Takes the component's name. */}}
{{- define "probelight.selector" -}}
app.kubernetes.io/name: probelight
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "probelight.image" -}}
{{- $image := .Values.image -}}
image: {{ $image.digest | empty | ternary (printf "%s:%v" $image.repository $image.tag) (printf "%s@%v" $image.repository $image.digest) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Takes the root context and a component's name. */}}
{{- define "probelight.podMetadata" -}}
{{- $values := index (first .).Values (last .) -}}
labels:
  {{- include "probelight.selector" (last .) | nindent 2 }}
  {{- with omit (merge dict ($values.podLabels | default dict) ((first .).Values.commonLabels | default dict)) "app.kubernetes.io/name" "app.kubernetes.io/component" }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
annotations:
  {{- /* A mesh may be what is broken, and its proxy would take our TLS for plain HTTP/2. */}}
  {{- toYaml (merge dict ($values.podAnnotations | default dict) (dict "sidecar.istio.io/inject" "false" "linkerd.io/inject" "disabled")) | nindent 2 }}
{{- end }}

{{/* Takes the root context and a component's name. */}}
{{- define "probelight.podSettings" -}}
{{- $values := deepCopy (index (first .).Values (last .)) -}}
{{- if eq (last .) "agent" -}}
{{- $_ := set $values "affinity" (include "probelight.onRealNodes" ($values.affinity | default dict) | fromYaml) -}}
{{- end -}}
serviceAccountName: probelight-{{ last . }}
{{- if and (eq (last .) "aggregator") ((first .).Values.notifications).clusterDNS }}
dnsPolicy: ClusterFirst
{{- else }}
# Cluster DNS may be what is broken.
dnsPolicy: Default
{{- end }}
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

{{/* Takes an affinity, and narrows each of its terms. A pod for a node with no kernel would be Pending for ever. */}}
{{- define "probelight.onRealNodes" -}}
{{- $real := list (dict "key" "eks.amazonaws.com/compute-type" "operator" "NotIn" "values" (list "fargate")) (dict "key" "type" "operator" "NotIn" "values" (list "virtual-kubelet")) -}}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" -}}
{{- $terms := (get (.nodeAffinity | default dict) $required | default dict).nodeSelectorTerms | default (list dict) -}}
{{- range $terms -}}
{{- $_ := set . "matchExpressions" (concat (.matchExpressions | default list) $real) -}}
{{- end -}}
{{ mergeOverwrite . (dict "nodeAffinity" (dict $required (dict "nodeSelectorTerms" $terms))) | toYaml }}
{{- end }}

{{/* Not empty on OpenShift. */}}
{{- define "probelight.openShift" -}}
{{- $said := toString .Values.openShift -}}
{{- if or (eq $said "true") (and (ne $said "false") (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}yes{{ end -}}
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

{{/* Takes the root context and an object's own labels, which win over the common ones. */}}
{{- define "probelight.labelsWith" -}}
{{ merge dict (last . | default dict) (include "probelight.labels" (first .) | fromYaml) | toYaml }}
{{- end }}

{{/* Takes the values of `notifications`, and gives the aggregator's arguments. */}}
{{- define "probelight.sinks" -}}
{{- $names := dict "kubernetes-events" true -}}
{{- range .sinks }}
{{- if hasKey $names .name }}{{ fail (printf "notifications.sinks: the name %s is taken" .name) }}{{ end }}
{{- $_ := set $names .name true }}
{{- $sink := omit . "authorizationKey" "caKey" }}
{{- $_ := set $sink "cluster" ($.clusterName | default "") }}
{{- range $field, $key := dict "urlFile" .name "authorizationFile" .authorizationKey "caFile" .caKey }}
{{- if $key }}{{ $_ := set $sink $field (print "/etc/probelight/sinks/" $key) }}{{ end }}
{{- end }}
- {{ print "--sink=" (toJson $sink) | quote }}
{{- end }}
{{- end }}
