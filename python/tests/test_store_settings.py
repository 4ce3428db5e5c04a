"""The Go client and this one, given the same surroundings, make the same requests of a bucket, or both refuse."""

import collections
import contextlib
import http.server
import json
import os
import re
import ssl
import subprocess
import sys
import threading
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

import pytest
from folder_store import FolderStore
from rig import CLONE, PATIENCE

ROW = '{"n":1}'
READ = """
import sys, sinkworker
sink = sinkworker.create_raw_sink()
for key, run_id in sink.walk():
    sys.stdout.buffer.writelines(sink.open_partition(key, run_id).iter_payload_blocks())
"""
GARBLED = b"\x17\x03\x03\x00\x20" + bytes(32)
"""A record of TLS that does not decrypt."""
ROLE = """<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
<AccessKeyId>role</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken>
<Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleWithWebIdentityResult>
</AssumeRoleWithWebIdentityResponse>"""
CONFIG = """
[profile night]
region = eu-north-1
aws_access_key_id = night
aws_secret_access_key = s
[profile other]
aws_access_key_id = other
aws_secret_access_key = s
[profile program]
credential_process = /bin/cat {folder}/keys.json
[profile private]
endpoint_url = {https}
ca_bundle = {folder}/root.pem
"""

Seen = collections.namedtuple("Seen", "base key region token", defaults=["/ads/raw/", "id", "us-east-1", None])
"""Where a client looked for the store, which is a whole URL if it asked a proxy, and how it signed."""


class Bucket(http.server.BaseHTTPRequestHandler):
    """Has one store under every name and prefix, in pages of one file. It is a proxy and a token service too."""

    def do_GET(self):
        url = urlsplit(self.path)
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        path = unquote(self.path.partition("?")[0])
        if "list-type" in query:
            path = f"{path.rstrip('/')}/{query.get('prefix', '')}"
        base, name = re.fullmatch("(.*?)((?:google_ads|_sinkworker)/.*)?", path).groups("")
        key, region = re.search(r"Credential=(.*?)/\d+/(.*?)/", self.headers["Authorization"]).groups()
        self.server.seen.add(Seen(base, key, region, self.headers["X-Amz-Security-Token"]))
        if url.netloc not in ("", self.headers["Host"]):
            self.answer(400, "<Error><Code>InvalidRequest</Code></Error>")
        elif self.server.failures == [GARBLED] and name in self.server.files:
            self.server.failures.pop()
            self.answer(200, self.server.files[name], sent=0)
            os.write(self.connection.fileno(), GARBLED)
        elif self.server.failures and self.server.failures != [GARBLED]:
            self.answer(self.server.failures.pop(), "<Error><Code>InternalError</Code></Error>")
        elif "list-type" in query:
            self.answer(200, f"<ListBucketResult>{self.listing(name, query)}</ListBucketResult>")
        elif name in self.server.files:
            self.answer(206 if self.headers["Range"] == "bytes=0-" else 200, self.server.files[name])
        else:
            self.answer(404, "<Error><Code>NoSuchKey</Code></Error>")

    def listing(self, folder, query):
        prefix = escape(query.get("prefix", ""))
        names = sorted(name.removeprefix(folder) for name in self.server.files if name.startswith(folder))
        if "delimiter" in query:
            folders = sorted({name.partition("/")[0] for name in names})
            found = "".join(f"<CommonPrefixes><Prefix>{prefix}{name}/</Prefix></CommonPrefixes>" for name in folders)
            return f"{found}<IsTruncated>false</IsTruncated>"
        page = int(query.get("continuation-token", 0))
        overlapping = names[max(page - 1, 0) : page + 1]
        found = "".join(f"<Contents><Key>{prefix}{name}</Key></Contents>" for name in overlapping)
        token = "" if "breaks-off" in prefix else f"<NextContinuationToken>{page + 1}</NextContinuationToken>"
        return f"{found}<IsTruncated>{json.dumps(page + 1 < len(names))}</IsTruncated>{token}"

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(200, ROLE)

    def answer(self, status, text, sent=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text.encode())))
        self.send_header("ETag", '"1"')
        if status == 206:
            self.send_header("Content-Range", f"bytes 0-{len(text.encode()) - 1}/{len(text.encode())}")
        self.end_headers()
        self.wfile.write(text.encode()[:sent])

    def log_message(self, *_):
        pass


