{{- include "probelight.addMissingValues" . -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: probelight-viewer
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "probelight.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [probelight-ca], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: probelight-administrator
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "probelight.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  # The agents' pods share their nodes' network, so this also reaches each node's loopback ports.
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
{{- range $role := list "viewer" "administrator" }}
{{- with index $.Values.access (printf "%ss" $role) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: probelight-{{ $role }}
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "probelight.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: probelight-{{ $role }}}
subjects:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- with .Values.access.administrators }}
---
# The CLI trusts only the namespace that this binding names, since no tenant can make such a binding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: probelight-administrator
  labels:
    {{- include "probelight.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings], resourceNames: [probelight-aggregator], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: probelight-administrator
  labels:
    {{- include "probelight.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: probelight-administrator}
subjects:
  {{- range . }}
  {{- /* Unlike a RoleBinding, this one has no namespace of its own for an account to default to. */}}
  - {{ eq .kind "ServiceAccount" | ternary (dict "namespace" $.Release.Namespace) dict | merge (deepCopy .) | toJson }}
  {{- end }}
{{- end }}
