groups:
  - name: tpgsr
    rules:
      - alert: GatewayDown
        expr: absent(up{job="gateway"} == 1)
        for: 1m
        labels: {severity: page}
      - alert: NoWorkers
        expr: min(tpgsr_live_workers) == 0
        for: 1m
        labels: {severity: page}
      - alert: ServerErrors
        expr: |
          sum(rate(tpgsr_requests_total{route=~"/v1/.*", status=~"5.."}[5m]))
            / sum(rate(tpgsr_requests_total{route=~"/v1/.*"}[5m])) > 0.02
        for: 5m
        labels: {severity: page}
      - alert: Overloaded
        expr: sum(rate(tpgsr_rejections_total{reason="busy"}[5m])) > 0.1
        for: 10m
        labels: {severity: ticket}
      - alert: SlowQueue
        expr: histogram_quantile(0.95, sum by (le) (rate(tpgsr_queue_wait_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: ticket}
      - alert: CheckpointRefused
        expr: max(tpgsr_checkpoint_refused) == 1
        labels: {severity: ticket}
      - alert: MixedVersions
        expr: count(count by (version) (tpgsr_model_info)) > 1
        for: 5m
        labels: {severity: ticket}
      - alert: ModelCrashes
        expr: sum(increase(tpgsr_model_crashes_total[15m])) > 0
        labels: {severity: ticket}
      # The gateways share one job store, so each reports the same values.
      - alert: JobBacklog
        expr: max(tpgsr_job_backlog_chunks) > 0 and max(tpgsr_job_backlog_chunks) >= max(tpgsr_job_backlog_chunks offset 10m)
        for: 30m
        labels: {severity: ticket}
      - alert: JobStoreFull
        expr: max(tpgsr_job_store_bytes / tpgsr_job_store_capacity_bytes) > 0.8
        for: 10m
        labels: {severity: ticket}
