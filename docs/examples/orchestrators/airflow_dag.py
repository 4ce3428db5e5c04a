"""A DAG for Airflow 3. Put it in the DAGs folder, with night.py and ads.py."""

from datetime import datetime, timedelta, timezone

import night
from airflow.sdk import DAG, get_current_context, task


@task
def list_keys() -> list[list[str]]:
    run = get_current_context()["dag_run"]
    day_before = (run.logical_date or run.run_after) - timedelta(days=1)
    return night.list_keys(day_before.date().isoformat())


@task
def plan(keys: list[list[str]]) -> str:
    run = get_current_context()["dag_run"]
    return night.plan(keys, run.run_after if run.run_type == "scheduled" else None)


@task
def extract(run_id_of_plan: str) -> None:  # Airflow keeps the name run_id for its own.
    night.extract(run_id_of_plan)


with DAG(
    night.PIPELINE,
    schedule="0 4 * * *",
    start_date=datetime(2024, 1, 1, tzinfo=timezone.utc),
    catchup=False,
    default_args={
        "retries": night.RETRIES,
        "retry_delay": timedelta(seconds=night.RETRY_SECONDS),
    },
):
    extract(plan(list_keys()))
