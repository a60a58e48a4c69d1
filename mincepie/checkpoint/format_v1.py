"""The internal names and code that checkpoint format 1 and pickles of release 0.1.0 contain.

No other module knows an old name. To rename a class, attribute or bundled function that a job's
fingerprint can reach, or a class that is pickled into blocks or outputs, add it here;
tests/release fails otherwise.

Installed bundled jobs are hashed by name, so translating their names is enough. In a checkout
they are user code: format 1 stores their files' digests and hashes their bytecode. If a saved step
has the released digests, the code is known, so it is identified by name as well. An edit to
mappers/ that changes a step's results must therefore remove that file's digest from this module.
"""

import importlib
import re
import sys
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

from mincepie.core.options import NEUTRAL, NONE, OPTION_SPECS, Options, Trait

#: The name under which format 1 hashes each built-in class that has been renamed.
_HASHED_CLASS_NAMES = {
    "CombiningReducer": "Shrinking",
    "InMemoryResult": "Held",
    "MRJobScriptBundle": "Script",
    "OutputParsingMapper": "ReadOutput",
    "PairMapping": "Pairs",
    "SelectionReducer": "Selecting",
    "UserTask": "Hooks",
    "_MRJobStepBase": "_Step",
    "_OutputProtocolMixin": "_Output",
}
#: The same for the classes and functions of the bundled jobs.
_HASHED_BUNDLED_NAMES = {
    "BucketByIdMapper": "_Buckets",
    "DeduplicateReducer": "_FirstCopies",
    "TagOwnerMapper": "_OwnersOf",
    "TfIdfReducer": "_Weights",
    "YahooCsvReader": "_YahooReader",
    "compute_term_frequencies": "_shares_of_words",
    "key_posts_by_id": "_by_id",
    "select_owner_scores": "_owner_scores",
    "select_owner_titles": "_titles",
    "select_post_scores": "_scored",
    "select_title_scores": "_title_scores",
}
#: By current class name, the hashed name of each renamed instance attribute. It covers subclasses.
#: Attributes are hashed in the order of their first assignment, which must stay the same.
_HASHED_ATTRIBUTE_NAMES = {
    "CommandMapper": {"program_digests": "programs"},
    "CommandReducer": {"program_digests": "programs"},
    "MRJobScriptBundle": {
        "driver_directory": "home",
        "environment": "variables",
        "py_files": "libraries",
        "task_arguments": "arguments",
        "user_arguments": "given",
    },
    "RawReader": {"min_block_size": "smallest"},
    "TfIdfReducer": {"post_count": "posts"},
    "_MRJobStepBase": {"step_index": "number"},
}
#: The options that are hashed even at their defaults. Never add to these.
_HASHED_OPTIONS = "encoding delimiter columns skip_rows values_only sort limit seed".split()  # noqa: SIM905
#: For each module that old pickles name, the current address of each of its classes.
_PICKLED_CLASSES = {
    "mincepie.compat.commands": {"_Lines": "mincepie.compat.streaming.commands._LineChunk"},
    "mincepie.pairs": {"Held": "mincepie.core.pair_mapping.InMemoryResult"},
    "mincepie.readers.names": {"Row": "mincepie.core.column_names.Row"},
    "mincepie.reducers": {"Portion": "mincepie.core.batch.PartialMean"},
}
#: The key in a block's summary of each field of TaskOutput that has been renamed.
SUMMARY_KEYS = {"sections": "parts", "pair_count": "pairs"}

_BUNDLED_MODULES = ("mappers.stackexchange", "mappers.stocks", "mappers.wordcount")
#: The SHA-256 digest of each released file of a checkout that counts as user code.
_RELEASED_FILES = {
    "1ca65cf1465db18700eae9431d0e513d21ef5ec0f254fb334a95aaf9b5a2f3d2": "launch.py",
    "fbff1e960d5e16d7925e83eaae4338085e7716eccfcb740792e178919eabbe63": "mappers/__init__.py",
    "26fc79e3f1df081976d6d779e4f5803aa7419ac4d59b6207e4b443f45d0f7936": "mappers/stackexchange.py",
    "4e8b4d87b6c7027d449c66be86644916c9383ab2ddb85bbf1247d04f9f594ee3": "mappers/stocks.py",
    "9fadada51c3049a60a22d521b503ecad9dd8819ded34fb2e25b10d200e25f291": "mappers/wordcount.py",
}
#: Matches the labels of the class attributes and globals that the released bundled code references.
_BUNDLED_LABEL = (
    r"(_Buckets|_FirstCopies|_OwnersOf|_Weights|_YahooReader|Term|StockChangeMapper|"
    r"WordCountMapper|WordCountReducer)\.\w+|the global (_ASCII_SPACES|_BUCKETS|_SHORT|_STOP_WORDS|"
    r"_TABLED|_TAGS?|_TOTALS|_TYPES|_WIDE_SPACES|_WORD|_check|_conformed|_labels|_not_days|_rows|"
    r"_table|words|BadInput|Counter|Term|pairwise)"
)
#: The released functions that were steps. Only their bytecode, which depends on the Python
#: version, distinguishes them from another job's functions. This is compiled, never executed.
_RELEASED_FUNCTIONS = """
from mincepie import mapreducer
def _by_id(bucket, posts):
    return ((post["Id"], post) for post in posts.to_pylist())
def _title_scores(bucket, posts):
    return _rows(posts, "Title", "Score")
def _owner_scores(bucket, posts):
    owned = posts.drop_null()
    return mapreducer.Columns(owned["OwnerUserId"], owned["Score"])
def _scored(bucket, posts):
    return zip(_rows(posts, "Id", "OwnerUserId", "Title"), posts["Score"].to_pylist(), strict=True)
def _titles(post, score):
    _, owner, title = post
    if owner is not None:
        yield owner, title
def _shares_of_words(owner, titles):
    words = (word for title in titles for word in _WORD.findall(title.lower()))
    counts = Counter(word for word in words if word not in _STOP_WORDS)
    total = counts.total()
    for word, count in counts.items():
        yield word, (owner, count / total)
"""


