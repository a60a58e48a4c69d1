"""Helpers that read and write files through an inline job."""

from pathlib import Path

import pytest

import mincepie
from mincepie.readers import text_file
from mincepie.readers.csv import header


def save_file(name, data):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(data.encode() if isinstance(data, str) else data)
    return name


def read_pairs(reader, input, mapper="IdentityMapper", **options):
    return mincepie.run(mapper, None, input, reader=reader, **{"launch": "inline", **options})


def read_values(reader, data, name="in.txt", **options):
    return list(read_pairs(reader, save_file(name, data), **options).values())


def read_rows(data, reader="CsvReader", **options):
    return read_values(reader, data, "in.csv", **options)


def get_error_message(function, *arguments, **options):
    """Return the message of the JobError that `function` raises."""
    with pytest.raises(mincepie.JobError) as caught:
        function(*arguments, **options)
    return str(caught.value)


def run_at_every_split_size(data, function):
    """Return the result of `function()` for each split size from 1 to `len(data) + 1` bytes."""
    results = []
    for size in range(1, len(data) + 2):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(text_file, "CHUNK_BYTES", size)
            patch.setattr(header, "CHUNK_BYTES", size)
            results.append(function())
    return results


def _emit_pair(index, pair):
    return [pair]


def write_pairs(pairs, output, **options):
    """Write pairs in the order given, and return the output's path."""
    items = mincepie.Items(pairs.items() if isinstance(pairs, dict) else pairs)
    mincepie.run(_emit_pair, None, items, output=output, **{"launch": "inline", **options})
    return Path(output)


def write_to_text(pairs, output, **options):
    return write_pairs(pairs, output, **options).read_bytes().decode()
