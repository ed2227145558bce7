# More values for dev builds on the lab, beside scenarios that wait for summaries and burn CPU on
# purpose: a request is a share of the CPU.
agent:
  summaryInterval: 10s
  resources:
    requests: {cpu: 200m}
    limits: {memory: 512Mi}

aggregator:
  resources:
    requests: {cpu: 200m}
