"""One bad night with a backfill beside it, which each orchestrator's recipe must come through.

The first try at planning is killed once its plan is stored, and a customer leaves before the second. Then:

    steady    is stored at once
    failing   has an API that fails halfway, at each try until the orchestrator gives up
    rejected  is rejected at first
    unheard   has its task killed between the end and the verdict, and other figures in the next try

A row's figure is how often its key has been fetched, so the store shows which fetch it kept.
"""

import collections
import contextlib
import http.server
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import traceback
from datetime import UTC, datetime, timedelta
from pathlib import Path

from rig import CLONE, PATIENCE, eventually, rows_of, store

from sinkworker import PartitionKey, create_raw_sink, new_run_id

CUSTOMERS = ["failing", "rejected", "steady", "unheard"]
DAY = timedelta(days=1)


def key_of(customer, day):
    return PartitionKey("google_ads", customer, "campaign_daily", day)


def last_tick():
    """Return when the recipes' schedule was last due. It waits out a tick that would start a second night meanwhile."""
    while True:
        now = datetime.now(UTC)
        tick = now.replace(hour=4, minute=0, second=0, microsecond=0)
        if not now < tick < now + timedelta(minutes=4):
            return tick if tick <= now else tick - DAY
        time.sleep(1)


class Story:
    def __init__(self, rig):
        self.rig = rig
        self.tick = last_tick()
        self.backfill_tick = self.tick - 10 * DAY
        self.day = (self.tick - DAY).date().isoformat()
        self.backfill_day = (self.backfill_tick - DAY).date().isoformat()
        self.fetches = collections.Counter()
        self.plans = collections.defaultdict(list)
        self.faults = []
        self.night_is_under_way = threading.Event()

        rig.start_broker()
        self.worker = rig.start_worker()
        self.sink = rig.enter_context(create_raw_sink(rig.env("extractor")))
        # The backfill's rows must supersede these, whose run is long after the backfill's tick.
        store(self.sink, key_of("steady", self.backfill_day), [{"figure": 0}], new_run_id())

        self.recipe = rig.folder / "recipe"
        self.recipe.mkdir()
        shutil.copy(Path(__file__).with_name("scripted_ads.py"), self.recipe / "ads.py")
        self.copy("night.py")
        self.env = {
            **rig.env("extractor"),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}",
            "HOME": str(rig.folder),
            "PYTHONPATH": str(CLONE / "python/src"),
            "PYTHONDONTWRITEBYTECODE": "1",
            "DO_NOT_TRACK": "1",
            "RETRY_SECONDS": "0",
            "ADS_URL": self._serve(),
        }

    def copy(self, name):
        return shutil.copy(CLONE / "docs/examples/orchestrators" / name, self.recipe)

    def run(self, *command):
        done = subprocess.run(
            command, env=self.env, cwd=self.recipe, capture_output=True, text=True, timeout=2 * PATIENCE, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr

    def start(self, *command):
        """Start a program that ends with the test, and its children with it. A test that fails shows its output."""
        process = subprocess.Popen(command, env=self.env, cwd=self.recipe, start_new_session=True)

        @self.rig.callback
        def stop():
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(15)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def await_end(self, state):
        """Return the first true result of state, which asks the orchestrator how a run has ended."""
        deadline = time.monotonic() + 4 * PATIENCE
        while not (end := state()):
            assert not self.faults, self.faults[0]
            assert time.monotonic() < deadline, f"the run did not end, after {self.plans} and {self.fetches}"
            time.sleep(0.5)
        assert not self.faults, self.faults[0]
        return end

    # What must hold, in the order of the story.

    def check_the_night_lacks_only_the_failing_customer(self):
        assert self._fetches(self.day) == {"steady": 1, "failing": 3, "rejected": 2, "unheard": 2}
        assert self._latest(self.day) == {"steady": 1, "rejected": 2, "unheard": 1}
        orphan, run = self.plans[self.day]
        assert self.sink.missing(orphan) == self.sink.missing(run) == [key_of("failing", self.day)]
        assert [plan["run_id"] for plan in self._pipelines()["google_ads"]["unmet"]] == [orphan, run]

    def check_the_backfill_is_the_latest_and_apart_from_the_night(self):
        assert self._latest(self.backfill_day) == {"steady": 1}
        (run,) = self.plans[self.backfill_day]
        backfill = self._pipelines()["google_ads_backfill"]
        assert (backfill["verdict"], backfill["latest"]["run_id"]) == ("complete", run)
        assert "every_seconds" not in backfill["latest"]
        assert run > self.plans[self.day][-1]
        self._check_lateness()

    def check_extracting_again_completed_both_plans(self):
        assert self._fetches(self.day) == {"steady": 1, "failing": 4, "rejected": 2, "unheard": 2}
        assert self._latest(self.day) == {"steady": 1, "failing": 4, "rejected": 2, "unheard": 1}
        assert len(self.plans[self.day]) == 2
        assert self._pipelines()["google_ads"]["verdict"] == "complete"

    def check_running_all_again_fetched_the_new_list(self):
        assert self._latest(self.day) == {"steady": 2, "failing": 5, "rejected": 2, "unheard": 3, "new": 1}
        assert len(self.plans[self.day]) == 3
        assert self._pipelines()["google_ads"]["verdict"] == "complete"
        self._check_lateness()

    def _check_lateness(self):
        plan = self._pipelines()["google_ads"]["latest"]
        assert plan["run_id"] == self.plans[self.day][-1]
        late_at = datetime.fromisoformat(plan["run_id"]) + timedelta(seconds=plan["every_seconds"])
        assert timedelta(hours=25) <= late_at - self.tick < timedelta(hours=26, seconds=1)

    def _fetches(self, day):
        return {key.customer_id: count for key, count in self.fetches.items() if key.logical_date == day}

    def _latest(self, day):
        """Return the figure in each customer's latest run."""
        figures = {}
        for key, run_id in self.sink.walk(from_date=day, to_date=day, latest=True):
            _, row = rows_of(self.sink, key, run_id)
            figures[key.customer_id] = row["figure"]
        return figures

    def _pipelines(self):
        return {p["name"]: p for p in json.loads(self.rig.sinkworker("status", "--json"))["pipelines"]}

    # The answers to scripted_ads.py. None is an error of the API.

    def customers(self, day):
        if day == self.backfill_day:
            assert self.night_is_under_way.wait(4 * PATIENCE)
            return ["steady"]
        return ["failing", "new", "steady", "unheard"] if self.plans[day] else CUSTOMERS

    def planned(self, day, run_id, pid):
        self.plans[day].append(run_id)
        if day == self.day and len(self.plans[day]) == 1:
            os.kill(pid, signal.SIGKILL)
        return {}

    def figures(self, day, customer, pid):
        key = key_of(customer, day)
        self.fetches[key] += 1
        match customer, self.fetches[key]:
            case "failing", 1 | 2 | 3:
                return None
            case "rejected", 1:
                self._outbid(key)
            case "unheard", 1:
                eventually(lambda: self.fetches[key_of("failing", day)])
                eventually(lambda: self.sink.list_partitions(key_of("steady", day)))
                eventually(lambda: self.rig.sinkworker("dlq", "ls", "--reason", "stale_attempt", "--json"))
                self.worker.terminate()
                self.worker.wait()
                threading.Thread(target=self._noting_faults, args=(self._kill_after_end, key, pid)).start()
            case "unheard", 2:
                self.worker = self.rig.start_worker()
                self.night_is_under_way.set()
        return {"figure": self.fetches[key]}

    def _outbid(self, key):
        """Send a row of a higher attempt than the task's, and never its end."""
        writer = self.sink.write_partition(key, self.plans[key.logical_date][-1], attempt=int(time.time() * 1000) + 1)
        writer.write_payload_row({"figure": -1})
        writer.flush()

    def _kill_after_end(self, key, pid):
        def end_is_queued():
            subjects = self.rig.request("$JS.API.STREAM.INFO.RAW", {"subjects_filter": ">"})["state"].get(
                "subjects", {}
            )
            return any(f".{key.customer_id}." in subject and subject.endswith(".end") for subject in subjects)

        eventually(end_is_queued)
        os.kill(pid, signal.SIGKILL)

    def _noting_faults(self, call, *args, **arguments):
        """The recipe would take a fault of this script for one of the API, and go on."""
        try:
            return call(*args, **arguments)
        except Exception:
            self.faults.append(traceback.format_exc())
            raise

    def _serve(self):
        story = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                arguments = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                answer = story._noting_faults(getattr(story, self.path[1:]), **arguments)
                with contextlib.suppress(ConnectionError):  # The task may have been killed.
                    self.send_response(500 if answer is None else 200)
                    self.end_headers()
                    self.wfile.write(json.dumps(answer).encode())

        server = self.rig.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever).start()
        self.rig.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"
