# More values for dev builds on the lab, beside scenarios that wait for summaries and burn CPU on
# purpose: a request is a share of the CPU.
agent:
  summaryInterval: 10s
  # The scenarios crash far more workloads in ten minutes than one node usually sees.
  syscallBudget: 5m
  resources:
    requests: {cpu: 200m}
    limits: {memory: 512Mi}

aggregator:
  resources:
    requests: {cpu: 200m}
