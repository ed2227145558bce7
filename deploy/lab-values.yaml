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
  # The scenarios crash far more workloads in ten minutes than one node usually sees.
  syscallBudget: 5m
