# More values for dev builds on the lab. Summaries come sooner, since scenarios wait for them. CPU
# requests are higher, since scenarios burn CPU on purpose.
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