def get_hashed_name(definition: type | FunctionType) -> str:
    name = definition.__qualname__
    if definition.__module__ in _BUNDLED_MODULES:
        return _HASHED_BUNDLED_NAMES.get(name, name)
    return _HASHED_CLASS_NAMES.get(name, name) if _is_shipped(definition) else name


def get_hashed_state(cls: type, state: Any) -> Any:
    """Return the pickle state of an instance of `cls`, with the hashed attribute names."""
    for base in cls.__mro__:
        names = _HASHED_ATTRIBUTE_NAMES.get(base.__qualname__)
        if names and _is_shipped(base) and isinstance(state, dict):
            state = {names.get(name, name): value for name, value in state.items()}
    return state


def _is_shipped(definition: type | FunctionType) -> bool:
    module_name = str(definition.__module__)
    return module_name.startswith("mincepie.") or module_name in _BUNDLED_MODULES


def get_hashed_options(options: Options, traits: Trait = NONE) -> dict[str, Any]:
    """Return the options with `traits` that affect results, except newer ones at their default."""
    return {
        name: value
        for name, value in vars(options).items()
        if traits in (spec := OPTION_SPECS[name]).traits and NEUTRAL not in spec.traits
        if name in _HASHED_OPTIONS or value != spec.default
    }


def update_names(message: str) -> str:
    """Replace the hashed names in a message about a parameter with the current ones."""
    for name, hashed_name in (_HASHED_CLASS_NAMES | _HASHED_BUNDLED_NAMES).items():
        if hashed_name.startswith("_"):  # a public name may be the user's
            message = message.replace(f" of {hashed_name} ", f" of {name} ")
    return message


def is_released_file(path: str, digest: str) -> bool:
    return digest in _RELEASED_FILES and path.endswith(f"/{_RELEASED_FILES[digest]}")


def find_released_modules(sources: dict[str, str]) -> list[str]:
    """Return the bundled modules that have their released digests in `sources`."""
    files = {_RELEASED_FILES[d] for path, d in sources.items() if is_released_file(path, d)}
    return [name for name in _BUNDLED_MODULES if f"{name.replace('.', '/')}.py" in files]


def compile_released_function(function: FunctionType) -> CodeType | None:
    constants = compile(_RELEASED_FUNCTIONS, __name__, "exec").co_consts
    by_name = {code.co_name: code for code in constants if isinstance(code, CodeType)}
    return by_name.get(get_hashed_name(function))


def drop_bundled_facts(saved: dict[str, str], current: dict[str, str]) -> dict[str, str]:
    """Return `saved` without the facts that only the released bundled code references."""
    pattern = re.compile(rf"({_BUNDLED_LABEL})( \(source \d+\))?")
    return {k: v for k, v in saved.items() if k in current or not pattern.fullmatch(k)}


def register_pickled_modules() -> None:
    """Let a plain `pickle.load` find the classes that have moved."""
    for module_name in _PICKLED_CLASSES:
        module = sys.modules[module_name] = ModuleType(module_name)
        vars(module)["__getattr__"] = partial(_load_pickled_class, module_name)


def _load_pickled_class(module_name: str, class_name: str) -> Any:
    if class_name not in _PICKLED_CLASSES[module_name]:
        raise AttributeError(f"module {module_name!r} has no attribute {class_name!r}")
    module_name, _, class_name = _PICKLED_CLASSES[module_name][class_name].rpartition(".")
    return getattr(importlib.import_module(module_name), class_name)
