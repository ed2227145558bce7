{{- include "probelight.addMissingValues" . -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: probelight-agent
  labels:
    {{- include "probelight.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: probelight-agent
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "probelight.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [services], resourceNames: [probelight], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [probelight-ca], verbs: [get]}
  {{- if include "probelight.openShift" . }}
  # No other of OpenShift's own allows the node's network, processes and folders.
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: probelight-aggregator
  labels:
    {{- include "probelight.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods, events, nodes, namespaces, services, persistentvolumeclaims, persistentvolumes], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [list, watch]
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
  - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [list, watch]}
  {{- if .Values.aggregator.configMapChanges }}
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
  {{- end }}
  {{- if .Values.aggregator.apiServerMetrics }}
  - {nonResourceURLs: [/metrics], verbs: [get]}
  {{- end }}
  {{- if .Values.aggregator.kubernetesEvents }}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  {{- end }}
  # To learn who an agent or a subscriber is, and what it may see.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: probelight-aggregator
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "probelight.labels" . | nindent 4 }}
rules:
  {{- $kinds := .Values.tls.existingSecret | empty | ternary "[configmaps, secrets]" "[configmaps]" }}
  # Its CA. RBAC cannot limit `create` to a name.
  - {apiGroups: [""], resources: {{ $kinds }}, verbs: [create]}
  - {apiGroups: [""], resources: {{ $kinds }}, resourceNames: [probelight-ca], verbs: [get, update]}
