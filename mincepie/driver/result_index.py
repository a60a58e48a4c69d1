"""Lookups in a Result that is too large to index in memory."""

import os
import pickle
from collections.abc import Iterable, Iterator
from typing import Any

from mincepie.core.keys import canonicalize_key, compute_stable_hash, pair_with_hash


class DiskIndex:
    def __init__(self, pairs: Iterable[tuple[Any, Any]], directory: str) -> None:
        import sqlite3

        path = os.path.join(directory, f"index-{os.urandom(4).hex()}")
        self._connection = sqlite3.connect(path, check_same_thread=False)
        self._connection.executescript(
            "PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; CREATE TABLE pairs (hash, pair)"
        )
        rows = ((compute_stable_hash(pair[0]), pickle.dumps(pair, 5)) for pair in pairs)
        with self._connection:
            self._connection.executemany("INSERT INTO pairs VALUES (?, ?)", rows)
            self._connection.execute("CREATE INDEX by_hash ON pairs (hash)")

    def get(self, key: Any) -> Iterator[Any]:
        rows = self._connection.execute(
            "SELECT pair FROM pairs WHERE hash = ?", [compute_stable_hash(key)]
        )
        pairs, expected = (pickle.loads(data) for (data,) in rows), pair_with_hash(key)
        return (v for k, v in pairs if pair_with_hash(canonicalize_key(k)) == expected)
