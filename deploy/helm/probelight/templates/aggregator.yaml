{{- include "probelight.addMissingValues" . -}}
{{- $aggregator := .Values.aggregator -}}
{{- $postgres := .Values.postgres -}}
{{- $notifications := .Values.notifications -}}
{{- $claim := include "probelight.claim" . -}}
{{- include "probelight.checkVolume" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: probelight-aggregator
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "probelight.labels" . | nindent 4 }}
    app.kubernetes.io/component: aggregator
spec:
  {{- if $postgres.existingSecret }}
  replicas: {{ $postgres.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  {{- else }}
  replicas: 1
  # SQLite has one writer. The agents hold their events meanwhile.
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels:
      {{- include "probelight.selector" "aggregator" | nindent 6 }}
  template:
    metadata:
      {{- include "probelight.podMetadata" (list . "aggregator") | nindent 6 }}
    spec:
      {{- include "probelight.podSettings" (list . "aggregator") | nindent 6 }}
      {{- if $postgres.existingSecret }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "probelight.selector" "aggregator" | nindent 14 }}
      {{- end }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        {{- if not (include "probelight.openShift" .) }}
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        {{- end }}
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: aggregator
          {{- include "probelight.image" . | nindent 10 }}
          command: [probelight-aggregator]
          args:
            - --data-dir=/data
            - --retention={{ $aggregator.retention }}
            {{- if $postgres.existingSecret }}
            {{- with $postgres.maxDatabaseMiB }}
            - --max-database-mib={{ int . }}
            {{- end }}
            {{- if $postgres.caKey }}
            - --database-ca-file=/etc/probelight/postgres/ca.crt
            {{- end }}
            {{- else }}
            - --max-database-mib={{ include "probelight.maxDatabaseMiB" . }}
            {{- if not $claim }}
            - --ephemeral-storage
            {{- end }}
            {{- end }}
            {{- if not $aggregator.kubernetesEvents }}
            - --no-kubernetes-events
            {{- end }}
            {{- if not $aggregator.apiServerMetrics }}
            - --no-api-metrics
            {{- end }}
            {{- if .Values.tls.existingSecret }}
            - --tls-dir=/etc/probelight/tls
            {{- end }}
            {{- range .Values.access.teams }}
            - --team={{ .name }}:{{ join "," .namespaces }}
            {{- end }}
            {{- range .Values.tls.extraNames }}
            - {{ printf "--tls-name=%s" . | quote }}
            {{- end }}
            {{- if $notifications.sinks }}
            {{- include "probelight.sinks" $notifications | trim | nindent 12 }}
            {{- end }}
            {{- range $aggregator.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          env:
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            {{- with $postgres.existingSecret }}
            - name: PROBELIGHT_DATABASE_URL
              valueFrom: {secretKeyRef: {name: {{ . | quote }}, key: {{ $postgres.urlKey | quote }}}}
            {{- end }}
            {{- with $aggregator.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 7443}
            - {name: metrics, containerPort: 7464}
          # Ten minutes, to open and replay a large database on a slow disk.
          startupProbe:
            httpGet: {path: /healthz, port: metrics, scheme: HTTPS}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 600
          livenessProbe:
            httpGet: {path: /healthz, port: metrics, scheme: HTTPS}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            {{- toYaml $aggregator.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /data}
            {{- if and $postgres.existingSecret $postgres.caKey }}
            - {name: postgres-ca, mountPath: /etc/probelight/postgres, readOnly: true}
            {{- end }}
            {{- if .Values.tls.existingSecret }}
            - {name: tls, mountPath: /etc/probelight/tls, readOnly: true}
            {{- end }}
            {{- if $notifications.sinks }}
            - {name: sinks, mountPath: /etc/probelight/sinks, readOnly: true}
            {{- end }}
      volumes:
        - name: data
          {{- if $claim }}
          persistentVolumeClaim: {claimName: {{ $claim | quote }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- if and $postgres.existingSecret $postgres.caKey }}
        - name: postgres-ca
          secret:
            secretName: {{ $postgres.existingSecret | quote }}
            items: [{key: {{ $postgres.caKey | quote }}, path: ca.crt}]
        {{- end }}
        {{- if $notifications.sinks }}
        # Without it the sinks fail and `probelight status` says so, but diagnosis goes on.
        - name: sinks
          secret: {secretName: {{ required "notifications.sinks needs notifications.existingSecret, which holds their URLs" $notifications.existingSecret | quote }}, optional: true}
        {{- end }}
        {{- with .Values.tls.existingSecret }}
        - name: tls
          secret: {secretName: {{ . | quote }}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: probelight
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "probelight.labels" . | nindent 4 }}
    app.kubernetes.io/component: aggregator
spec:
  selector:
    {{- include "probelight.selector" "aggregator" | nindent 4 }}
  {{- if not (and $postgres.existingSecret (gt (int $postgres.replicas) 1)) }}
  # When its node's kubelet stops, the pod is marked as not ready, yet it runs and is most needed.
  publishNotReadyAddresses: true
  {{- end }}
  # The agents take the first port.
  ports:
    - {name: grpc, port: 7443, targetPort: grpc, appProtocol: tls}
    - {name: metrics, port: 7464, targetPort: metrics, appProtocol: tls}
{{- if and $postgres.existingSecret (gt (int $postgres.replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: probelight-aggregator
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "probelight.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  # A replica that has lost its database must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "probelight.selector" "aggregator" | nindent 6 }}
{{- end }}
{{- if and $claim (not .Values.storage.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $claim }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "probelight.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.storage.storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.storage.size }}}
{{- end }}
