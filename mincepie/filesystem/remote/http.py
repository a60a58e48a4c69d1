"""Stream a file over HTTP, with no limit on the total time.

A dropped connection is resumed with Range and If-Range, or else by downloading again and comparing
the bytes already read. Every response must match the size and version that were listed.
"""

import gzip
import io
import ssl
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import requests
import urllib3

from mincepie.core.errors import describe_cause
from mincepie.filesystem.remote import versions

_T = TypeVar("_T")

TIMEOUT = 120.0  # seconds that a server may send nothing
RETRY_DELAYS = (0.0, 0.5, 2.0)  # seconds before each retry; progress restarts the sequence
_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}
_CHUNK_SIZE = 1 << 16
_GZIP_MAGIC = b"\x1f\x8b"


class _StatusError(OSError):
    def __init__(self, response: requests.Response) -> None:
        super().__init__(None, f"HTTP status {response.status_code} {response.reason}".rstrip())
        self.status = response.status_code


def fetch_state(url: str) -> tuple[int, versions.Version]:
    """Return the size (0 if unknown) and the version of the file at `url`."""
    metadata, validators = _call_with_retries(partial(_fetch_sample, url))
    if metadata["size"] is None:
        with suppress(OSError), _send_request(url, method="HEAD") as response:
            metadata["size"] = _get_metadata(response)["size"]
    return metadata["size"] or 0, versions.build_version(metadata, validators)


def open_file(url: str, size: int, version: str) -> Any:
    """Return a binary stream of the file, with any Content-Encoding removed."""
    download = _Download(url, size, version)
    stream = io.BufferedReader(download, _CHUNK_SIZE)
    head, extension = stream.peek(), _get_extension(url)
    if download.encoding in ("gzip", "x-gzip"):
        # The header usually describes a .gz file itself, which the caller decompresses.
        if extension == "gz" and zlib.decompressobj(31).decompress(head, 2) != _GZIP_MAGIC:
            return stream
        return _GzipStream(stream)
    if not download.encoding or (download.encoding, extension) == ("zstd", "zst"):
        return stream
    headers = {"Content-Encoding": download.encoding}
    return urllib3.HTTPResponse(stream, headers, 200, preload_content=False)


class _GzipStream(gzip.GzipFile):
    """A GzipFile that also closes its source."""

    def __init__(self, source: Any) -> None:
        super().__init__(fileobj=source, mode="rb")
        self._source = source

    def close(self) -> None:
        super().close()
        self._source.close()


class _Download(io.RawIOBase):
    """The body of a response, resumed over new connections as needed."""

    def __init__(self, url: str, size: int, version: str) -> None:
        self._url, self._size, self._version = url, size, version
        self._response: requests.Response | None = None
        self._range_validator: str | None = None
        self._position = self._checksum = 0  # of the bytes returned so far
        self._response_start = 0
        self._is_finished = False
        self.encoding = ""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._is_finished:
            return 0
        count = min(len(buffer), _CHUNK_SIZE - self._position % _CHUNK_SIZE)
        data = _call_with_retries(partial(self._read_chunk, count))
        buffer[: len(data)] = data
        self._position += len(data)
        self._checksum = zlib.crc32(data, self._checksum)
        is_short_file = not data and self._position < _CHUNK_SIZE
        is_first_chunk_read = self._position == _CHUNK_SIZE or is_short_file
        if is_first_chunk_read and not self.encoding:
            versions.check_unchanged({"checksum": self._checksum}, None, self._version)
        if not data:
            self._is_finished = True
            self._check_not_rewritten()
        return len(data)

    def _read_chunk(self, count: int) -> bytes:
        try:
            response = self._response or self._open_response()
            data: bytes = response.raw.read(count)
            if not data and self._position < self._size:
                raise ConnectionError(f"the body ended at byte {self._position} of {self._size}")
            has_length = self._size or response.raw.chunked or "Content-Length" in response.headers
            if not (data or has_length) and self._position > self._response_start:
                # The end of this body looks like a dropped connection; a second one tells which.
                self._close_response()
                return self._read_chunk(count)
            return data
        except BaseException:
            self._close_response()
            raise

    def _open_response(self) -> requests.Response:
        headers = {}
        if self._range_validator and 0 < self._position < self._size:
            headers = {"Range": f"bytes={self._position}-", "If-Range": self._range_validator}
        response = self._response = _send_request(self._url, headers)
        self._response_start = self._position
        self._check_metadata(response)
        if response.status_code == 206:
            expected = f"bytes {self._position}-{self._size - 1}/{self._size}"
            if not headers:
                raise _StatusError(response)
            if response.headers.get("Content-Range") != expected or _get_encoding(response):
                self._range_validator = None
                raise ConnectionError(f"the response to a Range request is not {expected}")
            return response
        if self._position:
            self._skip_returned_bytes(response)
        else:
            self.encoding = _get_encoding(response)
            self._range_validator = _get_range_validator(response)
        return response

    def _check_metadata(self, response: requests.Response) -> None:
        # A generated response may have new headers each time; a checksum of all of it is exact.
        is_checksummed = versions.get_validators(self._version).get("is_whole_file")
        version = "" if is_checksummed and not _get_encoding(response) else self._version
        versions.check_unchanged(_get_metadata(response), self._size or None, version)

    def _skip_returned_bytes(self, response: requests.Response) -> None:
        remaining, checksum = self._position, 0
        while remaining:
            if not (data := response.raw.read(min(remaining, _CHUNK_SIZE))):
                raise ConnectionError(f"the response ended before byte {self._position}")
            remaining, checksum = remaining - len(data), zlib.crc32(data, checksum)
        if checksum != self._checksum:
            raise versions.FileChangedError

    def _check_not_rewritten(self) -> None:
        """Detect a file that was overwritten in place while the server was sending it."""
        self._close_response()
        if self._version and self._position > _CHUNK_SIZE:
            try:
                response = _send_request(self._url)
            except OSError:  # a signed URL may have expired during the download
                return
            with response:
                self._check_metadata(response)

    def _close_response(self) -> None:
        response, self._response = self._response, None
        if response is not None:
            response.close()

    def close(self) -> None:
        self._close_response()
        super().close()


