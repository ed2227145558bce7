# A webhook with its server, Service, certificate and NetworkPolicy, all in order.
apiVersion: apps/v1
kind: Deployment
metadata: {name: gate, namespace: policy}
spec:
  replicas: 2
  selector: {matchLabels: {app: gate}}
  template:
    metadata: {labels: {app: gate}}
    spec:
      containers:
        - name: server
          image: gate:1
          ports: [{name: https, containerPort: 9443}]
          livenessProbe:
            enabled: true
            httpGet: {port: 8081}
          readinessProbe:
            httpGet: {path: /ready, port: 8081}
---
apiVersion: v1
kind: Service
metadata: {name: gate, namespace: policy}
spec:
  selector: {app: gate}
  ports: [{port: 443, targetPort: https}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: gate
  annotations: {cert-manager.io/inject-ca-from: policy/serving}
webhooks:
  - name: pods.gate.example.io
    timeoutSeconds: 5
    clientConfig:
      service: {namespace: policy, name: gate}
    rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [policy, kube-system]}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: serving, namespace: policy}
spec: {dnsNames: [gate.policy.svc]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: gate, namespace: policy}
spec:
  podSelector: {}
  ingress: [{ports: [{port: 9000, endPort: 9999}]}]
