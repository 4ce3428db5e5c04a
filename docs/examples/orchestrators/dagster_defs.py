"""A job and its schedule for Dagster. Keep it beside night.py and ads.py."""

import dagster as dg
import night

HOUR_OF_DAY = 4


@dg.op
def list_keys(context: dg.OpExecutionContext) -> list[list[str]]:
    return night.list_keys(context.partition_key)


@dg.op
def plan(context: dg.OpExecutionContext, keys: list[list[str]]) -> str:
    tick = context.partition_time_window.end + HOUR_OF_DAY * night.HOUR
    return night.plan(keys, tick if context.has_tag("dagster/schedule_name") else None)


@dg.op
def extract(run_id: str) -> None:
    night.extract(run_id)


@dg.job(
    name=night.PIPELINE,
    partitions_def=dg.DailyPartitionsDefinition(start_date="2024-01-01"),
    op_retry_policy=dg.RetryPolicy(night.RETRIES, delay=night.RETRY_SECONDS),
)
def job() -> None:
    extract(plan(list_keys()))


defs = dg.Definitions(
    jobs=[job],
    schedules=[dg.build_schedule_from_partitioned_job(job, hour_of_day=HOUR_OF_DAY)],
)
