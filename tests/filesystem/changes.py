"""Ways in which an input file can change during a run. Each takes a path and the new contents."""

import os
from pathlib import Path


def rename_over(path, data):
    Path(f"{path}.new").write_bytes(data)
    os.replace(f"{path}.new", path)


def rename_over_keeping_mtime(path, data):
    status = os.stat(path)
    rename_over(path, data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def overwrite(path, data):
    with open(path, "r+b") as file:
        file.write(data)


def retarget_symlink(path, data):
    Path(f"{path}.target").write_bytes(data)
    os.symlink(f"{path}.target", f"{path}.link")
    os.replace(f"{path}.link", path)


def append(path, data):
    with open(path, "ab") as file:
        file.write(data)


def save_old_file(path, data):
    """Its modification time is in the past, so a write changes it however coarse the clock is."""
    Path(path).write_bytes(data)
    os.utime(path, (1e9, 1e9))
    return path


DESTRUCTIVE_CHANGES = {
    "renamed over": rename_over,
    "renamed over with the same mtime": rename_over_keeping_mtime,
    "same size": overwrite,
    "longer": lambda path, data: overwrite(path, data * 2),
    "shorter": lambda path, data: Path(path).write_bytes(data[:-2]),
    "truncated": lambda path, data: os.truncate(path, 0),
    "deleted": lambda path, data: os.remove(path),
    "symlink retargeted": retarget_symlink,
}
