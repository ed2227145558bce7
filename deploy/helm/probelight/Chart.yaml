apiVersion: v2
name: probelight
description: Says why a probe, a restart or a webhook call failed, with evidence from the kernel
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
keywords: [ebpf, probes, webhooks, observability]
