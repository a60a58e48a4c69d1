"""The fast paths for mrjob's JSON protocols are equivalent to encoding and decoding each line."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

protocol = pytest.importorskip("mrjob.protocol")
row_protocol = pytest.importorskip("mincepie.compat.mrjob.protocol")

words = st.sampled_from(["a", "b", "1", "é", '"', "\x7f"]) | st.text(max_size=3)
atoms = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(-9, 9) | words
json_values = st.recursive(atoms, lambda inner: st.lists(inner, max_size=2) | st.tuples(inner))
word_count_pairs = st.lists(st.tuples(words, st.just(1)))


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(word_count_pairs, st.lists(st.tuples(json_values, json_values)), word_count_pairs)
@pytest.mark.parametrize("name", ["JSONProtocol", "StandardJSONProtocol"])
def test_tables_match_line_round_trip(name, before, mixed, after):
    json_protocol, pairs = getattr(protocol, name)(), before + mixed + after
    lines = [json_protocol.write(*pair) + b"\n" for pair in pairs]
    assert [row_protocol.build_line_encoder(json_protocol.write)(*pair) for pair in pairs] == lines
    lines.sort(key=lambda line: line.partition(b"\t")[0])
    groups = sorted(next(row_protocol.build_tables(json_protocol.write, iter(pairs)), {}).items())
    assert list(row_protocol.encode_lines(groups)) == lines
    actual = [
        (key, value)
        for _, key, values in row_protocol.decode_groups(json_protocol.read, groups)
        for value in values
    ]
    assert repr(actual) == repr([json_protocol.read(line[:-1]) for line in lines])
