"""The Airflow recipe, under a real scheduler and API server."""

import contextlib
import json
import secrets
import urllib.request

from rig import eventually, free_address
from story import Story


class Airflow:
    def __init__(self, story):
        self.story = story
        address = free_address()
        self.url = f"http://{address}"
        story.copy("airflow_dag.py")
        story.env |= {
            "AIRFLOW_HOME": str(story.rig.folder / "airflow"),
            "AIRFLOW__CORE__DAGS_FOLDER": str(story.recipe),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
            "AIRFLOW__CORE__PARALLELISM": "2",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "true",
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_hex(),
        }
        story.run("airflow", "db", "migrate")
        host, port = address.split(":")
        story.start("airflow", "api-server", "--host", host, "--port", port)
        story.start("airflow", "scheduler", "--skip-serve-logs")
        story.run("airflow", "dags", "reserialize")
        self.token = eventually(self._log_in)

    def call(self, method, path, **body):
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        data = json.dumps(body).encode() if body else None
        request = urllib.request.Request(f"{self.url}/api/v2/{path}", data, headers, method=method)
        with urllib.request.urlopen(request) as response:
            return json.load(response)

    def ended(self, run_type):
        """Return the one DAG run of that type, once it has ended."""

        def look():
            runs = self.call("GET", f"dags/google_ads/dagRuns?run_type={run_type}")["dag_runs"]
            assert len(runs) <= 1
            return runs and runs[0]["state"] in ("success", "failed") and runs[0]

        return self.story.await_end(look)

    def clear(self, run, task):
        """Clear a task, and those after it."""
        which = {"dag_run_id": run["dag_run_id"], "task_ids": [task], "include_downstream": True, "only_failed": False}
        self.call("POST", "dags/google_ads/clearTaskInstances", dry_run=False, **which)

    def _log_in(self):
        with contextlib.suppress(OSError), urllib.request.urlopen(f"{self.url}/auth/token") as response:
            return json.load(response)["access_token"]


def test_airflow_comes_through_a_bad_night_with_a_backfill_beside_it(rig):
    story = Story(rig)
    airflow = Airflow(story)
    airflow.call("PATCH", "dags/google_ads", is_paused=False)
    tick = story.backfill_tick.isoformat()
    airflow.call("POST", "backfills", dag_id="google_ads", from_date=tick, to_date=tick)

    night = airflow.ended("scheduled")
    assert night["state"] == "failed"
    story.check_the_night_lacks_only_the_failing_customer()
    assert airflow.ended("backfill")["state"] == "success"
    story.check_the_backfill_is_the_latest_and_apart_from_the_night()

    airflow.clear(night, "extract")
    assert airflow.ended("scheduled")["state"] == "success"
    story.check_extracting_again_completed_both_plans()

    airflow.clear(night, "list_keys")
    assert airflow.ended("scheduled")["state"] == "success"
    story.check_running_all_again_fetched_the_new_list()
