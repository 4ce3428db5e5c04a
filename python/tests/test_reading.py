"""Partitions that another tool wrote, or that were harmed."""

import gzip
import hashlib
import http.server
import json
import os
import random
import shutil
import threading
from urllib.parse import parse_qs, urlsplit

import json_values
import pytest
import zstandard
from folder_store import FolderStore
from rig import METADATA, RUN, rows_of

from sinkworker import DamagedError, PartitionKey, SettingsError, _reader, create_raw_sink
from sinkworker._store import NoStoreError

KEY = PartitionKey("google_ads", "1", "campaign_daily", "2024-06-01")
FOLDER = f"google_ads/customer_id=1/query_name=campaign_daily/logical_date=2024-06-01/run_id={RUN}"
LEAST = {**vars(KEY), **METADATA, "run_id": RUN, "extracted_at": "2024-06-02 04:05:06", "record_count": 2}
ROWS = [{"n": 0}, {"n": 1}]
PAYLOAD = b'{"n":0}\n{"n":1}\n'
BOM = b"\xef\xbb\xbf"


@pytest.fixture
def lay(tmp_path):
    def lay(files, **metadata):
        (tmp_path / FOLDER).mkdir(parents=True)
        for name, content in {"metadata.json": json.dumps({**LEAST, **metadata}).encode(), **files}.items():
            (tmp_path / FOLDER / name).write_bytes(content)
        return create_raw_sink({"RAW_SINK_ROOT": str(tmp_path), "NATS_EMBEDDED_ADDR": "off"})

    return lay


@pytest.mark.parametrize(
    "files",
    [
        {"payload.jsonl": BOM + b'{"n": 0}\r\n\r\n{"n": 1}', "metadata.json": BOM + json.dumps(LEAST).encode()},
        {"payload.jsonl.gz": gzip.compress(PAYLOAD[:5]) + gzip.compress(PAYLOAD[5:])},
        {"payload.jsonl.zst": zstandard.compress(PAYLOAD[:5]) + zstandard.compress(PAYLOAD[5:])},
    ],
)
def test_another_tools_partition_reads_without_a_broker(lay, files):
    assert rows_of(lay(files), KEY) == ROWS


def test_the_payload_that_the_metadata_names_is_the_one_read(lay):
    files = {"payload.jsonl": b"{}\n{}\n", "payload.jsonl.gz": gzip.compress(PAYLOAD)}
    assert rows_of(lay(files, sink={"payload": "payload.jsonl.gz"}), KEY) == ROWS


@pytest.mark.parametrize(
    ("files", "metadata", "message"),
    [
        ({}, {}, "payload.jsonl is missing"),
        ({"payload.jsonl": PAYLOAD[:8]}, {}, "record_count is 2, but the payload gives 1"),
        ({"payload.jsonl": PAYLOAD[:12]}, {}, "row 1 is not JSON"),
        ({"payload.jsonl": b"{}\n[]\n"}, {}, "row 1 is not a JSON object"),
        ({"payload.jsonl": PAYLOAD}, {"payload_bytes": 15}, "payload_bytes is 15"),
        ({"payload.jsonl": PAYLOAD}, {"payload_sha256": hashlib.sha256().hexdigest()}, "payload_sha256"),
        ({"payload.jsonl.gz": gzip.compress(PAYLOAD)[:-4]}, {}, "does not decompress"),
        ({"payload.jsonl.zst": PAYLOAD}, {}, "does not decompress"),
        ({"payload.jsonl.zst": zstandard.compress(PAYLOAD)[:-4]}, {}, "damaged"),
        ({"metadata.json": b""}, {}, "metadata.json"),
        ({"metadata.json": b"[]"}, {}, "not a JSON object"),
        ({"payload.jsonl": PAYLOAD}, {"customer_id": "2"}, "customer_id is '2'"),
    ],
)
def test_damage_is_named(lay, files, metadata, message):
    with pytest.raises(DamagedError, match=message):
        rows_of(lay(files, **metadata), KEY)


@pytest.mark.parametrize("size", [1, 9, 1 << 20])
def test_blocks_are_whole_rows_and_nothing_else(lay, size):
    reader = lay({"payload.jsonl": BOM + b'{"n":0}\r\n \r\n{"n":1}'}).open_partition(KEY, RUN)
    blocks = list(reader.iter_payload_blocks(size))
    assert b"".join(blocks) == PAYLOAD and all(block.endswith(b"\n") for block in blocks)


@pytest.mark.parametrize(
    ("payload", "metadata", "message"),
    [(PAYLOAD, {"payload_sha256": "0" * 64}, "payload_sha256"), (PAYLOAD[:12], {}, "row 1 is not JSON")],
)
def test_blocks_are_checked_with_or_without_a_digest(lay, payload, metadata, message):
    with pytest.raises(DamagedError, match=message):
        list(lay({"payload.jsonl": payload}, **metadata).open_partition(KEY, RUN).iter_payload_blocks())


