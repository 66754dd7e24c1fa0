# Alert rules for Wicket. WicketDown expects the scrape job to be named "wicket".
groups:
  - name: wicket
    rules:
      - alert: WicketDown
        expr: up{job="wicket"} == 0 or absent(up{job="wicket"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot scrape the gateway {{ $labels.instance }}
          description: Check that it runs, and that `metrics.listen` is the address being scraped.

      - alert: WicketJournalUnwritable
        expr: wicket_audit_writable == 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses calls, as it cannot write its audit journal"
          description: "`wicket status` names the cause. Check the disk that holds the state directory."

      - alert: WicketBlocksUnknown
        expr: wicket_blocks_known == 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses every request, as its database of blocks is lost or unreadable"
          description: "`wicket status` names the cause. Put the database back, or run `wicket recover`."

      - alert: WicketLoopFailing
        expr: wicket_failing_loops > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A background loop of {{ $labels.instance }} is failing, so changes may not be applied"
          description: "`wicket status` names the loop, and the gateway's log has the error."

      - alert: WicketAuditNotFollowed
        expr: wicket_audit_followed == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot index or forward its audit journal"
          description: "Calls are still recorded. The gateway's log names the cause."

      - alert: WicketConfigNotInForce
        expr: wicket_config_in_force == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has not applied all of its configuration"
          description: "`wicket status` says what to correct, or that a restart is needed."

      - alert: WicketUpstreamDown
        expr: (wicket_upstream_up == 0) * on (job, instance, server) group_left (owner) wicket_upstream_info
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The server {{ $labels.server }} cannot be reached
          description: "`wicket status` names the cause."

      - alert: WicketUpstreamDrift
        expr: (wicket_upstream_drift > 0) * on (job, instance, server) group_left (owner) wicket_upstream_info
        labels: {severity: warning}
        annotations:
          summary: The server {{ $labels.server }} differs from the lock
          description: Review the change with `wicket lock`.

      - alert: WicketErrorRate
        expr: |
          (
            sum by (job, instance, server) (increase(wicket_results_total{result="failed"}[5m])) >= 5
          ) / sum by (job, instance, server) (increase(wicket_results_total{result!="denied"}[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value | humanizePercentage }} of requests to {{ or $labels.server "the gateway" }} fail'
          description: "`wicket audit list --since 10m` shows their outcomes."

      - alert: WicketSlowUpstream
        expr: |
          histogram_quantile(0.95,
            sum by (job, instance, server, le) (rate(wicket_upstream_duration_seconds_bucket[5m]))
          ) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The server {{ $labels.server }} has a p95 latency of {{ $value | humanizeDuration }}
          description: Check the server, or raise this threshold if its tools are slow by nature.

      - alert: WicketDenialSpike
        expr: sum by (job, instance) (increase(wicket_results_total{result="denied"}[5m])) > 20
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} denied {{ $value | printf "%.0f" }} requests in 5 minutes'
          description: "`wicket audit list --decision deny --since 10m` shows who asked for what."

      - alert: WicketFailedSignIns
        expr: increase(wicket_failed_sign_ins_total[5m]) > 20
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} refused {{ $value | printf "%.0f" }} sign-ins in 5 minutes'
          description: The journal's `sign_in_failed` records hold the addresses.

      - alert: WicketDatabaseDown
        expr: wicket_cluster_database_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} cannot use PostgreSQL'
          description: Calls go on. Approvals, new blocks, stored upstream tokens and the audit pages wait for it.

      - alert: WicketRedisDown
        expr: wicket_cluster_redis_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} cannot use Redis'
          description: Each replica enforces its share of a limit until it can.
