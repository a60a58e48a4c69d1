"""HTTP inputs, against a loopback server that drops connections, stalls and changes its file."""

import base64
import gzip
import os
import random
import time
import zlib

import pytest

from tests.file_helpers import get_error_message, read_pairs
from tests.filesystem.servers import QuietHandler, find_files, read_file, serve_http
from tests.support import launch

pytest.importorskip("requests")

CONTENT = random.Random(0).randbytes(300_000)
DATES = "Mon, 04 Mar 2024 00:00:00 GMT", "Tue, 05 Mar 2024 00:00:00 GMT"


class FileHandler(QuietHandler):
    """Serves `server.content` at any path. Each GET takes its byte limit from `server.limits`."""

    def do_GET(self):
        server, body = self.server, self.server.content
        server.requests.append((self.path, self.headers))
        status, headers = server.statuses.pop(0) if server.statuses else 200, dict(server.headers)
        validator = headers.get("ETag") or headers.get("Last-Modified")
        if server.has_ranges and "Range" in self.headers and self.headers["If-Range"] == validator:
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
            headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
            status, body = 206, body[start:]
        if server.framing == "length":
            headers["Content-Length"] = len(body)
        elif server.framing == "chunked":
            headers["Transfer-Encoding"] = "chunked"
            body = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
        limit = server.limits.pop(0) if server.limits and self.command == "GET" else None
        self.send_head(status, headers)
        if self.command == "GET":
            self.wfile.write(body[:limit])
        if limit is not None and server.stalls:
            server.stopping.wait()

    do_HEAD = do_GET


def serve_file():
    defaults = {"has_ranges": True, "framing": "length", "stalls": False, "content": CONTENT}
    return serve_http(FileHandler, headers={"ETag": '"1"'}, statuses=[], limits=[], **defaults)


@pytest.fixture
def server(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setattr("mincepie.filesystem.remote.http.RETRY_DELAYS", (0, 0, 0))
    with serve_file() as server:
        yield server


def find_file(server, name="a.bin"):
    [file] = find_files(f"{server.url}/{name}?token=secret".replace("//", "//me:secret@"))
    return file


def check_failure(expected, function, *arguments):
    message = get_error_message(function, *arguments)
    assert expected in message and "/a.bin" in message and "secret" not in message


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"ETag": '"1"', "Last-Modified": DATES[0]}, '"1"'),
        ({"Last-Modified": DATES[0]}, DATES[0]),
        ({}, ""),
    ],
)
def test_size_and_version_are_those_in_existing_checkpoints(server, headers, expected):
    server.headers = headers
    file = find_file(server)
    assert (file.size, file.version) == (len(CONTENT), expected)


def test_slow_consumer_has_no_total_timeout(server, monkeypatch):
    file = find_file(server)
    monkeypatch.setattr("mincepie.filesystem.remote.http.TIMEOUT", 1)
    with file.open() as stream:
        head = stream.read(10)
        time.sleep(1.2)
        assert head + stream.read() == CONTENT


@pytest.mark.parametrize("headers", [{"ETag": '"1"'}, {"Last-Modified": DATES[0]}])
def test_dropped_connection_is_resumed_with_range(server, headers):
    server.headers = headers
    file = find_file(server)
    server.limits = [50_000] * 5
    assert read_file(file) == CONTENT
    ranges = [(sent["Range"], sent["If-Range"]) for _, sent in server.requests if "Range" in sent]
    assert ranges == [(f"bytes={50_000 * n}-", *headers.values()) for n in range(1, 6)]


@pytest.mark.parametrize("framing", ["length", "chunked", "close"])
@pytest.mark.parametrize("headers", [{"ETag": '"1"'}, {"ETag": 'W/"1"'}, {}])
def test_dropped_connection_is_restarted_without_range(server, framing, headers):
    server.has_ranges, server.framing, server.headers = False, framing, headers
    file = find_file(server)
    server.limits = [100_000, 70_000, 200_000]
    assert read_file(file) == CONTENT


@pytest.mark.parametrize("framing", ["length", "chunked"])
def test_connection_that_always_drops_is_error(server, framing):
    server.has_ranges, server.framing, server.limits = False, framing, [100_000] * 20
    check_failure("connection to the server failed", read_file, find_file(server))


def test_stalled_server_is_error(server, monkeypatch):
    file = find_file(server)
    monkeypatch.setattr("mincepie.filesystem.remote.http.TIMEOUT", 0.2)
    server.stalls, server.limits = True, [100_000] + [0] * 20
    check_failure("sent nothing for 0.2 seconds", read_file, file)
    check_failure("sent nothing for 0.2 seconds", find_file, server)


