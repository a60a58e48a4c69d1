"""`compute_stable_hash` of a column, so that equal keys share a partition in either encoding."""

import functools
import sys
from zlib import crc32

import numpy as np
import pyarrow as pa

from mincepie.columnar import buffers
from mincepie.columnar.buffers import Array, Vector
from mincepie.columnar.encoding import decode_column, get_fields, is_tuple
from mincepie.core.keys import compute_stable_hash

_MAX_TABLE_LENGTH = 40  # for longer text, a call of zlib for each key is faster
# The constants of CPython's tuple hash. A test compares the two.
_PRIME_1, _PRIME_2, _PRIME_5 = 11400714785074694791, 14029467366897019727, 2870177450012600261


def hash_column(array: Array) -> Vector:
    """The hash of each item of a groupable column, as int64."""
    if is_tuple(array):
        return _hash_tuples([_hash_integers(hash_column(field)) for field in get_fields(array)])
    if array.type == pa.int64():
        return _hash_integers(buffers.to_numpy(array))
    if buffers.is_text(array):
        return _compute_crc32(array)
    return np.fromiter(map(compute_stable_hash, decode_column(array)), np.int64, len(array))


def _hash_integers(integers: Vector) -> Vector:
    hashes = np.fmod(integers, sys.hash_info.modulus)
    hashes[hashes == -1] = -2
    return hashes


def _hash_tuples(fields: list[Vector]) -> Vector:
    state = np.full(len(fields[0]), _PRIME_5, np.uint64)
    for field in fields:
        state += field.view(np.uint64) * np.uint64(_PRIME_2)
        state = (state << np.uint64(31) | state >> np.uint64(33)) * np.uint64(_PRIME_1)
    hashes = (state + np.uint64(len(fields) ^ _PRIME_5 ^ 3527539)).view(np.int64)
    hashes[hashes == -1] = 1546275796
    return hashes


def _compute_crc32(array: Array) -> Vector:
    offsets = buffers.get_offsets(array)
    lengths = np.diff(offsets)
    max_length = int(lengths.max(initial=0))
    if max_length > _MAX_TABLE_LENGTH:
        return np.fromiter(map(crc32, array.view(pa.binary()).to_pylist()), np.int64, len(array))
    # A CRC is linear: that of as many zero bytes, XOR a term for each byte and its distance from
    # the end.
    zero_crcs, byte_terms = _build_crc_tables()
    data = np.frombuffer(array.buffers()[2] or b"", np.uint8)
    crcs, positions = zero_crcs.take(lengths), offsets[1:].astype(np.intp)
    min_length = int(lengths.min(initial=max_length))
    for distance in range(max_length):
        positions -= 1
        codes = data.take(positions, mode="clip")
        if distance >= min_length:
            codes *= lengths > distance
        crcs ^= byte_terms[distance].take(codes)
    return crcs.astype(np.int64)


@functools.cache
def _build_crc_tables() -> tuple[Vector, Vector]:
    zero_crcs = np.array([crc32(bytes(size)) for size in range(_MAX_TABLE_LENGTH + 1)], np.uint32)
    terms = [np.array([crc32(bytes([code])) for code in range(256)], np.uint32) ^ zero_crcs[1]]
    while len(terms) < _MAX_TABLE_LENGTH:
        terms.append(terms[0][terms[-1] & 0xFF] ^ terms[-1] >> 8)
    return zero_crcs, np.array(terms)
