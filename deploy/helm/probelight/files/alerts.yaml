groups:
  - name: probelight-incidents
    rules:
      # Incidents that another one caused do not alert: one outage, one page. Nor do muted ones.
      - alert: ProbelightIncident
        expr: >-
          max by (incident, namespace, kind, name, cause) (probelight_incident_open{first_cause="true"})
          * on (incident) group_left (severity) topk by (incident) (1, probelight_incident_details{muted="false"})
        for: 2m
        annotations:
          summary: '{{ $labels.kind }} {{ with $labels.namespace }}{{ . }}/{{ end }}{{ $labels.name }}: {{ $labels.cause }}'
          # As a label, the cause's sentence would start the alert anew with each number that changes in it.
          description: >-
            {{ with printf "probelight_incident_details{incident=%q}" $labels.incident | query }}{{ . | first | label "summary" }} {{ end -}}
            For the evidence and the fix, run: probelight why {{ $labels.incident }}
      - alert: ProbelightWarning
        expr: max by (code) (probelight_warnings) > 0
        for: 30m
        labels:
          severity: info
        annotations:
          summary: 'Not failing yet, but close to it: {{ $labels.code }} ({{ $value }})'
          description: 'To see where, run: probelight why -A'

  - name: probelight-health
    rules:
      - alert: ProbelightDown
        expr: absent(probelight_build_info)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The aggregator cannot be scraped, so no incident will alert
          description: 'If the scrape gets 401 or 403, it needs a token that may get /metrics. Otherwise run: kubectl get pods -A -l app.kubernetes.io/name=probelight'
      - alert: ProbelightNodesUnwatched
        expr: max(probelight_nodes) - sum(probelight_agents_connected) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'Nodes with no connected agent: {{ $value }}'
          description: 'To see which, run: probelight status'
      - alert: ProbelightAgentBlind
        expr: max by (reason) (probelight_agents_blind) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'Agents that miss what runs on their node ({{ $labels.reason }}): {{ $value }}'
          description: 'For the nodes and the remedy, run: probelight status'
      - alert: ProbelightLosingEvents
        expr: sum by (reason) (increase(probelight_lost_events_total[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: 'Evidence was lost in the last 15 minutes: {{ $labels.reason }}'
          description: 'To see on which nodes, run: probelight status'
      - alert: ProbelightWatchDown
        expr: max by (resource) (probelight_watch_up) == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'The aggregator cannot watch {{ $labels.resource }}'
          description: 'To see why, run: probelight status'
      - alert: ProbelightStoreProblem
        expr: max(probelight_store_problems) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The aggregator's database has a problem
          description: 'To see what it is, run: probelight status'
      - alert: ProbelightSinkFailing
        expr: max by (sink) (probelight_sink_failing) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'Notifications do not reach {{ $labels.sink }}'
          description: 'To see why, run: probelight status'
      - alert: ProbelightSinkRefuses
        expr: max by (sink) (delta(probelight_sink_refused[1h])) > 0
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.sink }} refused a notification for good in the last hour'
          description: 'To see why, run: probelight status'
