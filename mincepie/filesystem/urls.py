"""URLs as inputs and outputs. The `remote` package and its libraries load on first use."""

import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from mincepie.core.errors import FatalJobError, JobError, UsageError, describe_cause
from mincepie.core.redaction import redact_url_secrets, redact_urls

_URL = re.compile(r"[A-Za-z][\w+.:-]+://")
_EXTRAS = {"s3": "s3", "s3a": "s3", "http": "http", "https": "http"}


def is_url(name: str) -> bool:
    return bool(_URL.match(name))


def is_http(name: str) -> bool:
    """HTTP is handled separately: it has no directory listings, and ranges are optional."""
    return name.lower().startswith(("http://", "https://"))


def strip_file_scheme(name: str) -> str:
    """Return the path of a file:// URL, or any other `name` unchanged."""
    if not name.startswith(("file:///", "file://localhost/")):
        return name
    from urllib.parse import unquote

    return unquote(name.removeprefix("file://").removeprefix("localhost"))


@contextmanager
def wrap_errors(error_type: type[JobError], operation: str) -> Iterator[None]:
    """Convert any error to `error_type`: file systems and codecs share no exception class."""
    try:
        yield
    except JobError:
        raise
    except Exception as error:
        # For a URL the broken pipe is a socket, which must not be mistaken for a closed stdout.
        if isinstance(error, BrokenPipeError) and "://" not in operation:
            raise
        # Not chained, since a traceback could show the login.
        cause = redact_url_secrets(operation, redact_urls(describe_cause(error)))
        raise error_type(f"{redact_urls(operation)}: {cause}") from None


@contextmanager
def _report_missing_package(url: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        extra = _EXTRAS.get(url.partition(":")[0].lower())
        hint = f"pip install 'mincepie[{extra}]'" if extra else error
        raise UsageError(f"{redact_urls(url)} needs another package: {hint}") from None


def open_filesystem(url: str) -> tuple[Any, str]:
    """A URL's file system and its path there. Keep neither: they do not survive a fork."""
    with _report_missing_package(url):
        fs, path = importlib.import_module("fsspec.core").url_to_fs(url)
    fs.invalidate_cache()  # a later step must see what an earlier one wrote
    return fs, path


def list_files(url: str) -> list[tuple[str, str, int, str]]:
    """Return the name, URL, size and version of each file that `url` matches."""
    with wrap_errors(UsageError, f"cannot read the input {url}"), _report_missing_package(url):
        if is_http(url):
            from mincepie.filesystem.remote import http

            return [(redact_urls(url), url, *http.fetch_state(url))]
        from mincepie.filesystem.remote import listing

        fs, path = open_filesystem(url)
        files = listing.find_files(fs, path)
        return [
            (*_build_sibling_url(url, path, name), size, version) for name, size, version in files
        ]


def open_file(url: str, size: int, version: str, *, small_read: bool) -> Any:
    """Open a file for binary reading. `size` and `version` are from `list_files`.

    Opening or reading raises OSError if the file no longer matches them.
    """
    with _report_missing_package(url):
        if is_http(url):
            from mincepie.filesystem.remote import http

            return http.open_file(url, size, version)
        from mincepie.filesystem.remote import reading

        return reading.open_file(
            partial(open_filesystem, url), size, version, small_read=small_read
        )


def _build_sibling_url(url: str, path: str, sibling: str) -> tuple[str, str]:
    """The name and URL of another path on a file system: listings leave out host and login."""
    head, separator, tail = url.rpartition(path.strip("/")) if path.strip("/") else (url, "/", "")
    if not separator:  # a relative path that the file system has made absolute
        head, tail = url.partition("://")[0] + (":///" if sibling.startswith("/") else "://"), ""
    # The listed path is not redacted: it has no secrets, and may contain any character.
    return redact_urls(head) + sibling.lstrip("/"), head + sibling.lstrip("/") + tail.lstrip("/")


def check_writable(url: str) -> None:
    if is_http(url):
        raise UsageError(f"cannot write {redact_urls(url)}: HTTP URLs are read-only")
    from mincepie.filesystem.remote import listing, s3

    with wrap_errors(UsageError, f"cannot write {url}"):
        fs, path = open_filesystem(url)
        bucket = path.partition("/")[0]  # empty where paths start at a root
        if listing.has_protocol(fs, "s3"):
            s3.check_output(fs, path.rstrip("/") + ("/" if url.endswith("/") else ""))
        elif bucket and not fs.exists(bucket):
            raise UsageError(
                f"the bucket of {redact_urls(url)} does not exist, or access is denied"
            )


def upload_file(local_path: str, url: str) -> None:
    with wrap_errors(FatalJobError, f"cannot write {url}"):
        fs, path = open_filesystem(url)
        if path.startswith("/"):  # a bucket has no directories
            fs.makedirs(path.rpartition("/")[0] or "/", exist_ok=True)
        fs.put_file(local_path, path)
