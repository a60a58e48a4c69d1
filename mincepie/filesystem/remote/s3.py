"""Check an S3 output with credentials that may be limited to one key prefix."""

from contextlib import suppress
from typing import Any


def check_output(fs: Any, path: str) -> None:
    """Raise if the bucket of `path` is missing or the credentials give no access to `path`."""
    bucket, _, key = path.partition("/")
    try:
        fs.call_s3("list_objects_v2", Bucket=bucket, Prefix=key, MaxKeys=1)
    except PermissionError:
        # Write-only credentials cannot list. An aborted upload tests them and creates no object.
        target = {"Bucket": bucket, "Key": f"{key}_SUCCESS" if path.endswith("/") else key}
        upload = fs.call_s3("create_multipart_upload", **target)
        with suppress(PermissionError):
            fs.call_s3("abort_multipart_upload", UploadId=upload["UploadId"], **target)
