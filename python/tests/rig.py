"""Starts brokers and workers, and has what most tests need."""

import asyncio
import contextlib
import json
import os
import shutil
import socket
import subprocess
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import nats

CLONE = Path(__file__).parents[2]
RUN = "2024-06-02T04:05:06.789Z"
METADATA = {"schema_version": "v1", "api_version": "v16", "query_hash": "9f2c"}
PATIENCE = 60


def store(sink, key, rows, run_id=RUN, **options):
    with sink.write_partition(key, run_id, **options) as writer:
        for row in rows:
            writer.write_payload_row(row)
        return writer.finalize(METADATA)


def rows_of(sink, key, run_id=RUN):
    return list(sink.open_partition(key, run_id).iter_payload_rows())


def eventually(check):
    """Return the first true result of check."""
    deadline = time.monotonic() + PATIENCE
    while not (result := check()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


@dataclass
class Programs:
    worker: Path
    broker: Path

    @classmethod
    def build(cls, folder):
        packages = ["./cmd/sinkworker", "github.com/nats-io/nats-server/v2"]
        subprocess.run(["go", "build", "-ldflags=-s -w", "-o", folder, *packages], cwd=CLONE, check=True)
        return cls(folder / "sinkworker", folder / "nats-server")


class Rig(contextlib.ExitStack):
    def __init__(self, programs, folder):
        super().__init__()
        self.programs = programs
        self.folder = folder
        self.root = folder / "raw"
        self.address = free_address()
        self.monitor = free_address()
        shutil.copytree(CLONE / "deploy/nats", folder, dirs_exist_ok=True)

    def env(self, user, **more):
        login = {"NATS_USER": user, "NATS_PASSWORD": f"{user}Secret"} if user else {}
        return {"NATS_URL": f"nats://{self.address}", "RAW_SINK_ROOT": str(self.root), **login, **more}

    def start_broker(self, config="include single.conf"):
        users = ("extractor", "loader", "worker", "operator", "admin")
        env = {
            "BROKER_LISTEN": self.address,
            "BROKER_MONITOR": self.monitor,
            "BROKER_STORE_DIR": json.dumps(str(self.folder)),
            "BROKER_MAX_STORE": "1TB",
            **{f"{user.upper()}_PASSWORD": f"{user}Secret" for user in users},
        }
        (self.folder / "nats.conf").write_text(config)
        return self.start([self.programs.broker, "-c", "nats.conf"], env, f"http://{self.monitor}/healthz")

    def start_worker(self, env=None):
        address = free_address()
        light = {"SINK_HTTP_ADDR": address, "SINK_SHARDS": "2", "NATS_MAX_BYTES": "256MiB"}
        env = {**light, **(env or self.env("worker"))}
        return self.start([self.programs.worker, "run"], env, f"http://{address}/readyz")

    def sinkworker(self, *args):
        command = [self.programs.worker, *args]
        return subprocess.check_output(command, env=self.env("worker"), cwd=self.folder, text=True, timeout=PATIENCE)

    def request(self, subject, body=None):
        """Return JetStream's answer to the admin."""

        async def ask():
            async with await nats.connect(self.address, user="admin", password="adminSecret") as nc:
                reply = await nc.request(
                    subject, body if isinstance(body, bytes) else json.dumps(body).encode() if body else b"", PATIENCE
                )
                return json.loads(reply.data)

        return asyncio.run(ask())

    def connections(self):
        """Return the broker's IDs for the connections of Python clients."""
        with urllib.request.urlopen(f"http://{self.monitor}/connz") as response:
            return {c["cid"] for c in json.load(response)["connections"] if "sinkworker python" in c.get("name", "")}

    def start(self, command, env, ready_url):
        log = self.folder / f"{os.path.basename(command[0])}.log"
        with log.open("a") as output:
            process = subprocess.Popen(command, env=env, cwd=self.folder, stdout=output, stderr=output)
        self.callback(process.wait)
        self.callback(process.kill)

        def is_ready():
            assert process.poll() is None, log.read_text()
            with contextlib.suppress(OSError), urllib.request.urlopen(ready_url, timeout=5):
                return True

        eventually(is_ready)
        return process
