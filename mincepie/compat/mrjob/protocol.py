"""The encoding of an MRJob's pairs between its mapper and its reducer.

mrjob writes each pair as a line and groups the lines by their text up to the first tab. A Row is
such a line in two parts: the key text, decoded as Latin-1 so that it sorts bytewise, and a suffix.
The suffix is either bytes, including the tab, or a plain value such as 1 that a JSON round trip
would not change. Skipping that round trip, and encoding each distinct str key once, saves most of
the protocol's cost.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby, islice
from json.encoder import encode_basestring_ascii
from operator import itemgetter
from typing import Any

from mrjob import protocol

from mincepie.compat.streaming.lines import split_lines

Row = tuple[str, Any]
Table = dict[str, list[Any]]
#: A key's text and the suffixes of its lines.
Group = tuple[str, Iterable[Any]]

# Table size limits. A combiner sees one table at a time, so they must not depend on --memory.
_MAX_TABLE_PAIRS, _MAX_TABLE_BYTES = 1 << 21, 64 << 20
_COUNT_BATCH_SIZE = 1024
_KEY_BYTES, _SUFFIX_BYTES = 300, 48  # memory overhead, in addition to the length

# Which of these is JSONProtocol depends on what is installed.
_JSON_PROTOCOLS = (
    protocol.StandardJSONProtocol,
    protocol.SimpleJSONProtocol,
    protocol.RapidJSONProtocol,
    protocol.UltraJSONProtocol,
)


class _JsonCodec:
    """Encodes and decodes keys and values separately, for any of mrjob's JSON protocols."""

    #: Every JSON library encodes these identically.
    plain_types = frozenset({int, bool, type(None)})

    def __init__(self, instance: Any) -> None:
        self._dumps, self._loads = instance._dumps, instance._loads

    def encode_key(self, key: Any) -> str:
        return str(self._dumps(key), "latin-1")

    def decode_key(self, key_text: str) -> Any:
        return self._loads(key_text.encode("latin-1"))

    def encode_value(self, value: Any) -> bytes | str:
        return b"\t%s" % self._dumps(value)

    def decode_value(self, suffix: Any) -> Any:
        return self._loads(suffix[1:]) if type(suffix) is bytes else suffix


class _StandardJsonCodec(_JsonCodec):
    """Fast paths for str that are valid for the standard library's json, the usual protocol."""

    plain_types = _JsonCodec.plain_types | {float}

    def encode_key(self, key: Any) -> str:
        return encode_basestring_ascii(key) if type(key) is str else json.dumps(key)

    def decode_key(self, key_text: str) -> Any:
        unquoted = key_text[1:-1]
        if unquoted.isascii() and encode_basestring_ascii(unquoted) == key_text:
            return unquoted
        return super().decode_key(key_text)

    def encode_value(self, value: Any) -> bytes | str:
        return value if type(value) is str and value.isascii() else super().encode_value(value)


def _get_json_codec(method: Any) -> _JsonCodec | None:
    instance = getattr(method, "__self__", None)
    if type(instance) not in _JSON_PROTOCOLS:
        return None
    is_standard = type(instance) is protocol.StandardJSONProtocol
    return _StandardJsonCodec(instance) if is_standard else _JsonCodec(instance)


def build_line_encoder(write: Callable[[Any, Any], bytes]) -> Callable[[Any, Any], bytes]:
    """Wrap `write` to append LF, with a fast path for a str key and an int value."""
    is_standard = isinstance(_get_json_codec(write), _StandardJsonCodec)

    def encode_line(key: Any, value: Any) -> bytes:
        if is_standard and type(key) is str and type(value) is int:
            return f"{encode_basestring_ascii(key)}\t{value}\n".encode()
        return write(key, value) + b"\n"

    return encode_line


def parse_rows(chunks: Iterable[bytes]) -> Iterator[Row]:
    for line in chain.from_iterable(map(split_lines, chunks)):
        key_text, tab, suffix = line.partition(b"\t")
        yield key_text.decode("latin-1"), tab + suffix


def encode_rows(write: Callable[[Any, Any], bytes], pairs: Iterable[Any]) -> Iterator[Row]:
    codec = _get_json_codec(write)
    if codec is None:
        return parse_rows(write(key, value) + b"\n" for key, value in pairs)
    encode_key, encode_value, plain_types = codec.encode_key, codec.encode_value, codec.plain_types
    return ((encode_key(k), v if type(v) in plain_types else encode_value(v)) for k, v in pairs)


