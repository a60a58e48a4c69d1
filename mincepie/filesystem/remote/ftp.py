"""FTP metadata, fetched over the ftplib connection of fsspec's file system.

fsspec returns an empty listing for an unreadable directory, and does not follow symbolic links.
"""

import posixpath
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from ftplib import FTP, error_perm
from typing import Any

_RECENT_SECONDS = 60
_TYPES = {"file": "file", "dir": "directory", "-": "file", "d": "directory"}  # MLSD's and LIST's


def list_directory(connection: FTP, path: str) -> list[dict[str, Any]]:
    """Return the entries of `path` in fsspec's format, or raise the server's error."""
    try:
        entries = list(connection.mlsd(path))
    except error_perm:  # also from a server without MLSD
        entries = []
    try:
        entries = entries or list(_fetch_unix_listing(connection, path))
    except error_perm:
        get_info(connection, path)  # raises FileNotFoundError if the directory is merely absent
        raise
    return [
        {
            **facts,
            "name": posixpath.join(path, name),
            "type": _TYPES.get(facts["type"].lower(), "link"),
            "size": int(facts.get("size", 0)),
        }
        for name, facts in entries
        if name not in (".", "..") and facts["type"].lower() not in ("cdir", "pdir")
    ]


def _fetch_unix_listing(connection: FTP, path: str) -> Iterator[tuple[str, dict[str, str]]]:
    lines: list[str] = []
    connection.cwd(path)
    reply = connection.retrlines("LIST", lines.append)
    if "failed" in reply:  # vsftpd reports an unreadable directory with status 226
        raise error_perm(reply)
    for line in lines:
        fields = line.split(maxsplit=8)
        if len(fields) == 9:
            name = fields[8].partition(" -> ")[0] if line[0] == "l" else fields[8]
            yield name, {"type": line[0], "size": fields[4], "modify": " ".join(fields[5:8])}
        elif fields and fields[0] != "total":
            raise OSError(None, f"the server's listing has an unknown format: {line!r}")


def get_info(connection: FTP, path: str) -> dict[str, Any]:
    """Return the entry for `path` in its parent directory."""
    if path == "/":
        return {"name": path, "type": "directory"}
    for entry in list_directory(connection, posixpath.dirname(path)):
        if entry["name"] == path:
            return entry
    raise FileNotFoundError(path)


def resolve_link(connection: FTP, info: dict[str, Any]) -> dict[str, Any]:
    """Return `info` with the type and size of the link's target."""
    try:
        connection.cwd(info["name"])
    except error_perm:
        connection.voidcmd("TYPE I")  # servers refuse SIZE in ASCII mode
        return {**info, "type": "file", "size": connection.size(info["name"])}
    return {**info, "type": "directory"}


def collect_validators(info: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of `info` that change when the file is replaced.

    `modify` has a resolution of one second. For a file that is being updated, this waits until
    that second is over and adds `unique`, which otherwise may differ among a host's mirrors.
    """
    validators = {"modify": info.get("modify")}
    try:
        modified = datetime.strptime(info.get("modify", "")[:14], "%Y%m%d%H%M%S")
    except ValueError:  # a server without MLSD
        return validators
    age = time.time() - modified.replace(tzinfo=UTC).timestamp()
    if 0 <= age < 1.1:
        time.sleep(1.1 - age)
    if abs(age) < _RECENT_SECONDS:
        validators["unique"] = info.get("unique")
    return validators
