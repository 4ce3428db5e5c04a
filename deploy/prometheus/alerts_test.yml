# promtool test rules deploy/prometheus/alerts_test.yml

rule_files: [alerts.yml]

tests:
  - name: a healthy fleet with a blip, a handover and an abort raises nothing
    interval: 1m
    input_series:
      - {series: 'sinkworker_stream_shards{job="j", instance="a"}', values: 64+0x20}
      - {series: 'sinkworker_stream_shards{job="j", instance="b"}', values: 64+0x20}
      - {series: 'sinkworker_shards_owned{job="j", instance="a"}', values: 32+0x20}
      - {series: 'sinkworker_shards_owned{job="j", instance="b"}', values: 32+0x5 0 32+0x13}
      - {series: 'sinkworker_backlog_age_seconds{job="j", instance="a"}', values: 290+0x20}
      - {series: 'sinkworker_stream_usage_ratio{job="j", instance="a"}', values: 0.6+0x20}
      - {series: 'sinkworker_asset_used_bytes{job="j", instance="a", asset="RAW_EVENTS"}', values: 80+0x20}
      - {series: 'sinkworker_asset_limit_bytes{job="j", instance="a", asset="RAW_EVENTS"}', values: 100+0x20}
      - {series: 'sinkworker_storage_errors_total{job="j", instance="a"}', values: 0+0x5 9+0x14}
      - {series: 'sinkworker_broker_errors_total{job="j", instance="a"}', values: 0+0x5 9+0x14}
      - {series: 'sinkworker_partitions_total{job="j", outcome="finalized"}', values: 0+9x20}
      - {series: 'sinkworker_partitions_total{job="j", outcome="rejected", reason="aborted"}', values: 0+1x20}
      - {series: 'sinkworker_partitions_parked{job="j", instance="a"}', values: 0+0x5 1 1 0+0x12}
      - {series: 'sinkworker_assertions_failed_total{job="j", instance="a"}', values: 0+0x20}
      - {series: 'sinkworker_partitions_unfinished_age_seconds{job="j", instance="a"}', values: 3600+60x20}
      - {series: 'sinkworker_ledger_stalled_seconds{job="j", instance="a"}', values: 0+0x5 60+60x7 0+0x6}
      - {series: 'sinkworker_ledger_damaged{job="j", instance="a"}', values: 0+0x20}
      - {series: 'sinkworker_runs_overdue{job="j", instance="a", pipeline="nightly"}', values: 0+0x20}
      - {series: 'sinkworker_pipeline_late{job="j", instance="a", pipeline="nightly"}', values: 0+0x5 1 1 0+0x12}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[20m])
        eval_time: 20m
        exp_samples: []

  - name: no worker
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{alertname="SinkworkerAbsent"}', value: 1}]

  - name: a loader that stays unchecked
    interval: 1m
    input_series:
      - {series: 'sinkworker_loader_unchecked{job="j", instance="a", loader="unknown"}', values: 1+0x70}
      - {series: 'sinkworker_loader_unchecked{job="j", instance="a", loader="scanned"}', values: 1+0x40 0+0x29}
    promql_expr_test:
      - expr: count by (loader) (ALERTS{alertname="SinkworkerLoaderUnchecked", alertstate="firing"})
        eval_time: 65m
        exp_samples: [{labels: '{loader="unknown"}', value: 1}]

  - name: everything else at once
    interval: 1m
    input_series:
      - {series: 'sinkworker_stream_shards{job="j", instance="a"}', values: 64+0x10}
      - {series: 'sinkworker_shards_owned{job="j", instance="a"}', values: 63+0x10}
      - {series: 'sinkworker_backlog_age_seconds{job="j", instance="a"}', values: 310+60x10}
      - {series: 'sinkworker_stream_usage_ratio{job="j", instance="a"}', values: 0.9+0x10}
      - {series: 'sinkworker_asset_used_bytes{job="j", instance="a", asset="RAW_EVENTS"}', values: 95+0x10}
      - {series: 'sinkworker_asset_limit_bytes{job="j", instance="a", asset="RAW_EVENTS"}', values: 100+0x10}
      - {series: 'sinkworker_storage_errors_total{job="j", instance="a"}', values: 0+1x10}
      - {series: 'sinkworker_broker_errors_total{job="j", instance="a"}', values: 0+1x10}
      - {series: 'sinkworker_partitions_total{job="j", outcome="rejected", reason="already_finalized"}', values: 0+0x5 1+0x4}
      - {series: 'sinkworker_partitions_parked{job="j", instance="a"}', values: 1+0x10}
      - {series: 'sinkworker_assertions_failed_total{job="j", instance="a"}', values: 0+0x5 1+0x4}
      - {series: 'sinkworker_partitions_unfinished_age_seconds{job="j", instance="a"}', values: 21700+60x10}
      - {series: 'sinkworker_loader_pending_age_seconds{job="j", instance="a", loader="stuck"}', values: 21700+60x10}
      - {series: 'sinkworker_loader_pending_age_seconds{job="j", instance="a", loader="busy"}', values: 600+60x10}
      - {series: 'sinkworker_loader_set_aside{job="j", instance="a", loader="stuck"}', values: 1+0x10}
      - {series: 'sinkworker_loader_set_aside{job="j", instance="a", loader="busy"}', values: 0+0x10}
      - {series: 'sinkworker_loader_missed{job="j", instance="a", loader="stuck"}', values: 3+0x10}
      - {series: 'sinkworker_loader_missed{job="j", instance="a", loader="busy"}', values: 0+0x10}
      - {series: 'sinkworker_ledger_stalled_seconds{job="j", instance="a"}', values: 310+60x10}
      - {series: 'sinkworker_ledger_damaged{job="j", instance="a"}', values: 1+0x10}
      - {series: 'sinkworker_runs_overdue{job="j", instance="a", pipeline="nightly"}', values: 1+0x10}
      - {series: 'sinkworker_pipeline_late{job="j", instance="a", pipeline="hourly"}', values: 1+0x10}
      - {series: 'sinkworker_plans_unreadable{job="j", instance="a"}', values: 1+0x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="SinkworkerShardsUnowned"}', value: 1}
          - {labels: '{alertname="SinkworkerBacklogOld"}', value: 1}
          - {labels: '{alertname="SinkworkerStreamFilling"}', value: 1}
          - {labels: '{alertname="SinkworkerAssetFilling"}', value: 1}
          - {labels: '{alertname="SinkworkerStorageFailing"}', value: 1}
          - {labels: '{alertname="SinkworkerBrokerFailing"}', value: 1}
          - {labels: '{alertname="SinkworkerRejections"}', value: 1}
          - {labels: '{alertname="SinkworkerPartitionUnfinished"}', value: 1}
          - {labels: '{alertname="SinkworkerPartitionParked"}', value: 1}
          - {labels: '{alertname="SinkworkerAssertionFailed"}', value: 1}
          - {labels: '{alertname="SinkworkerLoaderBehind"}', value: 1}
          - {labels: '{alertname="SinkworkerLoaderMissed"}', value: 1}
          - {labels: '{alertname="SinkworkerLoaderSetAside"}', value: 1}
          - {labels: '{alertname="SinkworkerRunOverdue"}', value: 1}
          - {labels: '{alertname="SinkworkerPipelineLate"}', value: 1}
          - {labels: '{alertname="SinkworkerPlanUnreadable"}', value: 1}
          - {labels: '{alertname="SinkworkerLedgerStalled"}', value: 1}
          - {labels: '{alertname="SinkworkerLedgerDamaged"}', value: 1}