def test_a_partition_that_is_deleted_once_it_is_open_is_missing_and_not_damaged(lay, tmp_path):
    reader = lay({"payload.jsonl": PAYLOAD}).open_partition(KEY, RUN)
    shutil.rmtree(tmp_path / FOLDER)
    with pytest.raises(FileNotFoundError):
        list(reader.iter_payload_rows())


def test_rows_have_every_digit_and_value_that_json_gives(tmp_path, monkeypatch):
    monkeypatch.setattr(_reader, "_PARSED_BYTES", 1)  # Or one row that msgspec refuses would spare it the others.
    chance = random.Random(1)
    makers = [json_values.maker(chance, oddness=0.1) for _ in range(100)]
    lines = [make() for make in makers for _ in range(30)]
    for number in (json_values.digits, json_values.double, json_values.long_integer):
        lines += [f'{{"n":{number(chance)}}}' for _ in range(10_000)]
    lines += [f'{{"n":{chance.randrange(-(10**20), 10**20)}}}' for _ in range(10_000)]
    lines += ['{"n":NaN,"m":-Infinity}', '{"n":' + "9" * 4000 + "}"]
    for length in (5000, 9600, 9700, 10_000, 99_700, 100_001):
        for digits in ("0." + "0" * length + "1", "7" * length, "7" * length + "." + "7" * (length // 2)):
            lines += [f'{{"n":{digits}e{exponent}}}' for exponent in (length, -length, 100_000, -100_000)]
    folder = FolderStore(tmp_path)
    folder.add(lines)
    assert list(map(repr, rows_of(folder.sink, KEY))) == [repr(json.loads(line)) for line in lines]


def test_strays_and_unfinished_folders_are_not_listed(lay, tmp_path):
    sink = lay({"payload.jsonl": PAYLOAD})
    runs = (tmp_path / FOLDER).parent
    for stray in (".DS_Store", "run_id=2024-06-03T00:00:00.000Z/payload.jsonl", "run_id=copy/metadata.json"):
        (runs / stray).parent.mkdir(exist_ok=True)
        (runs / stray).touch()
    assert sink.list_partitions(KEY) == [RUN]


PAGES = {
    "text": b"rule 7 forbids\n\x1b this" + b" host" * 1000,
    "html": b"<html><style>p {}</style><hr>rule 7 <b>forbids</b> \x1b this&#32;host</html>",
}


def prefix_in(path):
    return parse_qs(urlsplit(path).query).get("prefix", [""])[0]


BUSY = [503, 429, 503, 429]
CUT_SHORT = [500, 503, 403]


class FailingS3(http.server.BaseHTTPRequestHandler):
    """Cuts each download of the payload short. Real servers are in client/scenarios, and cannot be made to."""

    def do_GET(self):
        bucket, _, name = self.path[1:].replace("%3D", "=").replace("%3A", ":").partition("/")
        if "Credential=revoked/" in self.headers["Authorization"]:
            self.answer(403, b"<Error><Code>InvalidAccessKeyId</Code></Error>")
        elif bucket == "busy" and BUSY:
            self.answer(BUSY.pop(), b"<Error><Code>SlowDown</Code></Error>")
        elif bucket == "cut-short" and CUT_SHORT:
            self.answer(CUT_SHORT.pop(), b"<Error><Code>InternalError</Code></Error>", sent=5)
        elif bucket in PAGES:
            self.answer(403, PAGES[bucket])
        elif bucket == "NoSuchKey" and name == "_sinkworker/store.json":
            self.answer(200, b"{}")
        elif bucket.startswith("other-tool?"):
            folder = {"": "google_ads/", "google_ads/": "google_ads/customer_id=2/"}.get(prefix_in(self.path))
            listed = f"<CommonPrefixes><Prefix>{folder}</Prefix></CommonPrefixes>" if folder else ""
            self.answer(200, f"<ListBucketResult>{listed}<IsTruncated>false</IsTruncated></ListBucketResult>".encode())
        elif bucket == "other-tool":
            self.answer(404, b"<Error><Code>NoSuchKey</Code></Error>")
        elif bucket not in ("ads", "busy", "cut-short"):
            self.answer(403 if bucket == "AccessDenied" else 404, f"<Error><Code>{bucket}</Code></Error>".encode())
        elif name == f"{FOLDER}/metadata.json":
            self.answer(200, json.dumps(LEAST).encode())
        else:
            start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").removesuffix("-"))
            self.answer(206 if start else 200, PAYLOAD[start:], sent=5)

    def answer(self, status, body, sent=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"1"')
        self.end_headers()
        self.wfile.write(body[:sent])


@pytest.fixture(scope="module")
def bucket():
    with http.server.HTTPServer(("127.0.0.1", 0), FailingS3) as server:
        threading.Thread(target=server.serve_forever).start()
        env = {
            "RAW_SINK": "object",
            "RAW_SINK_PREFIX": "/",
            "RAW_SINK_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
            "RAW_SINK_ACCESS_KEY_ID": "id",
            "RAW_SINK_SECRET_ACCESS_KEY": "secret",
        }

        def sink_on(name, **more):
            return create_raw_sink({**env, "RAW_SINK_BUCKET": name, **more})

        sink_on.endpoint = env["RAW_SINK_ENDPOINT_URL"]
        yield sink_on
        server.shutdown()


def test_a_download_resumes_where_it_was_cut(bucket):
    assert rows_of(bucket("ads"), KEY) == ROWS


def test_a_busy_store_only_slows_a_reader_down(bucket):
    assert rows_of(bucket("busy"), KEY) == ROWS
    assert not BUSY


def test_a_refusal_that_breaks_off_is_asked_for_again(bucket):
    assert rows_of(bucket("cut-short"), KEY) == ROWS
    assert not CUT_SHORT


def test_the_endpoint_may_come_from_the_variables_of_aws(bucket, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", bucket.endpoint)
    assert rows_of(bucket("ads", RAW_SINK_ENDPOINT_URL=""), KEY) == ROWS


@pytest.mark.parametrize("page", PAGES)
def test_a_proxys_refusal_keeps_its_words(bucket, page):
    with pytest.raises(OSError, match=r"403.*rule 7 forbids \\x1b this host") as raised:
        bucket(page).open_partition(KEY, RUN)
    assert len(str(raised.value)) < 1000


@pytest.mark.parametrize("variable", ["AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"])
def test_an_agent_rewrites_the_credentials_file(bucket, monkeypatch, tmp_path, variable):
    for name in [name for name in os.environ if name.startswith("AWS_") and name != "AWS_EC2_METADATA_DISABLED"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    file = tmp_path / "keys"
    monkeypatch.setenv(variable, str(file))
    profile = "[default]\naws_access_key_id = {}\naws_secret_access_key = secret\n"
    file.write_text(profile.format("revoked"))
    sink = bucket("ads", RAW_SINK_ACCESS_KEY_ID="", RAW_SINK_SECRET_ACCESS_KEY="")
    with pytest.raises(OSError, match="InvalidAccessKeyId"):
        rows_of(sink, KEY)

    for content in (profile.format("new"), "", "[defa", "[default]\naws_access_key_id = next\n"):
        file.write_text(content)
        assert rows_of(sink, KEY) == ROWS


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("NoSuchKey", FileNotFoundError),
        ("AccessDenied", PermissionError),
        ("NoSuchBucket", NoStoreError),
        ("InvalidAccessKeyId", NoStoreError),
        ("SignatureDoesNotMatch", NoStoreError),
        ("ExpiredToken", NoStoreError),
        ("InvalidBucketName", OSError),
    ],
)
def test_only_a_missing_object_passes_for_a_missing_partition(bucket, code, kind):
    with pytest.raises(OSError) as raised:
        bucket(code).open_partition(KEY, RUN)
    assert raised.type is kind


def assert_no_store(sink):
    for ask in (lambda: sink.list_partitions(KEY), lambda: sink.open_partition(KEY, RUN)):
        with pytest.raises(OSError, match="there is no store in") as raised:
            ask()
        assert raised.type is NoStoreError


def assert_lacks_the_partition(sink):
    assert sink.list_partitions(KEY) == []
    with pytest.raises(FileNotFoundError):
        sink.open_partition(KEY, RUN)


@pytest.mark.parametrize("sign", ["_sinkworker/store.json", "google_ads/customer_id=2/file"])
def test_a_missing_root_or_a_bare_mount_point_is_not_an_empty_store(tmp_path, sign):
    root = tmp_path / "raw"
    sink = create_raw_sink({"RAW_SINK_ROOT": str(root), "NATS_EMBEDDED_ADDR": "off"})
    assert_no_store(sink)
    (root / "lost+found").mkdir(parents=True)
    assert_no_store(sink)

    (root / sign).parent.mkdir(parents=True)
    (root / sign).touch()
    assert_lacks_the_partition(sink)


def test_a_wrong_prefix_is_not_an_empty_store(bucket):
    assert_no_store(bucket("other-tool", RAW_SINK_PREFIX="typo"))
    assert_lacks_the_partition(bucket("other-tool"))


@pytest.mark.parametrize("name", ["RAW_SINK_BUCKET", "RAW_SINK_ENDPOINT_URL", "RAW_SINK_SECRET_ACCESS_KEY"])
def test_a_buckets_variable_without_raw_sink_is_refused(lay, tmp_path, name):
    env = {name: "ads", "RAW_SINK_ROOT": str(tmp_path), "NATS_EMBEDDED_ADDR": "off"}
    with pytest.raises(SettingsError, match=f"{name} is set and RAW_SINK is not"):
        create_raw_sink(env)
    lay({"payload.jsonl": PAYLOAD})
    assert create_raw_sink({**env, "RAW_SINK": "filesystem"}).list_partitions(KEY) == [RUN]


@pytest.mark.parametrize(("root", "cause"), [("s3://ads/raw", "is a URL"), ("~/raw", "only a shell expands")])
def test_a_root_that_is_no_path_is_refused(root, cause):
    with pytest.raises(SettingsError, match=cause):
        create_raw_sink({"RAW_SINK_ROOT": root, "NATS_EMBEDDED_ADDR": "off"})
