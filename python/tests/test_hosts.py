"""The synchronous API inside programs with threads, patches and signals of their own. They are in hosts/."""

import contextlib
import dataclasses
import os
import signal
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from rig import CLONE, PATIENCE, RUN, Rig, eventually, free_address, store

from sinkworker import create_raw_sink

PATH = os.pathsep.join(str(CLONE / "python" / folder) for folder in ("src", "tests/hosts"))


class Host:
    """A Python process that runs a module, and reaches the broker by name."""

    def __init__(self, rig, env, module, *args):
        self._log = rig.folder / f"{module}.log"
        env = {**env, "NATS_URL": env["NATS_URL"].replace("127.0.0.1", "localhost"), "PYTHONPATH": PATH}
        with self._log.open("w") as log:
            command = [sys.executable, "-B", "-m", module, *args]
            options = {"cwd": rig.folder, "stdout": log, "stderr": log, "start_new_session": True}
            self.process = subprocess.Popen(command, env={**env, "HOME": str(rig.folder)}, **options)
        rig.callback(self._end)

    def output(self):
        return self._log.read_text()

    def await_output(self, text):
        eventually(lambda: self.process.poll() is not None or text in self.output())
        assert text in self.output()

    def finish(self):
        assert self.process.wait(PATIENCE) == 0, self.output()
        return self.output()

    def _end(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        print(self.output())  # Shown if the test has failed.


@pytest.fixture(scope="module")
def secured(programs, tmp_path_factory):
    """A broker with TLS, whose authority a plain `openssl req -x509` has made, and an extractor's variables."""
    with Rig(programs, tmp_path_factory.mktemp("secured")) as rig:
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
        names = "-addext subjectAltName=DNS:localhost,IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        for options in (
            "-subj /CN=authority -keyout ca.key -out ca.pem",
            f"-subj /CN=server -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key {names}",
        ):
            subprocess.run(f"{request} {options}".split(), cwd=rig.folder, check=True, capture_output=True)
        rig.start_broker("include single.conf\ntls {cert_file: cert.pem, key_file: key.pem, timeout: 30}")
        trust = {"NATS_CA": str(rig.folder / "ca.pem")}
        rig.start_worker(rig.env("worker", **trust))
        yield rig.env("extractor", **trust)


@pytest.mark.parametrize("options", [[], ["--config", "python:ads"]], ids=["imported_late", "imported_early"])
def test_django_under_gunicorn_with_gevent(secured, rig, key, options):
    address = free_address()
    arguments = ["--worker-class", "gevent", "--bind", address, *options, "web:application"]
    gunicorn = Host(rig, {**secured, "CUSTOMER": key.customer_id}, "gunicorn", *arguments)
    gunicorn.await_output("Listening at")

    def get(path):
        with urllib.request.urlopen(f"http://{address}/{path}", timeout=PATIENCE) as response:
            return int(response.read())

    with ThreadPoolExecutor(8) as threads:
        waits = threads.map(get, [f"wait/query_{n}" for n in range(4)])
        eventually(lambda: get("waiting") == 4)  # The one process serves this while those wait.
        writes = threads.map(get, [f"write/query_{n}" for n in range(4)])
        assert [*writes, *waits] == [3000] * 8
    gunicorn.process.terminate()
    assert "Traceback" not in gunicorn.finish()


@pytest.mark.parametrize("pool", ["prefork", "gevent"])
def test_a_celery_worker_writes_and_its_errors_reach_the_caller(secured, rig, key, pool):
    for folder in ("queue", "results"):
        (rig.folder / folder).mkdir()
    env = {**secured, "CUSTOMER": key.customer_id}
    alone = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    Host(rig, env, "celery", "--app", "tasks", "worker", "--pool", pool, "--concurrency", "2", *alone)
    rejected, incomplete = Host(rig, env, "tasks").finish().splitlines()[-2:]
    assert "was rejected (already_finalized): " in rejected
    assert incomplete.startswith(f"run {RUN} lacks google_ads/customer_id={key.customer_id}/query_name=never/")


def test_a_thread_that_outlasts_the_main_one_writes_waits_loads_and_reconnects(rig, key):
    broker = rig.start_broker()
    rig.start_worker()
    late = Host(rig, rig.env("worker"), "late_thread")
    late.await_output("loaded 1")
    broker.kill()
    broker.wait()
    rig.start_broker()
    store(create_raw_sink(rig.env("extractor")), dataclasses.replace(key, customer_id="2"), [])
    assert "Traceback" not in late.finish()


@pytest.mark.parametrize("patches", [[], ["gevent"]])
def test_a_signal_handler_aborts_wherever_the_writer_is(rig, patches):
    rig.start_broker()
    rig.sinkworker("init")

    def queued(kind):
        state = rig.request("$JS.API.STREAM.INFO.RAW", {"subjects_filter": ">"})["state"]
        return sum(count for subject, count in state["subjects"].items() if subject.endswith(kind))

    host = Host(rig, rig.env("extractor"), "signalled", *patches)
    host.await_output("waiting")
    eventually(lambda: queued(".end"))
    host.process.terminate()
    assert "Traceback" not in host.finish()
    assert queued(".abort") == 51
