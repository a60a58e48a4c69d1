"""Mappers and reducers outside a job, and the camelCase and snake_case names of their hooks."""

import functools

import numpy as np
import pytest

import mincepie
from mincepie import Columns, Items, mapreducer
from tests.behaviour import jobs


def test_bare_instance_supports_count_and_rng():
    assert list(jobs.CountingMapper().map(0, 8)) == [(1, 0)]
    assert list(jobs.RandomMapper().map(0, 0)) == list(jobs.RandomMapper().map(0, 0))


def test_builtin_reducers_work_outside_job():
    names = ("Sum", "Count", "Min", "Max", "Mean", "CountDistinct", "FirstElement")
    reducers = [mapreducer.REDUCER(f"{name}Reducer")() for name in names]
    assert [reducer.reduce("k", [2, 5, 2]) for reducer in reducers] == [9, 3, 2, 5, 3.0, 2, 2]


@pytest.mark.parametrize(
    ("keys", "values"), [(["a"], 1), (np.zeros((1, 1)), 1), (np.zeros(2), [1, 2])]
)
def test_columns_rejects_non_arrays(keys, values):
    with pytest.raises(TypeError, match="Arrow or NumPy array"):
        Columns(keys, values)


def test_columns_rejects_length_mismatch():
    with pytest.raises(ValueError, match="2 keys and 3 values"):
        Columns(np.zeros(2), np.zeros(3))


class TracingMapper(mapreducer.BasicMapper):
    trace = ""

    def map(self, key, value):
        yield self.trace, 1


class Base(TracingMapper):
    def set_up(self):
        self.trace += "base "


class Alias(Base):
    setUp = Base.set_up


class OverridesAlias(Base):
    def setUp(self):
        self.trace += "own "


class CallsAlias(Base):
    def setUp(self):
        self.trace += "own "
        self.set_up()


class CallsSuper(Base):
    def setUp(self):
        self.trace += "own "
        super().set_up()


class CallsSuperBySameName(Base):
    def setUp(self):
        self.trace += "own "
        super().setUp()


class CallsThroughHelper(Base):
    def setUp(self):
        self.prepare()

    def prepare(self):
        self.trace += "own "
        self.set_up()


class Decorated(Base):
    @functools.cache  # noqa: B019
    def setUp(self):
        self.trace += "own "
        self.set_up()


class SetsUpOtherInstance(Base):
    def setUp(self):
        Base().set_up()
        self.trace += "own "


class DefinesBothAliases(TracingMapper):
    def setUp(self):
        self.trace += "camel "

    def set_up(self):
        self.trace += "snake "


class DelegatesToAlias(TracingMapper):
    def setUp(self):
        super().setUp()
        self.trace += "camel "

    def set_up(self):
        self.setUp()


@pytest.mark.parametrize(
    ("mapper", "trace"),
    [
        (Base, "base "),
        (Alias, "base "),
        (OverridesAlias, "own "),
        (CallsAlias, "own base "),
        (CallsSuper, "own base "),
        (CallsSuperBySameName, "own base "),
        (CallsThroughHelper, "own base "),
        (Decorated, "own base "),
        (SetsUpOtherInstance, "own "),
        (DefinesBothAliases, "camel snake "),
        (DelegatesToAlias, "camel "),
    ],
)
def test_setup_aliases_run_each_override_once(mapper, trace):
    assert list(mincepie.run(mapper, None, Items([0]), launch="inline")) == [trace]


@pytest.mark.parametrize("alias", ["setUp", "set_up"])
def test_either_alias_sets_up_bare_instance(alias):
    mapper = Base()
    getattr(mapper, alias)()
    assert mapper.trace == "base "
