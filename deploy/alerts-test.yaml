# promtool test rules alerts-test.yaml
rule_files: [helm/probelight/files/alerts.yaml]
tests:
  - name: a chain of incidents alerts once, for its first cause, with the command to run
    interval: 1m
    input_series:
      - series: probelight_incident_open{incident="a1",namespace="shop",kind="Deployment",name="cart",cause="cpu-throttled",first_cause="true"}
        values: 1+0x5
      - series: probelight_incident_open{incident="b2",namespace="shop",kind="Service",name="cart",cause="no-ready-endpoints",first_cause="false"}
        values: 1+0x5
      - series: probelight_incident_details{incident="a1",severity="critical",muted="false",summary="Held back for 90%."}
        values: 1 1 stale
      - series: probelight_incident_details{incident="a1",severity="critical",muted="false",summary="Held back for 95%."}
        values: _ _ 1+0x3
      - series: probelight_incident_details{incident="b2",severity="critical",muted="false"}
        values: 1+0x5
    alert_rule_test:
      - {alertname: ProbelightIncident, eval_time: 1m, exp_alerts: []}
      - alertname: ProbelightIncident
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, incident: a1, namespace: shop, kind: Deployment, name: cart, cause: cpu-throttled}
            exp_annotations:
              summary: 'Deployment shop/cart: cpu-throttled'
              description: 'Held back for 95%. For the evidence and the fix, run: probelight why a1'

  - name: a subject with no namespace is named alone, and alerts only once its mute has ended
    interval: 1m
    input_series:
      - series: probelight_incident_open{incident="c3",kind="Node",name="worker",cause="conntrack-full",first_cause="true"}
        values: 1+0x9
      - series: probelight_incident_details{incident="c3",severity="warning",muted="true",summary="It is full."}
        values: 1+0x4 stale
      - series: probelight_incident_details{incident="c3",severity="warning",muted="false",summary="It is full."}
        values: _x5 1+0x4
    alert_rule_test:
      - {alertname: ProbelightIncident, eval_time: 4m, exp_alerts: []}
      - alertname: ProbelightIncident
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, incident: c3, kind: Node, name: worker, cause: conntrack-full}
            exp_annotations:
              summary: 'Node worker: conntrack-full'
              description: 'It is full. For the evidence and the fix, run: probelight why c3'

  - name: an agent that restarts does not alert, but one that stays away does
    interval: 1m
    input_series:
      - {series: probelight_nodes, values: 3+0x40}
      - {series: probelight_agents_connected, values: 3 2 2 3+0x15 2+0x20}
    alert_rule_test:
      - {alertname: ProbelightNodesUnwatched, eval_time: 18m, exp_alerts: []}
      - alertname: ProbelightNodesUnwatched
        eval_time: 38m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 'Nodes with no connected agent: 1'
              description: 'To see which, run: probelight status'

  - name: a blind agent alerts, and a kubelet's restart does not
    interval: 1m
    input_series:
      - {series: 'probelight_agents_blind{reason="unfound_containers"}', values: 2+0x30}
      - {series: 'probelight_agents_blind{reason="no_kubelet"}', values: 0+0x17 1+0x12}
    alert_rule_test:
      - alertname: ProbelightAgentBlind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, reason: unfound_containers}
            exp_annotations:
              summary: 'Agents that miss what runs on their node (unfound_containers): 2'
              description: 'For the nodes and the remedy, run: probelight status'

  - name: a loss alerts while it is recent
    interval: 1m
    input_series:
      - {series: 'probelight_lost_events_total{reason="spool-full"}', values: 0+0x4 70+0x30}
    alert_rule_test:
      - alertname: ProbelightLosingEvents
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, reason: spool-full}
            exp_annotations:
              summary: 'Evidence was lost in the last 15 minutes: spool-full'
              description: 'To see on which nodes, run: probelight status'
      - {alertname: ProbelightLosingEvents, eval_time: 30m, exp_alerts: []}

  - name: silence from the aggregator alerts
    interval: 1m
    input_series:
      - {series: 'probelight_build_info{version="0.1.0"}', values: 1+0x5 stale}
    alert_rule_test:
      - {alertname: ProbelightDown, eval_time: 5m, exp_alerts: []}
      - alertname: ProbelightDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The aggregator cannot be scraped, so no incident will alert
              description: 'If the scrape gets 401 or 403, it needs a token that may get /metrics. Otherwise run: kubectl get pods -A -l app.kubernetes.io/name=probelight'

  - name: a refused message alerts for an hour
    interval: 1m
    input_series:
      - {series: 'probelight_sink_refused{sink="chat"}', values: 0+0x5 1+0x90}
    alert_rule_test:
      - {alertname: ProbelightSinkRefuses, eval_time: 5m, exp_alerts: []}
      - alertname: ProbelightSinkRefuses
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, sink: chat}
            exp_annotations:
              summary: chat refused a notification for good in the last hour
              description: 'To see why, run: probelight status'
      - {alertname: ProbelightSinkRefuses, eval_time: 80m, exp_alerts: []}
