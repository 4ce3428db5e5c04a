"""The package as users get it: in a fresh environment outside the clone, running the documented programs."""

import os
import re
import shutil
import signal
import subprocess
import sys
import venv

import nkeys
import pytest
import tomllib
from rig import CLONE, PATIENCE, Rig, eventually, free_address
from warehouses import DuckDBWarehouse

EXTRAS = list(tomllib.loads((CLONE / "python/pyproject.toml").read_text())["project"]["optional-dependencies"])
LISTING = """
from sinkworker import create_raw_sink
sink = create_raw_sink()
print([row["clicks"] for key, run_id in sink.walk() for row in sink.open_partition(key, run_id).iter_payload_rows()])
"""


def pip(*args):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *args], check=True)


def programs_of(page):
    return re.findall(r"```python\n(.*?)```", (CLONE / page).read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip("wheel", "--no-deps", "--wheel-dir", folder, CLONE / "python")
    return next(folder.glob("*.whl")).as_uri()


class Installed:
    """An environment with the package, and a store that the guide's extractor has written to from there."""

    def __init__(self, request, url, extras):
        self.fixture = request.getfixturevalue
        self.rig = self.fixture("rig")
        venv.create(self.rig.folder / "venv", symlinks=True)
        self.python = self.rig.folder / "venv/bin/python"
        pip("--python", self.python, "install", "--no-compile", f"sinkworker[{','.join(extras)}] @ {url}")
        assert list(self.rig.folder.glob("venv/lib/*/site-packages/sinkworker/py.typed"))
        shutil.copytree(CLONE / "docs/examples/python", self.rig.folder, dirs_exist_ok=True)
        self.rig.start_broker()
        self.rig.start_worker()
        self.run("extractor.py", **self.rig.env("extractor"))

    def attempt(self, *args, **env):
        options = {"cwd": self.rig.folder, "capture_output": True, "text": True, "timeout": PATIENCE}
        return subprocess.run([self.python, *args], env=env, check=False, **options)

    def run(self, *args, **env):
        done = self.attempt(*args, **env)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def await_output(self, name, args, text):
        path = self.rig.folder / name
        with path.open("w") as output:
            options = {"cwd": self.rig.folder, "stdout": output, "stderr": output}
            process = subprocess.Popen([self.python, "-u", *args], env=self.rig.env("loader"), **options)
        self.rig.callback(process.wait)
        self.rig.callback(process.kill)
        eventually(lambda: text in path.read_text() or process.poll() is not None)
        assert text in path.read_text()
        return process

    def another_rig(self):
        return self.rig.enter_context(Rig(self.rig.programs, self.fixture("tmp_path_factory").mktemp("other")))


def use_loaders(installed):
    rig = installed.rig
    # A shell has its background jobs ignore SIGINT, and these tests may be one.
    from_a_terminal = (
        "import runpy, signal as s; s.signal(s.SIGINT, s.default_int_handler); runpy.run_path('loader.py')"
    )
    loader = installed.await_output(
        "loaded", ["-c", from_a_terminal], "loaded 165 clicks from google_ads/customer_id=1234567890/"
    )
    eventually(lambda: rig.request("$JS.API.CONSUMER.INFO.RAW_EVENTS.python-loader")["num_ack_pending"] == 0)
    loader.send_signal(signal.SIGINT)
    assert loader.wait(PATIENCE) == 0
    assert "Traceback" not in (rig.folder / "loaded").read_text()

    with_login = f"import os; os.environ.update({rig.env('worker')!r})\n{''.join(programs_of('README.md'))}"
    installed.await_output("readme", ["-c", with_login], "[{'campaign_name': 'Brand', 'clicks': 120}]")


def use_s3(installed):
    rig, address = installed.another_rig(), free_address()
    (rig.folder / "minio/ads").mkdir(parents=True)
    login = {"MINIO_ROOT_USER": "reader", "MINIO_ROOT_PASSWORD": "readerSecret"}
    settings = {**login, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": str(rig.folder), "PATH": os.defpath}
    command = [shutil.which("minio"), "server", "--quiet", "--address", address, "minio"]
    rig.start(command, settings, f"http://{address}/minio/health/cluster")
    bucket = {
        "RAW_SINK": "object",
        "RAW_SINK_BUCKET": "ads",
        "RAW_SINK_ENDPOINT_URL": f"http://{address}",
        "RAW_SINK_ACCESS_KEY_ID": "reader",
        "RAW_SINK_SECRET_ACCESS_KEY": "readerSecret",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    rig.start_broker()
    rig.start_worker(rig.env("worker", **bucket))
    installed.run("extractor.py", **rig.env("extractor"))
    assert installed.run("-c", LISTING, **bucket) == "[120, 45]\n"


def use_nkeys(installed):
    rig, user = installed.another_rig(), nkeys.from_seed(nkeys.encode_seed(os.urandom(32), nkeys.PREFIX_BYTE_USER))
    (rig.folder / "seed").write_bytes(user.seed)
    shipped = (rig.folder / "users.conf").read_text()
    by_key = shipped.replace("user: extractor, password: $EXTRACTOR_PASSWORD", f"nkey: {user.public_key.decode()}")
    (rig.folder / "users.conf").write_text(by_key)
    rig.start_broker()
    rig.start_worker()
    assert "finalized" in installed.run("extractor.py", **rig.env(None, NATS_NKEY=str(rig.folder / "seed")))


def use_arrow(installed):
    program = programs_of("docs/querying.md")[0] + "print(rows.read_all()['clicks'].to_pylist())"
    assert installed.run("-c", program, **installed.rig.env(None)) == "[120, 45]\n"


def use_mirror(installed, warehouse):
    installed.run("-m", "sinkworker.mirror", warehouse.url, "--once", **installed.rig.env("loader"))
    assert [len(rows) for _, rows in warehouse.contents().values()] == [2]


USES = {
    "s3": use_s3,
    "nkeys": use_nkeys,
    "arrow": use_arrow,
    "postgres": lambda installed: use_mirror(installed, installed.fixture("postgres").new_database()),
    "duckdb": lambda installed: use_mirror(installed, DuckDBWarehouse(installed.rig.folder / "ads.duckdb")),
}


def test_the_wheel_runs_the_guides_programs_and_names_an_extra_that_it_lacks(request, wheel):
    installed = Installed(request, wheel, [])
    use_loaders(installed)
    assert "its extra s3" in installed.attempt("-c", LISTING, RAW_SINK="object", RAW_SINK_BUCKET="ads").stderr


@pytest.mark.parametrize("extra", EXTRAS)
def test_each_extra_is_enough_for_its_job(request, wheel, extra):
    USES[extra](Installed(request, wheel, [extra]))


def test_the_git_url_with_every_extra_does_it_all(request):
    installed = Installed(
        request, f"git+file://localhost{CLONE}#subdirectory=python", EXTRAS
    )  # Only what is committed.
    for extra in EXTRAS:
        USES[extra](installed)
    use_loaders(installed)
