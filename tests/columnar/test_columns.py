"""Columns hold objects exactly, hash as they do, and load only for jobs that gain from them."""

import random

import numpy as np
import pyarrow as pa
import pytest

from mincepie import Columns
from mincepie.columnar.encoding import decode_column, encode_column
from mincepie.columnar.grouping import argsort_columns
from mincepie.columnar.hashing import hash_column
from mincepie.columnar.user_columns import convert_columns, split_columns
from mincepie.core.keys import compute_stable_hash
from tests import scripts
from tests.behaviour.test_columnar import UNIFORM_KEYS, VALUES, Name
from tests.support import run_command


@pytest.mark.parametrize("generate_key", UNIFORM_KEYS)
def test_column_hash_equals_object_hash(generate_key):
    rng = random.Random(0)
    keys = [generate_key(rng) for _ in range(200)]
    assert hash_column(encode_column(keys)[3:]).tolist() == list(map(compute_stable_hash, keys[3:]))


@pytest.mark.parametrize("generate_key", UNIFORM_KEYS)
@pytest.mark.parametrize("key_count", [2, 5, 500])
def test_column_sort_is_stable(generate_key, key_count):
    rng = random.Random(0)
    keys = [generate_key(rng) for _ in range(key_count)]
    column = encode_column(keys * 2)[key_count:]
    assert argsort_columns(column).tolist() == sorted(range(key_count), key=keys.__getitem__)


@pytest.mark.parametrize("generate_value", VALUES)
def test_encoding_round_trips(generate_value):
    rng = random.Random(0)
    values = [generate_value(rng) for _ in range(200)]
    assert repr(decode_column(encode_column(values)[3:])) == repr(values[3:])


@pytest.mark.parametrize(
    "items",
    [
        [1, 1.0],
        [1, True],
        [2**63],
        ["a", Name("a")],
        ["\udce9"],
        [(1,), (1, 2)],
        [((1,),)],
        [{"a": 1, "b": 2}, {"b": 2, "a": 1}],
        [{1: 1}],
        [{"a": 1}, {Name("a"): 1}],
    ],
)
def test_inexact_items_are_not_encoded(items):
    assert encode_column(items) is None


LONG_TEXT = "x" * 4000


def repeat_by_dictionary(arrow_type):
    return pa.DictionaryArray.from_arrays(np.zeros(9000, "i1"), pa.array([LONG_TEXT], arrow_type))


@pytest.mark.parametrize(
    "values",
    [
        pytest.param(LONG_TEXT, id="scalar"),
        np.array([LONG_TEXT] * 9000, object),
        repeat_by_dictionary(pa.large_string()),
        pa.table({"text": repeat_by_dictionary(pa.string())}),
    ],
)
def test_shared_strings_expand_in_small_chunks(values):
    batches = list(map(convert_columns, split_columns(Columns(np.arange(9000), values))))
    assert sum(batch.pair_count for batch in batches) == 9000
    assert max(batch.buffer_bytes for batch in batches) < 5 << 20


PROGRAM = """
def list_modules():
    return [name for name in ("pyarrow", "pandas") if name in sys.modules]

class Mapper(mincepie.mapreducer.BasicMapper):
    def map(self, key, value):
        return ((f"k{n % key_count}", 0.5) for n in range(pair_count))

    def tearDown(self):
        print("worker", *list_modules())

pair_count, key_count = map(int, sys.argv[1:])
mincepie.run(Mapper, "SumReducer", Items([0]), output="out.tsv", num_clients=1)
print("driver", *list_modules())
"""


@pytest.mark.parametrize(
    ("pair_count", "key_count", "expected"),
    [(50_000, 50_000, "worker"), (600_000, 100, "worker"), (900_000, 900_000, "worker pyarrow")],
)
def test_arrow_is_imported_only_for_many_keys(pair_count, key_count, expected):
    completed = run_command(*scripts.write_script(PROGRAM), pair_count, key_count)
    assert expected in completed.stderr.splitlines()
    assert completed.stdout == "driver\n"
