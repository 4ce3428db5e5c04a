# Alerts for a fleet of workers. Give each fleet a scrape job of its own.
# The runbook paths are relative to this repository.

groups:
  - name: sinkworker
    rules:
      # With several fleets, copy this rule for each and name its job in the selector.
      - alert: SinkworkerAbsent
        expr: absent(sinkworker_shards_owned)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is being scraped, so partitions may not be finalized.
          runbook_url: docs/6-be-on-call.md#sinkworkerabsent

      - alert: SinkworkerShardsUnowned
        expr: max by (job) (sinkworker_stream_shards) - sum by (job) (sinkworker_shards_owned) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} shards have no owner, so their partitions wait and the stream is not trimmed."
          runbook_url: docs/6-be-on-call.md#sinkworkershardsunowned

      - alert: SinkworkerBacklogOld
        expr: max by (job) (sinkworker_backlog_age_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The oldest unhandled message has waited {{ $value | humanizeDuration }}."
          runbook_url: docs/6-be-on-call.md#sinkworkerbacklogold

      - alert: SinkworkerStreamFilling
        expr: max by (job) (sinkworker_stream_usage_ratio) > 0.8
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The stream RAW is {{ $value | humanizePercentage }} full. A full one refuses extractors."
          runbook_url: docs/6-be-on-call.md#sinkworkerstreamfilling

      - alert: SinkworkerAssetFilling
        expr: >-
          max by (job, asset) (sinkworker_asset_used_bytes{asset!="RAW"} / (sinkworker_asset_limit_bytes > 0)) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.asset }} is {{ $value | humanizePercentage }} full."
          runbook_url: docs/6-be-on-call.md#sinkworkerassetfilling

      - alert: SinkworkerStorageFailing
        expr: sum by (job, instance) (rate(sinkworker_storage_errors_total[3m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Calls to storage keep failing on {{ $labels.instance }}."
          runbook_url: docs/6-be-on-call.md#sinkworkerstoragefailing

      - alert: SinkworkerBrokerFailing
        expr: sum by (job, instance) (rate(sinkworker_broker_errors_total[3m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Calls to the broker keep failing on {{ $labels.instance }}."
          runbook_url: docs/6-be-on-call.md#sinkworkerbrokerfailing

      # An abort is asked for.
      - alert: SinkworkerRejections
        expr: >-
          sum by (job, reason)
          (increase(sinkworker_partitions_total{outcome="rejected", reason!="aborted"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Messages were rejected as {{ $labels.reason }}. They are in the dead letters."
          runbook_url: docs/6-be-on-call.md#sinkworkerrejections

      - alert: SinkworkerPartitionUnfinished
        expr: max by (job) (sinkworker_partitions_unfinished_age_seconds) > 6 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A partition has been unfinished for {{ $value | humanizeDuration }}. Its extractor may have died."
          runbook_url: docs/6-be-on-call.md#sinkworkerpartitionunfinished

      - alert: SinkworkerPartitionParked
        expr: sum by (job) (sinkworker_partitions_parked) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions are parked. sinkworker ls --incomplete says why."
          runbook_url: docs/6-be-on-call.md#sinkworkerpartitionparked

      - alert: SinkworkerAssertionFailed
        expr: sum by (job, instance) (increase(sinkworker_assertions_failed_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} met a bug in sinkworker, and read a shard again."
          runbook_url: docs/6-be-on-call.md#sinkworkerassertionfailed

      # Events expire after 14 days.
      - alert: SinkworkerLoaderBehind
        expr: max by (job, loader) (sinkworker_loader_pending_age_seconds) > 6 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The loader {{ $labels.loader }} has had an event pending for {{ $value | humanizeDuration }}."
          runbook_url: docs/6-be-on-call.md#sinkworkerloaderbehind

      - alert: SinkworkerLoaderMissed
        expr: max by (job, loader) (sinkworker_loader_missed) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The loader {{ $labels.loader }} is owed {{ $value }} events that the broker no longer has."
          runbook_url: docs/6-be-on-call.md#sinkworkerloadermissed

      - alert: SinkworkerLoaderUnchecked
        expr: min by (job, loader) (sinkworker_loader_unchecked) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "No worker can say whether the loader {{ $labels.loader }} has missed events."
          runbook_url: docs/6-be-on-call.md#sinkworkerloaderunchecked

      - alert: SinkworkerLoaderSetAside
        expr: max by (job, loader) (sinkworker_loader_set_aside) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The loader {{ $labels.loader }} has given up on {{ $value }} events."
          runbook_url: docs/6-be-on-call.md#sinkworkerloadersetaside

      - alert: SinkworkerRunOverdue
        expr: max by (job, pipeline) (sinkworker_runs_overdue) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The pipeline {{ $labels.pipeline }} has {{ $value }} overdue runs. sinkworker status names them."
          runbook_url: docs/6-be-on-call.md#sinkworkerrunoverdue

      - alert: SinkworkerPipelineLate
        expr: max by (job, pipeline) (sinkworker_pipeline_late) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The pipeline {{ $labels.pipeline }} has not planned its next run."
          runbook_url: docs/6-be-on-call.md#sinkworkerpipelinelate

      - alert: SinkworkerPlanUnreadable
        expr: max by (job) (sinkworker_plans_unreadable) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} plans cannot be read, so their runs cannot be judged."
          runbook_url: docs/6-be-on-call.md#sinkworkerplanunreadable

      - alert: SinkworkerLedgerStalled
        expr: max by (job, instance) (sinkworker_ledger_stalled_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has failed to add to the ledger for {{ $value | humanizeDuration }}."
          runbook_url: docs/6-be-on-call.md#sinkworkerledgerstalled

      - alert: SinkworkerLedgerDamaged
        expr: max by (job, instance) (sinkworker_ledger_damaged) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has found a damaged file of the ledger."
          runbook_url: docs/6-be-on-call.md#sinkworkerledgerdamaged
