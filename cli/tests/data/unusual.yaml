# Healthy, though parts of it look like faults.
apiVersion: v1
kind: Service
metadata: {name: gate, annotations: {note: a patch for kustomize}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: patched}
spec:
  template:
    spec:
      containers:
        - {name: app, image: "app:2", readinessProbe: {httpGet: {port: declared-in-the-base}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: gate}
spec:
  replicas: 0
  selector: {matchLabels: {app: gate}}
  template:
    metadata: {labels: {app: gate}}
    spec: {containers: [{name: app, image: "app:1"}]}
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: gate}
spec: {replicas: 3, workloadRef: {apiVersion: apps/v1, kind: Deployment, name: gate}}
---
apiVersion: v1
kind: Service
metadata: {name: gate}
spec: {selector: {app: gate}, ports: [{port: 443}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: vault}
spec:
  selector: {matchLabels: {app: vault}}
  template:
    metadata: {labels: {app: vault}}
    spec: {containers: [{name: app, image: "app:1"}]}
---
apiVersion: v1
kind: Service
metadata: {name: vault}
spec: {selector: {statefulset.kubernetes.io/pod-name: vault-0}, ports: [{port: 443}]}
---
apiVersion: apps.kruise.io/v1alpha1
kind: CloneSet
metadata: {name: clones}
spec:
  template:
    metadata: {labels: {app: clones}}
    spec: {containers: [{name: app, image: "app:1"}]}
---
apiVersion: v1
kind: Service
metadata: {name: clones}
spec: {selector: {app: clones}, ports: [{port: 443}]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: gate}
webhooks:
  - name: gate.example.io
    clientConfig: {service: {name: gate, namespace: default}}
    rules: [{apiGroups: ["*"], operations: [CREATE], resources: ["*"], scope: Cluster}]
  - name: vault.example.io
    clientConfig: {service: {name: vault, namespace: default}}
  - name: clones.example.io
    clientConfig: {service: {name: clones, namespace: default}}
