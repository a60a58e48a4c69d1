"""URLs as input and output, against real servers on loopback.

Jobs run as commands, since fsspec would leave its thread in this process.
"""

import gzip
import os
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from mincepie.core.redaction import redact_urls
from tests import scripts
from tests.file_helpers import save_file
from tests.filesystem.servers import PrefixPolicyHandler, serve_http
from tests.support import launch, run_command, wait_until

WORD_COUNT_FLAGS = "--mapper=WordCountMapper", "--reducer=SumReducer", "--num_clients=2"
#: For tests of the driver alone, since each worker is a new interpreter that imports s3fs.
INLINE_FLAGS = *WORD_COUNT_FLAGS[:2], "--launch=inline"


@contextmanager
def run_server(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def is_listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    redirections = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-m", *arguments, str(port)], **redirections) as process:
        try:
            assert wait_until(is_listening, 90)
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture(autouse=True)
def isolate_aws_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("AWS_", "FSSPEC_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, value in {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="module")
def moto():
    pytest.importorskip("s3fs")
    pytest.importorskip("moto")
    with run_server("moto.server", "-H", "127.0.0.1", "-p") as address:
        yield f"http://{address}"


class Bucket:
    def __init__(self, endpoint):
        self._client = pytest.importorskip("boto3").Session().client("s3", endpoint_url=endpoint)
        self._name = f"b{os.urandom(4).hex()}"
        self._client.create_bucket(Bucket=self._name)
        self.url = f"s3://{self._name}"

    def put_object(self, key, data):
        self._client.put_object(Bucket=self._name, Key=key, Body=data)

    def get_object(self, key):
        return self._client.get_object(Bucket=self._name, Key=key)["Body"].read()

    def list_keys(self):
        return [
            entry["Key"] for entry in self._client.list_objects_v2(Bucket=self._name)["Contents"]
        ]


@pytest.fixture
def bucket(moto, isolate_aws_environment, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto)
    return Bucket(moto)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ftp://me:p@ss@host/a", "ftp://host/a"),
        ("ftp://token@host/a", "ftp://host/a"),
        ("s3://KEY:se/cr/et@bucket/a", "s3://bucket/a"),
        ("'abfs://box/a?sig=x#y', and more?", "'abfs://box/a', and more?"),
        ("http://host:80/me@work.csv", "http://host:80/me@work.csv"),
        ("s3://bucket/12:00/me@work.csv", "s3://bucket/12:00/me@work.csv"),
    ],
)
def test_redact_removes_login_and_query(text, expected):
    assert redact_urls(text) == expected


def test_login_parsed_as_s3_bucket_is_redacted(bucket):
    url = bucket.url.replace("//", "//KEYID:hush/quiet@")
    for flags in [f"{url}/a?sig=mute"], ["-", f"--output={url}/a"]:
        message = launch(*WORD_COUNT_FLAGS, *flags, input="a", status=2).stderr
        assert bucket.url in message
        assert not any(secret in message for secret in ("KEYID", "hush", "quiet", "mute"))


def test_s3_supports_directories_globs_and_compression(bucket):
    for key in "in/a.txt", "in/_SUCCESS", "in/.git/x", "in2/a.txt", "x.log", "_y.log":
        bucket.put_object(key, b"a\n")
    bucket.put_object("in/", b"")
    bucket.put_object("in/sub/b#1?.txt.gz", gzip.compress(b"b b\n"))
    launch(
        *WORD_COUNT_FLAGS,
        f"{bucket.url}/in/",
        f"{bucket.url}/*.log",
        f"--output={bucket.url}/out.csv.gz",
    )
    assert gzip.decompress(bucket.get_object("out.csv.gz")) == b"key,value\na,2\nb,2\n"


def test_invalid_s3_paths_are_usage_errors(bucket):
    bucket.put_object("a", b"a\n")
    for flag, cause in (
        (f"{bucket.url}/none", "no input matches"),
        (f"--output={bucket.url}/a", "would replace the input"),
        ("--output=s3://no-such-bucket/out", "does not exist"),
        (f"--output={bucket.url}/", "not a part file"),
    ):
        assert cause in launch(*WORD_COUNT_FLAGS, f"{bucket.url}/a", flag, status=2).stderr


def test_large_s3_file_is_split(bucket):
    row = b'"' + b"note\n" * 200 + b'",40,41\n'
    bucket.put_object("big.csv", b"Note,Open,Close\n" + row * 40_000)
    completed = launch(
        "--mapper=StockChangeMapper", "--reducer=SumReducer", f"{bucket.url}/big.csv"
    )
    assert completed.stdout == "2.5%\t40000\n"


def test_s3_directory_output_is_replaced_and_readable(bucket):
    output = f"--output={bucket.url}/out.parquet/"
    for name in "_SUCCESS", "part-r-00007.parquet", "_draft-0123abcd/part-r-00000.parquet":
        bucket.put_object(f"out.parquet/{name}", b"")
    assert "--overwrite" in launch(*WORD_COUNT_FLAGS, output, input="a", status=2).stderr
    launch(*WORD_COUNT_FLAGS, output, "--overwrite", input="b b")
    assert bucket.list_keys() == ["out.parquet/_SUCCESS", "out.parquet/part-r-00000.parquet"]
    completed = launch(
        "--mapper=IdentityMapper", "--reader=ParquetReader", f"{bucket.url}/out.parquet"
    )
    name = f"{bucket.url}/out.parquet/part-r-00000.parquet"
    assert completed.stdout == f'{name}:0\t[{{"key": "b", "value": 2}}]\n'


