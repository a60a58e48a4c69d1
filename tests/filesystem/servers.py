"""HTTP and FTP servers on loopback, each in a thread that ends with its context."""

import http.client
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from mincepie.filesystem import urls
from mincepie.filesystem.input_file import InputFile


def find_files(url):
    return [InputFile(*fields) for fields in urls.list_files(url)]


def read_file(file):
    with file.open() as stream:
        return stream.read()


@contextmanager
def serve_http(handler, **settings):
    """Yield a server with `settings`, `url`, `requests` and `stopping` as attributes."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads = False  # so that closing the server joins them
        url = f"http://127.0.0.1:{server.server_port}"
        vars(server).update(settings, url=url, requests=[], stopping=threading.Event())
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.stopping.set()
            server.shutdown()
            thread.join()


class QuietHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        with suppress(ConnectionError):  # clients disconnect once they have the headers
            self.handle_one_request()

    def log_message(self, *arguments):
        pass

    def send_head(self, status, headers):
        self.send_response(status)
        for name, value in {**headers, "Connection": "close"}.items():
            self.send_header(name, value)
        self.end_headers()


class PrefixPolicyHandler(QuietHandler):
    """Forwards S3 requests to `server.upstream` if they are confined to `server.prefix`."""

    def forward_request(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url = urlsplit(self.path)
        key = unquote(url.path).lstrip("/").partition("/")[2]
        query = parse_qs(url.query, keep_blank_values=True)
        if "list-type" in query and self.server.can_list:
            key = query.get("prefix", [""])[0]
        elif "delete" in query:
            key = body.decode().partition("<Key>")[2]
        is_allowed = key.startswith(self.server.prefix)
        if is_allowed:
            upstream = http.client.HTTPConnection(urlsplit(self.server.upstream).netloc)
            upstream.request(self.command, self.path, body, dict(self.headers))
            response = upstream.getresponse()
            status, headers, body = response.status, dict(response.headers), response.read()
            upstream.close()
        # Without s3:ListBucket on the whole bucket, S3 reports a missing key as forbidden.
        if not is_allowed or (status == 404 and self.command == "HEAD"):
            body = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"
            status, headers = 403, {"Content-Length": len(body)}
        self.send_head(status, {k: v for k, v in headers.items() if k not in ("Server", "Date")})
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward_request


@contextmanager
def serve_ftp(directory):
    """Yield the server's handler class, with the root's URL as its `url` attribute."""
    pytest.importorskip("pyftpdlib")
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.handlers import FTPHandler
    from pyftpdlib.ioloop import IOLoop
    from pyftpdlib.servers import FTPServer

    class Handler(FTPHandler):
        authorizer = DummyAuthorizer()

    Handler.proto_cmds = dict(FTPHandler.proto_cmds)  # a copy, so that a test can remove commands
    Handler.authorizer.add_user("me", "secret", str(directory), perm="elradfmw")
    server = FTPServer(("127.0.0.1", 0), Handler, ioloop=IOLoop())
    Handler.url = f"ftp://me:secret@127.0.0.1:{server.address[1]}"
    stopping = threading.Event()

    def serve_requests():
        while not stopping.is_set():
            server.ioloop.loop(0.01, blocking=False)
        server.close_all()

    thread = threading.Thread(target=serve_requests)
    thread.start()
    try:
        yield Handler
    finally:
        stopping.set()
        thread.join()
