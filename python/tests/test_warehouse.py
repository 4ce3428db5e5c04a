"""The ways from an extractor to a table that the README and the guide show, as they are written there."""

import contextlib
import dataclasses
import os
import re
import sqlite3
import subprocess
import sys

from rig import CLONE, PATIENCE, eventually, store
from warehouses import RUNS, Command, swap_in_payload

from sinkworker import create_raw_sink

GUIDE = "docs/3-load-a-warehouse.md"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (CLONE / page).read_text(), re.DOTALL)


def rows(*clicks):
    return [{"campaign_name": "Brand", "clicks": n} for n in clicks]


def test_the_readme_leads_from_an_extractor_to_a_table(rig):
    rig.start_broker()
    rig.start_worker()
    (to_a_table,) = (block for block in blocks("README.md", "sh") if "sinkworker.mirror" in block)
    (rig.folder / "extractor.py").write_text(blocks("README.md", "python")[0])
    env = rig.env("extractor", PYTHONPATH=str(CLONE / "python/src"), PYTHONDONTWRITEBYTECODE="1")
    env["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.defpath
    command = ["bash", "-ec", f"python extractor.py\n{to_a_table}"]
    output = subprocess.check_output(command, env=env, cwd=rig.folder, encoding="utf-8", timeout=PATIENCE)
    assert re.search("1234567890.*2024-06-01.*120", output)


def test_the_guides_command_fills_its_view(shipped, extractor, key, postgres, tmp_path):
    store(extractor, key, rows(120))
    pg = postgres.new_database()
    assert blocks(GUIDE, "sh")[0].startswith("python -m sinkworker.mirror postgresql://")
    with Command(tmp_path, shipped.env("loader"), pg.url, "--customer-id", key.customer_id) as command:
        command.until_it_says("up to date")
    pg.sql(*blocks(GUIDE, "sql"))
    assert pg.sql("SELECT customer_id, campaign_name, clicks FROM campaign_daily") == [(key.customer_id, "Brand", 120)]


def test_the_guides_target_follows_reruns_damage_and_deletions(shipped, extractor, key, tmp_path):
    def clicks():
        with contextlib.closing(sqlite3.connect(tmp_path / "warehouse.db")) as db:
            query = "SELECT clicks FROM campaign_daily WHERE customer_id = ? ORDER BY clicks"
            with contextlib.suppress(sqlite3.OperationalError):  # There is no table yet.
                return [n for (n,) in db.execute(query, [key.customer_id])]

    def await_clicks(*wanted):
        eventually(lambda: program.poll() is not None or clicks() == list(wanted))
        assert program.poll() is None

    store(extractor, key, rows(1), RUNS[0])
    damaged = store(extractor, dataclasses.replace(key, logical_date="2024-06-02"), rows(8), RUNS[0])
    swap_in_payload(shipped.root / damaged.path, "8", "9")
    env = shipped.env("loader", PYTHONPATH=str(CLONE / "python/src"))
    with subprocess.Popen([sys.executable, "-Bc", blocks(GUIDE, "python")[0]], env=env, cwd=tmp_path) as program:
        try:
            await_clicks(1)
            store(extractor, key, rows(2, 3), RUNS[1])
            await_clicks(2, 3)
            swap_in_payload(shipped.root / damaged.path, "9", "8")
            await_clicks(2, 3, 8)
            shipped.sinkworker("delete", "--customer-id", key.customer_id, "--reason", "erasure", "--yes")
            await_clicks()
        finally:
            program.kill()


def test_the_guides_loader_hears_each_run_and_deletion_and_returns(rig, key):
    def run():
        env = rig.env("loader", PYTHONPATH=str(CLONE / "python/src"))
        command = [sys.executable, "-Bc", blocks(GUIDE, "python")[1]]
        return sorted(subprocess.check_output(command, env=env, encoding="utf-8", timeout=PATIENCE).splitlines())

    rig.start_broker()
    rig.start_worker()
    with create_raw_sink(rig.env("extractor")) as extractor:
        store(extractor, key, rows(1), RUNS[0])
        store(extractor, key, rows(2, 3), RUNS[1])
    assert run() == [f"load {key.customer_id} {RUNS[0]} 1", f"load {key.customer_id} {RUNS[1]} 5"]
    rig.sinkworker("delete", "--run-id", RUNS[1], "--reason", "a bad fetch", "--yes")
    assert run() == [f"forget {key.customer_id} {RUNS[1]}"]