def test_s3_staging_directory_is_removed_after_driver_is_killed(bucket):
    bucket.put_object("out/part-r-00000", b"earlier")
    program = f"""
        from mincepie.filesystem import urls
        driver_pid, upload = os.getpid(), urls.upload_file
        urls.upload_file = lambda *args: (upload(*args), os.kill(driver_pid, signal.SIGKILL))
        options = dict(output="{bucket.url}/out/", overwrite=True, launch="inline")
        mincepie.run(None, None, Items([0]), **options)
    """
    scripts.run_script(program, status=-9)
    assert wait_until(lambda: bucket.list_keys() == ["out/part-r-00000"])


def test_checkpoint_detects_changed_s3_object(bucket):
    flags = *INLINE_FLAGS, f"{bucket.url}/a", "--checkpoint=saved"
    bucket.put_object("a", b"a\n")
    assert launch(*flags).stdout == "a\t1\n"
    bucket.put_object("a", b"b\n")
    completed = launch(*flags, status=None)
    assert completed.stdout != "a\t1\n" and f"{bucket.url}/a" in completed.stderr


@pytest.fixture
def restricted_s3(bucket, moto, monkeypatch):
    """An endpoint whose credentials give access only to keys below team/."""
    with serve_http(PrefixPolicyHandler, upstream=moto, prefix="team/", can_list=True) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


def test_s3_credentials_limited_to_prefix_read_and_write(bucket, restricted_s3):
    bucket.put_object("team/in/a.txt", b"a\n")
    root = f"{bucket.url}/team"
    inputs = f"{root}/in/a.txt", f"{root}/in", f"{root}/*/a*.txt"
    launch(*WORD_COUNT_FLAGS, *inputs, f"--output={root}.tsv", status=2)
    launch(*WORD_COUNT_FLAGS, *inputs, f"--output={root}/out.tsv")
    assert bucket.get_object("team/out.tsv") == b"a\t3\n"
    for flags in [], ["--overwrite"]:
        launch(*WORD_COUNT_FLAGS, inputs[0], f"--output={root}/parts/", *flags)
        assert bucket.get_object("team/parts/part-r-00000") == b"a\t1\n"
    assert bucket.list_keys() == [
        f"team/{name}" for name in ("in/a.txt", "out.tsv", "parts/_SUCCESS", "parts/part-r-00000")
    ]


def test_s3_write_only_credentials_write_file(bucket, restricted_s3):
    restricted_s3.can_list = False
    launch(*WORD_COUNT_FLAGS, f"--output={bucket.url}/team/out.tsv", input="a")
    assert bucket.get_object("team/out.tsv") == b"a\t1\n"


def test_s3_denied_input_and_missing_bucket_are_named(bucket, restricted_s3):
    bucket.put_object("other/a", b"a\n")
    message = launch(*WORD_COUNT_FLAGS, f"{bucket.url}/other/*", status=2).stderr
    assert f"{bucket.url}/other/*" in message and "Denied" in message
    message = launch(
        *WORD_COUNT_FLAGS, "--output=s3://no-such-bucket/team/out", input="a", status=2
    ).stderr
    assert "bucket does not exist" in message


def test_s3_wildcards_skip_hidden_names_at_every_level(bucket):
    for key in "out/x/a", "out/_temporary/a", "out/x/.staging/a", "out/y/z/a", "out/_SUCCESS":
        bucket.put_object(key, key.encode())
    patterns = "out/*/a", "out/**/a", "o*/*", "out/_t*/a"
    completed = launch(*INLINE_FLAGS, *(f"{bucket.url}/{pattern}" for pattern in patterns))
    assert completed.stdout == "out/_temporary/a\t1\nout/x/a\t3\nout/y/z/a\t2\n"


REPLACE_S3_OBJECT = """
import sys, boto3, mincepie

url, key = sys.argv[1:]

def replace_object(_, block):
    boto3.client("s3").put_object(Bucket=url[5:], Key=key, Body=b"new\\n" * 1_500_000)
    yield block[:3], 1

try:
    mincepie.run(replace_object, None, f"{url}/in/", reader="TextBlockReader", launch="inline")
except mincepie.JobError as error:
    print(error)
"""


@pytest.mark.parametrize("key", ["in/a.txt", "in/b.txt"])
def test_s3_object_replaced_during_job_is_error(bucket, key):
    bucket.put_object("in/a.txt", b"old\n" * 1_500_000)
    bucket.put_object("in/b.txt", b"old\n")
    completed = run_command(sys.executable, save_file("job.py", REPLACE_S3_OBJECT), bucket.url, key)
    assert f"cannot read {bucket.url}/{key}: " in completed.stdout
    assert "the file changed" in completed.stdout or "no longer exists" in completed.stdout


def test_http_input_redacts_credentials():
    pytest.importorskip("requests")
    save_file("a.csv", "n,m\n" + "1,2\n" * 300_000 + "3\n")
    save_file("b.txt.gz", gzip.compress(b"x\n"))
    with run_server("http.server", "-b", "127.0.0.1") as address:

        def run_reader(reader, name, *flags, status=0):
            url = f"http://me:secret@{address}/{name}?signature=secret"
            completed = launch(
                "--mapper=IdentityMapper", f"--reader={reader}", url, *flags, status=status
            )
            assert "secret" not in completed.stdout + completed.stderr
            return completed

        assert run_reader("FileReader", "b.txt.gz").stdout == f"http://{address}/b.txt.gz:0\tx\n"
        assert f"{address}/a.csv, line 300002" in run_reader("CsvReader", "a.csv", status=1).stderr
        assert f"{address}/none" in run_reader("FileReader", "none", status=2).stderr
        run_reader("FileReader", "b.txt.gz", f"--output=http://me:secret@{address}/out", status=2)
