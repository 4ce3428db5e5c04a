"""Databases to mirror to, stores to mirror from, and the command that does it."""

import contextlib
import hashlib
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys

from rig import CLONE, METADATA, PATIENCE, eventually, free_address

from sinkworker import PartitionKey, UnavailableError, create_raw_sink
from sinkworker._partition import key_path

PASSWORD = "s3cr3t"
RUNS = [f"2024-06-0{day}T04:05:06.000Z" for day in (2, 3, 4)]

# PostgreSQL refuses to be root. As another user it must still reach its program and its folder, which are root's.
_NOT_AS_ROOT = (
    "setpriv --reuid=nobody --securebits=+no_setuid_fixup --inh-caps=+dac_override --ambient-caps=+dac_override"
)


class PostgresServer:
    def __init__(self, folder, *settings):
        self._folder = folder
        self._settings = settings or ("fsync=off",)
        self._user = _NOT_AS_ROOT.split() if os.geteuid() == 0 else []
        self._address = free_address()
        self._numbers = itertools.count(1)

    def __enter__(self):
        (self._folder / "password").write_text(PASSWORD)
        initdb = "initdb -D data -U loader -A password --pwfile password -E UTF8 --no-locale --no-sync"
        subprocess.run([*self._user, *initdb.split()], cwd=self._folder, check=True, stdout=subprocess.DEVNULL)
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()

    def start(self):
        host, port = self._address.split(":")
        command = ["postgres", "-D", "data", "-h", host, "-p", port, "-k", "", *(f"--{s}" for s in self._settings)]
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen([*self._user, *command], cwd=self._folder, stdout=log, stderr=log)

        def is_ready():
            import psycopg

            assert self._process.poll() is None, (self._folder / "log").read_text()
            with contextlib.suppress(psycopg.OperationalError):
                return self._database("postgres").sql("SELECT 1")

        eventually(is_ready)

    def stop(self):
        self._process.send_signal(signal.SIGINT)  # It ends every session.
        self._process.wait(PATIENCE)

    def new_database(self, options=""):
        name = f"ads{next(self._numbers)}"
        self._database("postgres").sql(f"CREATE DATABASE {name} {options}")
        return self._database(name)

    def _database(self, name):
        return PostgresWarehouse(f"postgresql://loader:{PASSWORD}@{self._address}/{name}")


class Warehouse:
    def contents(self):
        """Return the run ID and the rows of each key as of one instant, having checked that the tables agree."""
        key = "source, customer_id, query_name, CAST(logical_date AS text), run_id"
        found = self.sql(f"""
            SELECT {key}, -1 AS row_index, CAST(record_count AS text) FROM sinkworker_partitions
            UNION ALL SELECT {key}, row_index, CAST(data AS text) FROM sinkworker_rows""")
        contents = {}
        for (*parts, run_id), group in itertools.groupby(sorted(found), lambda line: line[:5]):
            indexes, (count, *rows) = zip(*(line[5:] for line in group), strict=True)
            assert indexes == tuple(range(-1, len(rows))) and count == str(len(rows)), parts
            assert PartitionKey(*parts) not in contents
            contents[PartitionKey(*parts)] = (run_id, rows)
        return contents

    def holdings(self):
        """Return None if the mirror keeps the file busy."""
        with contextlib.suppress(UnavailableError):
            return self.target().holdings()


class PostgresWarehouse(Warehouse):
    def __init__(self, url):
        self.url = url

    def connect(self):
        import psycopg

        return psycopg.connect(self.url, autocommit=True, client_encoding="UTF8")

    def sql(self, statement):
        with self.connect() as db:
            result = db.execute(statement)
            return result.fetchall() if result.description else None

    def target(self):
        from sinkworker.mirror.postgres import Postgres

        return Postgres(self.url)


class DuckDBWarehouse(Warehouse):
    def __init__(self, path):
        self.path = path
        self.url = f"duckdb:{path}"

    def connect(self):
        import duckdb

        def try_to_open():
            with contextlib.suppress(duckdb.IOException):
                return duckdb.connect(self.path)

        return eventually(try_to_open)

    def sql(self, statement):
        with self.connect() as db:
            return db.execute(statement).fetchall()

    def target(self):
        from sinkworker.mirror.duckdb import DuckDB

        return DuckDB(self.path)


class LaidStore:
    """A folder with partitions as a worker leaves them, which a test changes at will and without events."""

    def __init__(self, root, store_id="first"):
        self.root = root
        self.env = {"RAW_SINK_ROOT": str(root), "NATS_EMBEDDED_ADDR": "off"}
        self.sink = create_raw_sink(self.env)
        (root / "_sinkworker").mkdir(parents=True, exist_ok=True)
        if store_id:
            (root / "_sinkworker/store.json").write_text(json.dumps({"version": 1, "id": store_id}))

    def folder(self, key, run_id):
        return self.root / key_path(key) / f"run_id={run_id}"

    def lay(self, key, run_id, rows):
        """The rows are text."""
        self.folder(key, run_id).mkdir(parents=True)
        count, sha256 = 0, hashlib.sha256()
        with (self.folder(key, run_id) / "payload.jsonl").open("wb") as payload:
            for row in rows:
                line = row.encode() + b"\n"
                payload.write(line)
                sha256.update(line)
                count += 1
        facts = {"record_count": count, "payload_sha256": sha256.hexdigest(), "sink": {"cursor": {}}}
        metadata = {**vars(key), **METADATA, "run_id": run_id, "extracted_at": run_id, **facts}
        (self.folder(key, run_id) / "metadata.json").write_text(json.dumps(metadata))

    def delete(self, key, run_id):
        flat = f"{key.source}.{key.customer_id}/{key.query_name}.{key.logical_date}"
        ending = self.root / f"_sinkworker/endings/v1/deletions/{run_id}/{flat}/{2**63 - 1:020}.deletion"
        ending.parent.mkdir(parents=True)
        ending.touch()
        self.lose(key, run_id)

    def lose(self, key, run_id):
        shutil.rmtree(self.folder(key, run_id))


def swap_in_payload(folder, old, new):
    """Damage a partition, or mend it, and leave its rows valid JSON."""
    changed = folder / "changed"
    changed.write_text((folder / "payload.jsonl").read_text().replace(old, new))
    changed.replace(folder / "payload.jsonl")


class Command(subprocess.Popen):
    """python -m sinkworker.mirror, which is killed at the end of its `with` block."""

    _numbers = itertools.count(1)

    def __init__(self, folder, env, *args):
        self._log = folder / f"mirror{next(self._numbers)}.log"
        env = {**env, "PYTHONPATH": str(CLONE / "python/src"), "AWS_EC2_METADATA_DISABLED": "true"}
        with self._log.open("w") as log:
            command = [sys.executable, "-B", "-m", "sinkworker.mirror", *args]
            super().__init__(command, env=env, cwd=folder, stdout=log, stderr=log)

    def __exit__(self, *exception):
        self.kill()
        self.wait()
        print(self.output[-4000:])  # pytest shows it if the test fails.

    @property
    def output(self):
        return self._log.read_text()

    def until(self, check):
        """Wait for a condition, which the command must outlive."""
        eventually(lambda: check() or self.poll() is not None)
        assert self.poll() is None, self.output

    def until_it_says(self, text):
        self.until(lambda: text in self.output)


def run_command(folder, env, *args):
    with Command(folder, env, *args) as command:
        return command.wait(3 * PATIENCE), command.output
