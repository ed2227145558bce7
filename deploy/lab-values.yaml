# The chart's values on the lab.
image:
  pullPolicy: Never

agent:
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: lab.local/managed, operator: DoesNotExist}
  maxUnavailable: 100%
