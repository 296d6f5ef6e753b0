# Run with: promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: delivery alerts only where it is low and there is traffic
    interval: 1m
    input_series:
      - {series: 'exitvane_requests_total{instance="low"}', values: '0+600x20'}
      - {series: 'exitvane_delivered_total{instance="low"}', values: '0+480x20'}
      - {series: 'exitvane_unseen_total{instance="low"}', values: '0x20'}
      - {series: 'exitvane_requests_total{instance="fine"}', values: '0+600x20'}
      - {series: 'exitvane_delivered_total{instance="fine"}', values: '0+590x20'}
      - {series: 'exitvane_unseen_total{instance="fine"}', values: '0x20'}
      - {series: 'exitvane_requests_total{instance="quiet"}', values: '0+1x20'}
      - {series: 'exitvane_delivered_total{instance="quiet"}', values: '0x20'}
      - {series: 'exitvane_unseen_total{instance="quiet"}', values: '0x20'}
    alert_rule_test:
      - {eval_time: 5m, alertname: ExitvaneDeliveryLow, exp_alerts: []}
      - eval_time: 20m
        alertname: ExitvaneDeliveryLow
        exp_alerts:
          - exp_labels: {severity: critical, instance: low}
            exp_annotations: {summary: "More than 10% of all requests are lost."}

  - name: an origin alerts by itself, unless it has few requests
    interval: 1m
    input_series:
      - {series: 'exitvane_origin_recent_requests{origin="shop.example"}', values: '100x15'}
      - {series: 'exitvane_origin_recent_delivered{origin="shop.example"}', values: '70x15'}
      - {series: 'exitvane_origin_recent_unseen{origin="shop.example"}', values: '0x20'}
      - {series: 'exitvane_origin_recent_requests{origin="news.example"}', values: '100x15'}
      - {series: 'exitvane_origin_recent_delivered{origin="news.example"}', values: '95x15'}
      - {series: 'exitvane_origin_recent_unseen{origin="news.example"}', values: '0x20'}
      - {series: 'exitvane_origin_recent_requests{origin="rare.example"}', values: '5x15'}
      - {series: 'exitvane_origin_recent_delivered{origin="rare.example"}', values: '0x15'}
      - {series: 'exitvane_origin_recent_unseen{origin="rare.example"}', values: '0x20'}
    alert_rule_test:
      - eval_time: 15m
        alertname: ExitvaneOriginDeliveryLow
        exp_alerts:
          - exp_labels: {severity: warning, origin: shop.example}
            exp_annotations: {summary: "More than 20% of requests to shop.example are lost."}

  - name: unseen traffic is not taken for lost, and has an alert of its own
    interval: 1m
    input_series:
      - {series: 'exitvane_requests_total', values: '0+600x40'}
      - {series: 'exitvane_delivered_total', values: '0x40'}
      - {series: 'exitvane_unseen_total', values: '0+590x40'}
      - {series: 'exitvane_origin_recent_requests{origin="shop.example"}', values: '100x40'}
      - {series: 'exitvane_origin_recent_delivered{origin="shop.example"}', values: '0x40'}
      - {series: 'exitvane_origin_recent_unseen{origin="shop.example"}', values: '98x40'}
    alert_rule_test:
      - {eval_time: 35m, alertname: ExitvaneDeliveryLow, exp_alerts: []}
      - {eval_time: 35m, alertname: ExitvaneOriginDeliveryLow, exp_alerts: []}
      - eval_time: 35m
        alertname: ExitvaneTrafficUnseen
        exp_alerts:
          - exp_labels: {severity: info, origin: shop.example}
            exp_annotations: {summary: "Most responses of shop.example are unseen. Turn on inspect, or send feedback."}

  - name: an origin that goes from down to exhausted alerts in time
    interval: 1m
    input_series:
      - {series: 'exitvane_origin_diagnosis{origin="shop.example",diagnosis="down"}', values: '1 1 1 stale'}
      - {series: 'exitvane_origin_diagnosis{origin="shop.example",diagnosis="exhausted"}', values: '_ _ _ 1 1 1 1'}
      - {series: 'exitvane_origin_diagnosis{origin="news.example",diagnosis="blocking"}', values: '1x6'}
    alert_rule_test:
      - eval_time: 6m
        alertname: ExitvaneOriginUnavailable
        exp_alerts:
          - exp_labels: {severity: warning, origin: shop.example}
            exp_annotations: {summary: "shop.example is down, or no exit is left for it."}

  - name: disabled exits do not hide resting ones
    interval: 1m
    input_series:
      - {series: 'exitvane_exits{pool="main",state="resting"}', values: '6x15'}
      - {series: 'exitvane_exits{pool="main",state="healthy"}', values: '4x15'}
      - {series: 'exitvane_exits{pool="main",state="disabled"}', values: '90x15'}
      - {series: 'exitvane_exits{pool="spare",state="resting"}', values: '4x15'}
      - {series: 'exitvane_exits{pool="spare",state="healthy"}', values: '6x15'}
    alert_rule_test:
      - eval_time: 15m
        alertname: ExitvanePoolMostlyResting
        exp_alerts:
          - exp_labels: {severity: warning, pool: main}
            exp_annotations: {summary: "More than half the exits of pool main rest."}

  - name: a blip of the network does not alert
    interval: 1m
    input_series:
      - {series: 'exitvane_network_down', values: '0 1 0 1 1 1 1'}
    alert_rule_test:
      - {eval_time: 2m, alertname: ExitvaneNetworkDown, exp_alerts: []}
      - eval_time: 6m
        alertname: ExitvaneNetworkDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Nearly all exits fail at once."}

  - name: a budget warns and then is spent
    interval: 1m
    input_series:
      - {series: 'exitvane_pool_budget_bytes{pool="spare"}', values: '100x2'}
      - {series: 'exitvane_pool_budget_used_bytes{pool="spare"}', values: '79 80 100'}
    alert_rule_test:
      - {eval_time: 0m, alertname: ExitvaneBudgetNearlySpent, exp_alerts: []}
      - eval_time: 1m
        alertname: ExitvaneBudgetNearlySpent
        exp_alerts:
          - exp_labels: {severity: warning, pool: spare}
            exp_annotations: {summary: "Pool spare has used 80% of its budget."}
      - {eval_time: 1m, alertname: ExitvaneBudgetSpent, exp_alerts: []}
      - {eval_time: 2m, alertname: ExitvaneBudgetNearlySpent, exp_alerts: []}
      - eval_time: 2m
        alertname: ExitvaneBudgetSpent
        exp_alerts:
          - exp_labels: {severity: critical, pool: spare}
            exp_annotations: {summary: "Pool spare has spent its budget and carries no traffic."}

  - name: lists and state alert once their trouble lasts
    interval: 1m
    input_series:
      - {series: 'exitvane_sources_failing{pool="main"}', values: '1x31'}
      - {series: 'exitvane_sources_failing{pool="spare"}', values: '0x31'}
      - {series: 'exitvane_state_ok', values: '1 0x30'}
    alert_rule_test:
      - {eval_time: 20m, alertname: ExitvaneSourceFailing, exp_alerts: []}
      - eval_time: 31m
        alertname: ExitvaneSourceFailing
        exp_alerts:
          - exp_labels: {severity: warning, pool: main}
            exp_annotations: {summary: "A list of pool main cannot be read."}
      - {eval_time: 3m, alertname: ExitvaneStateNotSaved, exp_alerts: []}
      - eval_time: 7m
        alertname: ExitvaneStateNotSaved
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "State is not being saved or shared."}