def _fetch_sample(url: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the metadata and a checksum of the first chunk: a server may send no validator."""
    with _send_request(url) as response:
        metadata = _get_metadata(response)
        if _get_encoding(response):
            return metadata, {}
        data = response.raw.read(_CHUNK_SIZE)
        is_short = len(data) < _CHUNK_SIZE
        if is_short and len(data) != metadata["size"] and not response.raw.chunked:
            return metadata, {}  # the connection may have been dropped
        return metadata, {"checksum": zlib.crc32(data), "is_whole_file": is_short}


def _send_request(
    url: str, headers: dict[str, str] | None = None, method: str = "GET"
) -> requests.Response:
    # Some object stores decompress a .gz file for a client that does not accept gzip.
    accepted = "gzip" if _get_extension(url) == "gz" else "identity"
    login = requests.utils.get_auth_from_url(url)
    trust_store = ssl.get_default_verify_paths()
    response = requests.request(
        method,
        url,
        headers={"Accept-Encoding": accepted, **(headers or {})},
        auth=login if any(login) else None,  # or else ~/.netrc would override it
        verify=trust_store.cafile or trust_store.capath or True,
        timeout=TIMEOUT,
        stream=True,
    )
    if response.status_code >= 300:
        response.close()
        raise _StatusError(response)
    return response


def _call_with_retries(function: Callable[[], _T]) -> _T:
    delays = list(RETRY_DELAYS)
    while True:
        try:
            return function()
        except versions.FileChangedError:
            raise
        except _StatusError as error:
            if not delays or error.status not in _TRANSIENT_STATUSES:
                raise
        except (OSError, urllib3.exceptions.HTTPError) as error:
            cause = _get_root_cause(error)
            # Only the first timeout is retried, since each takes minutes.
            if not delays or (isinstance(cause, TimeoutError) and len(delays) < len(RETRY_DELAYS)):
                raise OSError(None, _describe_failure(error, cause)) from None
        time.sleep(delays.pop(0))


def _get_root_cause(error: BaseException) -> BaseException:
    """Return the error that requests and urllib3 have wrapped."""
    while type(error).__module__.startswith(("requests.", "urllib3.")):
        cause = error.__cause__ or error.__context__
        if cause is None or isinstance(error, urllib3.exceptions.IncompleteRead):
            break
        error = cause
    return error


def _describe_failure(error: BaseException, cause: BaseException) -> str:
    """Describe `cause`: the messages of the errors that wrap it quote the path and query."""
    if isinstance(cause, TimeoutError):
        return f"timeout: the server sent nothing for {TIMEOUT:g} seconds"
    peer = "proxy" if isinstance(error, requests.exceptions.ProxyError) else "server"
    return f"the connection to the {peer} failed: {describe_cause(cause)}"


def _get_metadata(response: requests.Response) -> dict[str, Any]:
    fields = ("ETag", "Content-MD5", "Digest", "Last-Modified")
    if response.status_code == 206:  # the other fields may describe only the range
        return {"ETag": response.headers.get("ETag"), "size": None}
    length = response.headers.get("Content-Length", "")
    size = int(length) if length.isdigit() and not _get_encoding(response) else None
    return {"size": size, **{field: response.headers.get(field) for field in fields}}


def _get_range_validator(response: requests.Response) -> str | None:
    """Return the value for If-Range, which does not allow a weak ETag."""
    validator = response.headers.get("ETag") or response.headers.get("Last-Modified")
    return None if not validator or validator.startswith("W/") else validator


def _get_encoding(response: requests.Response) -> str:
    return response.headers.get("Content-Encoding", "").lower().removeprefix("identity")


def _get_extension(url: str) -> str:
    return (urllib3.util.parse_url(url).path or "").lower().rpartition(".")[2]