@pytest.mark.parametrize("status", [401, 403, 404, 500])
def test_error_status_is_named(server, status):
    file = find_file(server)
    server.statuses = [status] * 20
    check_failure(f"HTTP status {status}", find_file, server)
    check_failure(f"HTTP status {status}", read_file, file)


def test_transient_status_is_retried(server):
    server.statuses = [503, 429, 200, 502]
    assert read_file(find_file(server)) == CONTENT


def test_login_is_sent_as_basic_authorization(server):
    find_file(server)
    [(path, headers)] = server.requests
    assert path == "/a.bin?token=secret"
    assert headers["Authorization"] == f"Basic {base64.b64encode(b'me:secret').decode()}"


def test_failed_redirect_does_not_show_its_query(server):
    with serve_file() as closed_server:
        server.headers = {"Location": f"{closed_server.url}/b?signature=other-secret"}
    server.statuses = [302] * 20
    check_failure("Connection refused", find_file, server)


@pytest.mark.parametrize(
    ("name", "encoding", "content"),
    [
        ("a.txt.gz", "gzip", gzip.compress(b"a\nb\n")),
        ("a.txt.gz", "gzip", gzip.compress(gzip.compress(b"a\nb\n"))),
        ("a.txt", "gzip", gzip.compress(b"a\nb\n")),
        ("a.txt", "deflate", zlib.compress(b"a\nb\n")),
        ("a.txt", "utf-8", b"a\nb\n"),
    ],
    ids=["gz", "gz-twice", "plain", "deflate", "not-an-encoding"],
)
def test_content_encoding_is_decoded(server, name, encoding, content):
    server.content, server.headers["Content-Encoding"] = content, encoding
    assert list(read_pairs("FileReader", f"{server.url}/{name}").values()) == ["a", "b"]


def test_encoded_download_is_restarted_and_checked_for_truncation(server):
    server.content, server.headers["Content-Encoding"] = gzip.compress(CONTENT), "gzip"
    file = find_file(server)
    server.limits = [100_000]
    assert read_file(file) == CONTENT
    server.content = server.content[:-100]
    check_failure("ended before", read_file, file)


@pytest.mark.parametrize(
    ("before", "after", "content"),
    [
        ({"ETag": '"1"'}, {"ETag": '"2"'}, CONTENT[:-1] + b"x"),
        ({"Last-Modified": DATES[0]}, {"Last-Modified": DATES[1]}, CONTENT[:-1] + b"x"),
        ({}, {}, CONTENT + b"x"),
        ({}, {}, CONTENT[::-1]),
    ],
    ids=["etag", "date", "size", "checksum"],
)
@pytest.mark.parametrize("is_resuming", [False, True])
def test_replaced_file_is_error(server, before, after, content, is_resuming):
    server.headers = before
    file = find_file(server)
    server.limits = [100_000]
    with file.open() as stream:
        assert stream.read(10) == CONTENT[:10]
        server.headers, server.content = after, content
        check_failure("the file changed", stream.read if is_resuming else lambda: read_file(file))


def test_file_rewritten_during_one_response_is_error(server):
    with find_file(server).open() as stream:
        stream.read(10)
        server.headers = {"ETag": '"2"'}
        check_failure("the file changed", stream.read)


def test_small_file_is_compared_by_content(server):
    server.content = b"old\n"
    file = find_file(server)
    server.headers = {"ETag": '"2"'}
    assert read_file(file) == b"old\n"
    server.headers, server.content = {"ETag": '"1"'}, b"new\n"
    check_failure("the file changed", read_file, file)


def test_url_that_expires_during_download_is_read(server):
    with find_file(server).open() as stream:
        head = stream.read(10)
        server.statuses = [403]
        assert head + stream.read() == CONTENT


def test_workers_use_http_proxy_unless_no_proxy_matches(server, monkeypatch):
    flags = "--mapper=WordCountMapper", "--reducer=SumReducer", "--num_clients=2"
    with serve_file() as proxy:
        server.content, proxy.content = b"direct", b"proxied"
        monkeypatch.setenv("http_proxy", proxy.url)
        assert launch(*flags, f"{server.url}/a.txt").stdout == "proxied\t1\n"
        assert {path for path, _ in proxy.requests} == {f"{server.url}/a.txt"}
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert read_file(find_file(server)) == b"direct"


def test_https_proxy_receives_tunnel_request(server, monkeypatch):
    class RefusingHandler(QuietHandler):
        def do_CONNECT(self):
            self.server.requests.append(self.path)
            self.send_head(407, {})

    with serve_http(RefusingHandler) as proxy:
        monkeypatch.setenv("https_proxy", proxy.url.replace("//", "//me:proxy-secret@"))
        address = server.url.removeprefix("http://")
        check_failure("407", find_files, f"https://{address}/a.bin?token=secret")
        assert set(proxy.requests) == {address}