def make_certificates(folder):
    """Make a root as plain `openssl req` does, an authority below it, and a server's certificate below that."""
    for name, issuer, extension in [
        ("root", None, "basicConstraints=CA:TRUE"),
        ("stranger", None, "basicConstraints=CA:TRUE"),
        ("middle", "root", "basicConstraints=CA:TRUE"),
        ("server", "middle", "subjectAltName=IP:127.0.0.1"),
    ]:
        signed = f"-CA {issuer}.pem -CAkey {issuer}.key" if issuer else ""
        command = f"""openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}
            -keyout {name}.key -out {name}.pem -addext {extension} {signed}"""
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    (folder / "chain.pem").write_text((folder / "server.pem").read_text() + (folder / "middle.pem").read_text())
    (folder / "trusted").mkdir()
    (folder / "trusted/company.crt").write_text((folder / "root.pem").read_text())
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "chain.pem", folder / "server.key")
    return context


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("settings")
    subprocess.run(["go", "build", "-o", folder, "python/tests/testdata/read.go"], cwd=CLONE, check=True)
    partition = FolderStore(folder / "data/raw").add([ROW])
    files = {str(file.relative_to(folder / "data/raw")): file.read_text() for file in partition.iterdir()}
    places, seen, failures = {"folder": folder}, set(), []
    with contextlib.ExitStack() as stack:
        for scheme in ("http", "https"):
            server = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Bucket))
            server.files, server.seen, server.failures = files, seen, failures
            if scheme == "https":
                server.socket = make_certificates(folder).wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever).start()
            stack.callback(server.shutdown)
            places |= {scheme: f"{scheme}://127.0.0.1:{server.server_port}", f"{scheme}_port": server.server_port}
        (folder / ".aws").mkdir()
        (folder / ".aws/config").write_text(CONFIG.format(**places))
        (folder / "keys.json").write_text('{"Version": 1, "AccessKeyId": "program", "SecretAccessKey": "s"}')
        (folder / "token").write_text("token")
        yield places, seen, failures


@pytest.fixture(params=["go", "python"])
def read(request, world):
    """Runs a client with variables, and returns how it ended and what the bucket saw."""
    places, seen, failures = world
    command = [places["folder"] / "read"] if request.param == "go" else [sys.executable, "-B", "-c", READ]

    def read(variables, failing=()):
        usual = "RAW_SINK=object RAW_SINK_BUCKET=ads RAW_SINK_ENDPOINT_URL={http} AWS_ACCESS_KEY_ID=id"
        usual += " AWS_SECRET_ACCESS_KEY=s HOME={folder} AWS_EC2_METADATA_DISABLED=true"
        usual += " HTTP_PROXY={http} HTTPS_PROXY={http}"  # So no request leaves this machine.
        env = dict(pair.format(**places).split("=") for pair in f"{usual} {variables}".split())
        env |= {"PYTHONPATH": str(CLONE / "python/src"), "PATH": "/usr/bin:/bin"}
        seen.clear()
        failures[:] = failing
        ended = subprocess.run(
            command, env=env, cwd=places["folder"], capture_output=True, text=True, timeout=PATIENCE, check=False
        )
        return ended, seen

    return read


