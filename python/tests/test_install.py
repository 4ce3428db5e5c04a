"""The package as users get it: in a fresh environment outside the clone, running the documented programs."""

import re
import shutil
import signal
import subprocess
import sys
import venv

import pytest
from rig import CLONE, PATIENCE, eventually


def pip(*args):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *args], check=True)


def wheel(folder):
    pip("wheel", "--no-deps", "--wheel-dir", folder, CLONE / "python")
    return next(folder.glob("*.whl"))


def git_url(folder):
    return f"git+{CLONE.as_uri()}#subdirectory=python"  # Only what is committed.


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_installed_package_runs_the_documented_programs(rig, source):
    venv.create(rig.folder / "venv", symlinks=True)
    python = rig.folder / "venv/bin/python"
    pip("--python", python, "install", source(rig.folder))
    assert list(rig.folder.glob("venv/lib/*/site-packages/sinkworker/py.typed"))
    shutil.copytree(CLONE / "docs/examples/python", rig.folder, dirs_exist_ok=True)
    rig.start_broker()
    rig.start_worker()

    def run(*args, **env):
        return subprocess.run([python, *args], env=env, cwd=rig.folder, capture_output=True, text=True, check=False)

    def await_output(name, args, text):
        with (rig.folder / name).open("w") as output:
            command = [python, "-u", *args]
            process = subprocess.Popen(command, env=rig.env("loader"), cwd=rig.folder, stdout=output, stderr=output)
        rig.callback(process.wait)
        rig.callback(process.kill)
        eventually(lambda: text in (rig.folder / name).read_text())
        return process

    extracted = run("extractor.py", **rig.env("extractor"))
    assert (extracted.returncode, extracted.stderr) == (0, "")
    # A shell has its background jobs ignore SIGINT, and these tests may be one.
    from_a_terminal = (
        "import runpy, signal as s; s.signal(s.SIGINT, s.default_int_handler); runpy.run_path('loader.py')"
    )
    loader = await_output(
        "loaded", ["-c", from_a_terminal], "loaded 165 clicks from google_ads/customer_id=1234567890/"
    )
    eventually(lambda: rig.request("$JS.API.CONSUMER.INFO.RAW_EVENTS.python-loader")["num_ack_pending"] == 0)
    loader.send_signal(signal.SIGINT)
    assert loader.wait(PATIENCE) == 0
    assert "Traceback" not in (rig.folder / "loaded").read_text()

    (readme,) = re.findall(r"```python\n(.*?)```", (CLONE / "README.md").read_text(), re.DOTALL)
    with_login = f"import os; os.environ.update({rig.env('worker')!r})\n{readme}"  # It writes and loads.
    await_output("readme", ["-c", with_login], "[{'campaign_name': 'Brand', 'clicks': 120}]")

    without_extra = (
        "import sinkworker as s; s.create_raw_sink().list_partitions(s.PartitionKey('a', '1', 'q', '2024-06-01'))"
    )
    assert "its extra s3" in run("-c", without_extra, RAW_SINK="object", RAW_SINK_BUCKET="ads").stderr
