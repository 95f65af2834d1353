# For `promtool test rules`. Each alert is quiet while its series are healthy, and fires once they are not.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="gateway"}', values: 1x9 0x30}
    alert_rule_test:
      - {alertname: GatewayDown, eval_time: 9m, exp_alerts: []}
      - {alertname: GatewayDown, eval_time: 30m, exp_alerts: [exp_labels: {severity: page}]}
  - interval: 1m
    input_series:
      - {series: 'tpgsr_live_workers', values: 2x9 0x30}
    alert_rule_test:
      - {alertname: NoWorkers, eval_time: 9m, exp_alerts: []}
      - {alertname: NoWorkers, eval_time: 30m, exp_alerts: [exp_labels: {severity: page}]}
  - interval: 1m
    input_series:
      - {series: 'tpgsr_requests_total{route="/v1/recognize", status="200"}', values: 0+600x40}
      - {series: 'tpgsr_requests_total{route="/v1/recognize", status="503"}', values: 0x9 60+60x30}
      - {series: 'tpgsr_requests_total{route="/readyz", status="503"}', values: 0+600x40}
    alert_rule_test:
      - {alertname: ServerErrors, eval_time: 9m, exp_alerts: []}
      - {alertname: ServerErrors, eval_time: 30m, exp_alerts: [exp_labels: {severity: page}]}
  - interval: 1m
    input_series:
      - {series: 'tpgsr_rejections_total{reason="busy"}', values: 0x9 60+60x30}
    alert_rule_test:
      - {alertname: Overloaded, eval_time: 9m, exp_alerts: []}
      - {alertname: Overloaded, eval_time: 30m, exp_alerts: [exp_labels: {severity: ticket}]}
  - interval: 1m
    input_series:
      - {series: 'tpgsr_queue_wait_seconds_bucket{le="0.5"}', values: 0+60x9 540x30}
      - {series: 'tpgsr_queue_wait_seconds_bucket{le="5.0"}', values: 0+60x40}
      - {series: 'tpgsr_queue_wait_seconds_bucket{le="+Inf"}', values: 0+60x40}
    alert_rule_test:
      - {alertname: SlowQueue, eval_time: 9m, exp_alerts: []}
      - {alertname: SlowQueue, eval_time: 30m, exp_alerts: [exp_labels: {severity: ticket}]}
  - interval: 1m
    input_series:
      - {series: 'tpgsr_checkpoint_refused', values: 0x9 1x30}
    alert_rule_test:
      - {alertname: CheckpointRefused, eval_time: 9m, exp_alerts: []}
      - {alertname: CheckpointRefused, eval_time: 30m, exp_alerts: [exp_labels: {severity: ticket}]}
  - interval: 1m
    input_series:
      - {series: 'tpgsr_model_info{instance="a", version="old"}', values: 1x40}
      - {series: 'tpgsr_model_info{instance="b", version="new"}', values: _x10 1x30}
    alert_rule_test:
      - {alertname: MixedVersions, eval_time: 9m, exp_alerts: []}
      - {alertname: MixedVersions, eval_time: 30m, exp_alerts: [exp_labels: {severity: ticket}]}
  - interval: 1m
    input_series:
      - {series: 'tpgsr_model_crashes_total', values: 0x24 1x15}
    alert_rule_test:
      - {alertname: ModelCrashes, eval_time: 9m, exp_alerts: []}
      - {alertname: ModelCrashes, eval_time: 30m, exp_alerts: [exp_labels: {severity: ticket}]}
  - interval: 1m
    input_series:
      - {series: 'tpgsr_job_backlog_chunks', values: 600-10x50 100+1x60}
    alert_rule_test:
      - {alertname: JobBacklog, eval_time: 50m, exp_alerts: []}
      - {alertname: JobBacklog, eval_time: 100m, exp_alerts: [exp_labels: {severity: ticket}]}
  - interval: 1m
    input_series:
      - {series: 'tpgsr_job_store_bytes', values: 700x15 900x30}
      - {series: 'tpgsr_job_store_capacity_bytes', values: 1000x46}
    alert_rule_test:
      - {alertname: JobStoreFull, eval_time: 15m, exp_alerts: []}
      - {alertname: JobStoreFull, eval_time: 30m, exp_alerts: [exp_labels: {severity: ticket}]}
