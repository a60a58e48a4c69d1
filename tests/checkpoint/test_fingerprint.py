"""Fingerprints of code that has no source file, as in a notebook."""

import importlib
import logging
import sys
import threading
from pathlib import Path

import pytest

from mincepie.checkpoint import fingerprint, format_v1
from mincepie.core.options import OPTION_SPECS, READING, Options, OptionSpec
from mincepie.engine.reducers import SumReducer

CELL = """
import collections, dataclasses, datetime, functools, logging, re
import numpy as np
from mincepie import mapreducer

LIMIT, WORDS, PATTERN, WEIGHTS = 10, {"a", "b"}, re.compile("x+"), np.array([1, 2])
SPAN, UNUSED, log = datetime.timedelta(days=1), "unused", logging.getLogger("one")

@dataclasses.dataclass(frozen=True)
class Setting:
    depth: int = 3

SETTINGS = {Setting(), Setting(4)}

@functools.cache
def cached(n):
    return n + 100

def scale(n, by=2):
    return [cached(n) * by for _ in WORDS]

triple = functools.partial(scale, by=3)

class Mapper(mapreducer.BasicMapper):
    rounds = 5

    @staticmethod
    def helper():
        return "help"

    def map(self, key, value):
        log.info(value)
        yield (LIMIT, PATTERN, WEIGHTS, SPAN, SETTINGS), triple(value) < 7
"""


def hash_cell(cell):
    namespace = {"__name__": "__main__"}
    exec(cell, namespace)
    return fingerprint.hash_facts({"the mapper": namespace["Mapper"]}), fingerprint.hash_object(
        namespace["Mapper"]
    )


@pytest.mark.parametrize(
    ("old", "new", "expected_label"),
    [
        ("= 10,", "= 11,", "the global LIMIT"),
        ('"b"', '"c"', "the global WORDS"),
        ("x+", "y+", "the global PATTERN"),
        ("[1, 2]", "[1, 3]", "the global WEIGHTS"),
        ("days=1", "days=2", "the global SPAN"),
        ("Setting(4)", "Setting(5)", "the global SETTINGS"),
        ("n + 100", "n - 100", "the global cached"),
        ("by=3", "by=4", "the global triple"),
        ("rounds = 5", "rounds = 6", "Mapper.rounds"),
        ('"help"', '"hinder"', "Mapper.helper"),
        ("< 7", "> 7", "Mapper.map"),
    ],
)
def test_change_alters_only_its_fact(old, new, expected_label):
    (before, old_digest), (after, new_digest) = hash_cell(CELL), hash_cell(CELL.replace(old, new))
    assert [name for name in before if before[name] != after[name]] == [expected_label]
    assert old_digest != new_digest


@pytest.mark.parametrize(
    "expression",
    [
        "{1: N}.get",
        "[math.sin, math.cos][N]",
        "re.compile('x' * N).match",
        "operator.itemgetter(N)",
        "[str.lower, str.upper][N]",
        "{N: 1}.keys()",
        "types.MappingProxyType({1: N})",
        "array.array('i', [N])",
        "string.Template('x' * N)",
        "Model(N).predict",
        "lambda: 0; VALUE.limit = N",
    ],
)
def test_global_method_or_view_is_hashed(expression):
    def hash_function(n):
        namespace = {"__name__": "__main__", "N": n}
        exec(
            "import array, math, operator, re, string, types\n"
            "class Model:\n def __init__(self, n): self.n = n\n def predict(self): pass\n"
            f"VALUE = {expression}\ndef f(): return VALUE",
            namespace,
        )
        return fingerprint.hash_object(namespace["f"])

    assert hash_function(0) == hash_function(0) != hash_function(1)


def test_global_random_generators_are_not_hashed():
    namespace = {"__name__": "__main__"}
    exec("from random import choice, random\nfrom numpy.random import rand", namespace)
    exec("def f(): return choice([random(), rand()])", namespace)
    before = fingerprint.hash_object(namespace["f"])
    namespace["f"]()
    assert fingerprint.hash_object(namespace["f"]) == before


def test_global_of_submodule_is_hashed(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "user_package").mkdir()
    (tmp_path / "user_package" / "settings.py").write_text("LIMIT = 1\n")
    namespace = {"__name__": "__main__"}
    try:
        exec("import user_package.settings\ndef f(): return user_package.settings.LIMIT", namespace)
        before = fingerprint.hash_object(namespace["f"])
        namespace["user_package"].settings.LIMIT = 2
        assert fingerprint.hash_object(namespace["f"]) != before
    finally:
        del sys.modules["user_package"], sys.modules["user_package.settings"]


def test_reexecuted_cell_has_same_fingerprint():
    assert hash_cell(CELL) == hash_cell("# moved down\n\n" + CELL.replace("unused", "other"))


def test_mutually_recursive_functions_are_traversed_once():
    names = [f"f{n}" for n in range(40)]
    namespace = {"__name__": "__main__"}
    exec("\n".join(f"def {name}(): return {', '.join(names)}" for name in names), namespace)
    assert len(fingerprint.hash_facts({"f0": namespace["f0"]})) == 41


def test_distinct_parameters_have_distinct_digests():
    cyclic_list = []
    cyclic_list.append(cyclic_list)
    parameters = [
        cyclic_list,
        threading.Lock(),
        logging.getLogger(),
        10**5000,
        1,
        1.0,
        True,
        "1",
        b"1",
    ]
    parameters += [[b"a", b"b"], [b"a\0bytes\0b"], (b"a", b"b")]
    assert len(set(map(fingerprint.hash_object, parameters))) == len(parameters)


def test_user_module_is_hashed_as_last_imported(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    path = tmp_path / "user_settings.py"
    path.write_text("LIMIT = 1\n")
    module, namespace = importlib.import_module("user_settings"), {"__name__": "__main__"}
    try:
        exec("import user_settings\ndef f(): return user_settings.LIMIT", namespace)
        before = fingerprint.hash_object(namespace["f"]), fingerprint.hash_user_sources()
        module.LIMIT = 2
        path.write_text("LIMIT = 222\n")
        assert fingerprint.hash_object(namespace["f"]) != before[0]
        assert fingerprint.hash_user_sources() == before[1]
        importlib.reload(module)
        assert fingerprint.hash_user_sources()[str(Path(path).resolve())] == fingerprint.hash_file(
            path
        )
    finally:
        del sys.modules["user_settings"]


def test_new_option_is_hashed_only_when_it_differs_from_default(monkeypatch):
    def hash_options(**new_fields):
        options = Options()
        vars(options).update(new_fields)
        return fingerprint.hash_object(options), format_v1.get_hashed_options(options, READING)

    monkeypatch.setitem(OPTION_SPECS, "quote", OptionSpec(str, "", None, READING, '"'))
    assert hash_options(quote='"') == hash_options()
    digest, reading_options = hash_options(quote="'")
    assert digest != hash_options()[0]
    assert reading_options["quote"] == "'"


def test_renamed_builtin_attribute_keeps_hashed_name(monkeypatch):
    class UserReducer(SumReducer):
        pass

    def hash_reducer(**attributes):
        reducer = UserReducer()
        vars(reducer).update(attributes)
        return fingerprint.hash_facts({"the reducer": reducer})

    expected = hash_reducer(old_name=1)
    assert hash_reducer(new_name=1) != expected
    monkeypatch.setitem(format_v1._HASHED_ATTRIBUTE_NAMES, "SumReducer", {"new_name": "old_name"})
    assert hash_reducer(new_name=1) == expected != hash_reducer(new_name=2)
