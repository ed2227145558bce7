# One of each fault that `probelight check` finds in files.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gate
  namespace: policy
spec:
  selector:
    matchLabels: {app: gate}
  template:
    metadata:
      labels: {app: gate}
    spec:
      containers:
        - name: server
          image: gate:1
          resources:
            limits: {cpu: 0.5}
          ports:
            - {name: https, containerPort: 9443}
          livenessProbe:
            httpGet:
              host: 127.0.0.1
              port: 8081
          readinessProbe:
            httpGet:
              port: health
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: sweep
  namespace: policy
spec:
  jobTemplate:
    spec:
      template:
        spec:
          initContainers:
            - name: proxy
              image: proxy:1
              restartPolicy: Always
              livenessProbe:
                httpGet:
                  port: 15000
              startupProbe:
                httpGet:
                  port: 15000
                  scheme: HTTPS
---
apiVersion: v1
kind: Service
metadata:
  name: gate
  namespace: policy
spec:
  selector: {app: gate}
  ports:
    - port: 443
      targetPort: https
---
apiVersion: v1
kind: Service
metadata:
  name: idle
  namespace: policy
spec:
  selector:
    app: nobody
  ports:
    - port: 443
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: gate
webhooks:
  - name: pods.gate.example.io
    failurePolicy: Fail
    clientConfig:
      service: {namespace: policy, name: gate}
      caBundle: Cg==
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
  - name: port.gate.example.io
    clientConfig:
      service:
        namespace: policy
        name: gate
        port: 9443
  - name: idle.gate.example.io
    clientConfig:
      service: {namespace: policy, name: idle}
      caBundle: not base64!
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1.gate.example.io
spec:
  group: gate.example.io
  service:
    namespace: policy
    name: gaet
