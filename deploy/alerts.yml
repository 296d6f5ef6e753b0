# Example alerts for exitvane. Tune the thresholds to your traffic.
# docs/runbook.md says what to do about each.
groups:
  - name: exitvane
    rules:
      - alert: ExitvaneDeliveryLow
        expr: |
          (rate(exitvane_delivered_total[5m]) + rate(exitvane_unseen_total[5m])) / rate(exitvane_requests_total[5m]) < 0.9
          and rate(exitvane_requests_total[5m]) > 0.1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: More than 10% of all requests are lost.

      - alert: ExitvaneOriginDeliveryLow
        expr: |
          (exitvane_origin_recent_delivered + exitvane_origin_recent_unseen) / exitvane_origin_recent_requests < 0.8
          and exitvane_origin_recent_requests >= 30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "More than 20% of requests to {{ $labels.origin }} are lost."

      - alert: ExitvaneTrafficUnseen
        # The two alerts above cannot fire for a block inside TLS that every exit gets.
        expr: |
          exitvane_origin_recent_unseen / exitvane_origin_recent_requests > 0.5
          and exitvane_origin_recent_requests >= 30
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Most responses of {{ $labels.origin }} are unseen. Turn on inspect, or send feedback."

      - alert: ExitvaneOriginUnavailable
        # Summed, so that a change between the two diagnoses does not restart the wait.
        expr: sum without (diagnosis) (exitvane_origin_diagnosis{diagnosis=~"down|exhausted"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.origin }} is down, or no exit is left for it."

      - alert: ExitvanePoolMostlyResting
        expr: |
          sum without (state) (exitvane_exits{state="resting"})
          / sum without (state) (exitvane_exits{state!="disabled"}) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "More than half the exits of pool {{ $labels.pool }} rest."

      - alert: ExitvaneNetworkDown
        expr: exitvane_network_down == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Nearly all exits fail at once.

      - alert: ExitvaneBudgetNearlySpent
        expr: exitvane_pool_budget_used_bytes / exitvane_pool_budget_bytes >= 0.8 < 1
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} has used 80% of its budget."

      - alert: ExitvaneBudgetSpent
        expr: exitvane_pool_budget_used_bytes >= exitvane_pool_budget_bytes
        labels: {severity: critical}
        annotations:
          summary: "Pool {{ $labels.pool }} has spent its budget and carries no traffic."

      - alert: ExitvaneSourceFailing
        expr: exitvane_sources_failing > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A list of pool {{ $labels.pool }} cannot be read."

      - alert: ExitvaneStateNotSaved
        expr: exitvane_state_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: State is not being saved or shared.
