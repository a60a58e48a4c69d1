"""Registration and lookup of classes by name."""

from importlib.util import find_spec

import pytest

from mincepie import UsageError, mapreducer
from mincepie.core.registry import _BUNDLED_MODULES, Registry


def create_reducer(name, module):
    return type(name, (mapreducer.BasicReducer,), {"__module__": module})


@pytest.fixture
def registry():
    return Registry("reducer", mapreducer.BasicReducer)


def test_register_returns_class_and_last_default_wins(registry):
    first, second = create_reducer("First", "mine"), create_reducer("Second", "mine")
    assert registry.register_default(first) is first
    assert registry.register_default(second) is second
    assert registry.register(first) is first
    assert (registry.default, registry.lookup("First")) == (second, first)


@pytest.mark.parametrize("module", ["mincepie.engine.reducers", "mappers.wordcount"])
@pytest.mark.parametrize("step", [1, -1])
def test_user_class_shadows_builtin_in_either_order(registry, module, step):
    user_class = create_reducer("Sum", "mine")
    for cls in [create_reducer("Sum", module), user_class][::step]:
        registry.register(cls)
    assert registry.lookup("Sum") is user_class


def test_bundled_module_names_exist():
    assert all(map(find_spec, _BUNDLED_MODULES))


def test_redefinition_replaces_class(registry):
    registry.register_default(create_reducer("Sum", "notebook"))
    redefined = registry.register(create_reducer("Sum", "notebook"))
    assert registry.lookup("Sum") is registry.default is redefined


def test_name_conflict_error_lists_both_modules(registry):
    registry.register(create_reducer("Sum", "here"))
    with pytest.raises(UsageError, match="one in here and one in there"):
        registry.register(create_reducer("Sum", "there"))


def test_unknown_name_lists_close_matches():
    with pytest.raises(UsageError, match="did you mean SumReducer"):
        mapreducer.REDUCER("sumreducer")


def test_class_with_wrong_base_is_rejected():
    with pytest.raises(UsageError, match="subclass of BasicMapper"):
        mapreducer.REGISTER_MAPPER(mapreducer.SumReducer)