NO_KEYS = "AWS_ACCESS_KEY_ID= AWS_SECRET_ACCESS_KEY="
TLS = "RAW_SINK_ENDPOINT_URL={https}"
WORKING = {
    "RAW_SINK= RAW_SINK_BUCKET= RAW_SINK_ENDPOINT_URL=": None,
    "RAW_SINK=Filesystem RAW_SINK_ROOT={folder}/data//raw/": None,
    "RAW_SINK=OBJECT RAW_SINK_SSE=aws:kms RAW_SINK_STORAGE_CLASS=STANDARD_IA RAW_SINK_CONDITIONAL_WRITES=off": Seen(),
    "AWS_PROFILE= AWS_REGION= AWS_DEFAULT_REGION= AWS_SESSION_TOKEN= AWS_CONFIG_FILE= RAW_SINK_PREFIX=": Seen(),
    "RAW_SINK_PREFIX=/": Seen("/ads/"),
    "RAW_SINK_PREFIX=/a+b/März&%20/": Seen("/ads/a+b/März&%20/"),
    "RAW_SINK_ENDPOINT_URL={http}/": Seen(),
    "RAW_SINK_ENDPOINT_URL={http}/storage/s3": Seen("/storage/s3/ads/raw/"),
    "RAW_SINK_ENDPOINT_URL=http://localhost:{http_port}": Seen(),
    "RAW_SINK_ENDPOINT_URL=http://raw_store.invalid:9000": Seen("http://raw_store.invalid:9000/ads/raw/"),
    "RAW_SINK_ENDPOINT_URL=http://s3.invalid RAW_SINK_PATH_STYLE=False": Seen("http://ads.s3.invalid/raw/"),
    "RAW_SINK_ENDPOINT_URL= AWS_ENDPOINT_URL=http://raw_store.invalid": Seen("http://raw_store.invalid/ads/raw/"),
    "RAW_SINK_ENDPOINT_URL= AWS_ENDPOINT_URL=http://s3.invalid AWS_ENDPOINT_URL_S3={http}": Seen(),
    "RAW_SINK_REGION=auto AWS_REGION=eu-west-1": Seen(region="auto"),
    "AWS_REGION=eu-west-1 AWS_DEFAULT_REGION=us-west-2": Seen(region="eu-west-1"),
    "AWS_DEFAULT_REGION=fsn1": Seen(region="fsn1"),
    "RAW_SINK_ACCESS_KEY_ID=own RAW_SINK_SECRET_ACCESS_KEY=s AWS_SESSION_TOKEN=t": Seen(key="own"),
    "AWS_SESSION_TOKEN=t AWS_PROFILE=night": Seen(region="eu-north-1", token="t"),
    f"{NO_KEYS} AWS_ACCESS_KEY=older AWS_SECRET_KEY=s": Seen(key="older"),
    f"{NO_KEYS} AWS_PROFILE=night AWS_DEFAULT_PROFILE=other": Seen(key="night", region="eu-north-1"),
    f"{NO_KEYS} AWS_PROFILE=program": Seen(key="program"),
    NO_KEYS + " AWS_ROLE_ARN=arn:aws:iam::000000000000:role/loader AWS_WEB_IDENTITY_TOKEN_FILE={folder}/token"
    " AWS_ENDPOINT_URL_STS={https} SSL_CERT_FILE={folder}/root.pem": Seen(key="role", token="t"),
    "RAW_SINK_ENDPOINT_URL= AWS_PROFILE=private": Seen(),
    TLS + " AWS_CA_BUNDLE={folder}/root.pem": Seen(),
    TLS + " AWS_CA_BUNDLE={folder}/middle.pem": Seen(),
    TLS + " AWS_CA_BUNDLE= SSL_CERT_FILE={folder}/root.pem": Seen(),
    TLS + " SSL_CERT_DIR={folder}/trusted": Seen(),
}


@pytest.mark.parametrize("variables", WORKING)
def test_a_client_finds_the_store(read, variables):
    ended, seen = read(variables)
    assert ended.stdout == f"{ROW}\n", ended.stderr
    assert seen == {WORKING[variables]} - {None}


def test_a_client_gets_past_a_few_failures(read):
    ended, _ = read("", failing=[500, 502, 504, 500, 500])
    assert ended.stdout == f"{ROW}\n", ended.stderr


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        (TLS + " AWS_CA_BUNDLE=", "certificate"),
        (TLS + " AWS_CA_BUNDLE={folder}/stranger.pem SSL_CERT_FILE={folder}/root.pem", "certificate"),
        ("RAW_SINK_ENDPOINT_URL=https://localhost:{https_port} AWS_CA_BUNDLE={folder}/root.pem", "certificate"),
        ("RAW_SINK_PREFIX=breaks-off", "gives no way to reach"),
        ("RAW_SINK_ENDPOINT_URL=s3.invalid", "RAW_SINK_ENDPOINT_URL must be"),
    ],
)
def test_a_client_refuses(read, variables, cause):
    ended, _ = read(variables)
    assert ended.returncode and cause in ended.stderr


def test_a_download_outlasts_a_failure_of_tls(read):
    ended, _ = read(f"{TLS} AWS_CA_BUNDLE={{folder}}/root.pem", failing=[GARBLED])
    assert ended.stdout == f"{ROW}\n", ended.stderr
