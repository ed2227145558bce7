{{/* Names are fixed: a cluster has one probelight, as its agents share a folder on each node. */}}

{{/* `helm upgrade --reuse-values` drops this chart's defaults, so newer values are missing. Every template begins with this. */}}
{{- define "probelight.addMissingValues" -}}
{{- include "probelight.addMissingKeys" (list .Values (.Files.Get "files/added-values.yaml" | fromYaml)) -}}
{{- end }}

{{/* Takes a map and its defaults, and changes the map. `merge` would take `false` for a missing value. */}}
{{- define "probelight.addMissingKeys" -}}
{{- $values := first . -}}
{{- range $key, $default := last . -}}
  {{- if kindIs "invalid" (index $values $key) -}}
    {{- $_ := set $values $key $default -}}
  {{- else if kindIs "map" $default -}}
    {{- include "probelight.addMissingKeys" (list (index $values $key) $default) -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{- define "probelight.labels" -}}
app.kubernetes.io/name: probelight
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- with omit .Values.commonLabels "app.kubernetes.io/name" "app.kubernetes.io/version" "app.kubernetes.io/component" }}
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
{{- $tag := $image.tag | default .Chart.AppVersion | toString -}}
{{- if and (not $image.digest) (ne $tag .Chart.AppVersion) (regexMatch "^v?[0-9]+[.][0-9]+[.][0-9]+$" $tag) (semverCompare (print "<" .Chart.AppVersion) $tag) -}}
{{- fail (printf "image.tag is %s, which is older than this chart; --reuse-values keeps a tag that was set. To run %s and follow the chart from now on, add: --set image.tag=" $tag .Chart.AppVersion) -}}
{{- end -}}
image: {{ $image.digest | empty | ternary (printf "%s:%s" $image.repository $tag) (printf "%s@%v" $image.repository $image.digest) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Takes the root context and a component's name. */}}
{{- define "probelight.podMetadata" -}}
{{- $values := index (first .).Values (last .) -}}
labels:
  {{- include "probelight.selector" (last .) | nindent 2 }}
  {{- /* It makes an upgrade replace the pods even where the image keeps its tag. */}}
  app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
  {{- with omit (merge dict ($values.podLabels | default dict) (first .).Values.commonLabels) "app.kubernetes.io/name" "app.kubernetes.io/version" "app.kubernetes.io/component" }}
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
{{- if and (eq (last .) "aggregator") (first .).Values.notifications.clusterDNS }}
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
{{- if and (ne .Values.storage.kind "ephemeral") (not .Values.postgres.existingSecret) -}}
{{ .Values.storage.existingClaim | default "probelight-data" }}
{{- end -}}
{{- end }}

{{/* Stops an install whose claim would never be bound. `helm template` and Argo CD cannot ask the cluster, and get the claim. */}}
{{- define "probelight.checkVolume" -}}
{{- $storage := .Values.storage -}}
{{- $claim := include "probelight.claim" . -}}
{{- if and $claim (eq $storage.kind "auto") (lookup "v1" "Namespace" "" "kube-system") (not (lookup "v1" "PersistentVolumeClaim" .Release.Namespace $claim)) -}}
  {{- if $storage.existingClaim -}}
    {{- fail (printf "storage.existingClaim: namespace %s has no claim %s. Make it first, or set storage.kind=volume to install and wait for it." .Release.Namespace $claim) -}}
  {{- end -}}
  {{- $classes := list -}}
  {{- $can := false -}}
  {{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items -}}
    {{- $classes = append $classes .metadata.name -}}
    {{- $marks := pick (.metadata.annotations | default dict) "storageclass.kubernetes.io/is-default-class" "storageclass.beta.kubernetes.io/is-default-class" -}}
    {{- $can = or $can ($storage.storageClass | empty | ternary (has "true" (values $marks)) (eq .metadata.name $storage.storageClass)) -}}
  {{- end -}}
  {{- if not $can -}}
    {{- range (lookup "v1" "PersistentVolume" "" "").items -}}
      {{- $can = or $can (and (eq (dig "status" "phase" "" .) "Available") (eq (dig "spec" "storageClassName" "" .) $storage.storageClass)) -}}
    {{- end -}}
  {{- end -}}
  {{- if not $can -}}
    {{- fail (join "\n" (list
      (printf "The history needs a volume, and this cluster has no %s. Choose one:" ($storage.storageClass | empty | ternary "default StorageClass" (print "StorageClass " $storage.storageClass)))
      (printf "  --set storage.storageClass=NAME      a class that it has (%s)" ($classes | join ", " | default "there is none"))
      "  --set storage.existingClaim=NAME     a claim of your own"
      "  --set postgres.existingSecret=NAME   PostgreSQL in place of a volume"
      "  --set storage.kind=volume            make the claim anyway, and wait for a volume"
      "  --set storage.kind=ephemeral         an emptyDir: the history is lost with the pod"
    )) -}}
  {{- end -}}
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
{{- $sink := omit . "authorizationKey" "caKey" "headerKeys" }}
{{- $_ := set $sink "cluster" $.clusterName }}
{{- range $field, $key := dict "urlFile" .name "authorizationFile" .authorizationKey "caFile" .caKey }}
{{- if $key }}{{ $_ := set $sink $field (print "/etc/probelight/sinks/" $key) }}{{ end }}
{{- end }}
{{- $headers := dict }}
{{- range $header, $key := .headerKeys }}{{ $_ := set $headers $header (print "/etc/probelight/sinks/" $key) }}{{ end }}
{{- if $headers }}{{ $_ := set $sink "headerFiles" $headers }}{{ end }}
- {{ print "--sink=" (toJson $sink) | quote }}
{{- end }}
{{- end }}