def group_rows(rows: Iterable[Row]) -> Iterator[Table]:
    """Group suffixes by key text, in tables of bounded size."""
    table: Table = {}
    size = 0
    for key_text, suffix in rows:
        if key_text not in table:
            table[key_text] = []
            size += _KEY_BYTES + len(key_text)
        table[key_text].append(suffix)
        size += _SUFFIX_BYTES + len(suffix)
        if size > _MAX_TABLE_BYTES:
            yield table
            table, size = {}, 0
    if table:
        yield table


def build_tables(write: Callable[[Any, Any], bytes], pairs: Iterator[Any]) -> Iterator[Table]:
    """Encode `pairs` with the protocol method `write`, and group them by key text."""
    codec = _get_json_codec(write)
    if codec is None:
        return group_rows(encode_rows(write, pairs))
    return iter(lambda: _build_json_table(codec, pairs), {})


def _build_json_table(codec: _JsonCodec, pairs: Iterator[Any]) -> Table:
    table: Table = {}
    by_str_key: Table = {}  # the same lists, by the str keys that have been encoded
    plain_types, size = codec.plain_types, 0
    counts, remaining = _count_ones(islice(pairs, _MAX_TABLE_PAIRS))
    for key_text, count in zip(map(codec.encode_key, counts), counts.values(), strict=True):
        table.setdefault(key_text, []).extend([1] * count)
        size += _KEY_BYTES + 2 * len(key_text)
    # This loop runs for every pair of most jobs.
    for key, value in remaining:
        if type(key) is not str or (suffixes := by_str_key.get(key)) is None:
            suffixes = table.setdefault(key_text := codec.encode_key(key), [])
            size += 0 if suffixes else _KEY_BYTES + 2 * len(key_text)
            if type(key) is str:
                by_str_key[key] = suffixes
        if type(value) not in plain_types:
            value = codec.encode_value(value)
            size += _SUFFIX_BYTES + len(value)
        suffixes.append(value)
        if size > _MAX_TABLE_BYTES:
            break
    return table


def _count_ones(pairs: Iterator[Any]) -> tuple[Counter[str], Iterator[Any]]:
    """Fast path: count the leading `(str, 1)` pairs. Return the counts and the other pairs."""
    counts: Counter[str] = Counter()
    one, size = 1, 0
    while size < _MAX_TABLE_BYTES:
        keys: list[str] = []
        for key, value in islice(pairs, _COUNT_BATCH_SIZE):
            if value is not one or type(key) is not str:
                counts.update(keys)
                return counts, chain([(key, value)], pairs)
            keys.append(key)
        if not keys:
            break
        previous_count = len(counts)
        counts.update(keys)
        size += (len(counts) - previous_count) * (_KEY_BYTES + 2 * len(keys[-1]))
    return counts, iter(())


def encode_suffix(suffix: Any) -> bytes:
    """Return the bytes of a suffix, encoding it if it is a plain value."""
    return suffix if type(suffix) is bytes else b"\t%s" % json.dumps(suffix).encode()


def encode_lines(groups: Iterable[Group]) -> Iterator[bytes]:
    for key_text, suffixes in groups:
        prefix = key_text.encode("latin-1")
        for suffix in suffixes:
            yield b"%s%s\n" % (prefix, encode_suffix(suffix))


def decode_groups(read: Callable[[bytes], Any], groups: Iterable[Group]) -> Iterator[Any]:
    """Yield the key text, the key and an iterator of values for each reducer call."""
    codec = _get_json_codec(read)
    if codec:
        for key_text, suffixes in groups:
            is_decoded = type(suffixes) is list and bytes not in map(type, suffixes)
            values = iter(suffixes) if is_decoded else map(codec.decode_value, suffixes)
            yield key_text, codec.decode_key(key_text), values
        return
    # Other protocols may decode different texts to one key, such as None from every line.
    pairs = (
        (key_text, *read(line.rstrip(b"\r\n")))
        for key_text, suffixes in groups
        for line in encode_lines([(key_text, suffixes)])
    )
    for key, key_pairs in groupby(pairs, itemgetter(1)):
        key_text, _, first = next(key_pairs)
        yield key_text, key, chain([first], map(itemgetter(2), key_pairs))  # noqa: B031
