"""Detect that a remote file has changed since it was listed."""

from collections.abc import Mapping
from typing import Any

# Metadata fields that change with a file's content, in order of preference.
_FIELDS = ("ETag", "etag", "Content-MD5", "Digest", "LastModified", "Last-Modified", "mtime")


class Version(str):
    """A version string, as checkpoints store it, with further validators for the current run."""

    validators: Mapping[str, Any]


class FileChangedError(OSError):
    def __init__(self) -> None:
        super().__init__(None, "the file changed during the job; run again, or read a stable copy")


def build_version(metadata: Mapping[str, Any], validators: Mapping[str, Any]) -> Version:
    version = Version(get_version(metadata))
    version.validators = validators
    return version


def get_version(metadata: Mapping[str, Any]) -> str:
    return next((str(metadata[field]) for field in _FIELDS if metadata.get(field)), "")


def get_validators(version: str) -> Mapping[str, Any]:
    return version.validators if isinstance(version, Version) else {}


def check_unchanged(metadata: Mapping[str, Any], size: int | None, version: str) -> None:
    """Raise FileChangedError if `metadata` contradicts the listed `size` or `version`."""
    # Some object stores quote an ETag in a header but not in a listing.
    pairs = [
        (size, metadata.get("size")),
        (version.strip('"') or None, get_version(metadata).strip('"') or None),
        *((value, metadata.get(field)) for field, value in get_validators(version).items()),
    ]
    if any(None not in (listed, current) and listed != current for listed, current in pairs):
        raise FileChangedError
