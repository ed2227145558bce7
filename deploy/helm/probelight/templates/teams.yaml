{{- include "probelight.addMissingValues" . -}}
{{- $members := list }}
{{- range .Values.access.teams }}
{{- $name := printf "probelight-team-%s" .name }}
{{- range .subjects }}
{{- $members = append $members (eq .kind "ServiceAccount" | ternary (dict "namespace" $.Release.Namespace) dict | merge (deepCopy .)) }}
{{- end }}
---
# It has no rights, and must be given none: every member of the team can act as it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "probelight.labels" $ | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "probelight.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [{{ $name }}], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [probelight-ca], verbs: [get]}
  - {apiGroups: [""], resources: [services/proxy], resourceNames: ["https:probelight:7464"], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "probelight.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  {{- toYaml .subjects | nindent 2 }}
{{- end }}
{{- with $members }}
---
# The CLI trusts only the namespace that this binding names, since no tenant can make such a binding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: probelight-teams
  labels:
    {{- include "probelight.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings], resourceNames: [probelight-aggregator], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: probelight-teams
  labels:
    {{- include "probelight.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: probelight-teams}
subjects:
  {{- uniq . | toYaml | nindent 2 }}
{{- end }}
