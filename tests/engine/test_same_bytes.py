"""Every writer gives the same bytes, whatever the workers, the budget and the hash seed."""

import os
from pathlib import Path

from tests import scripts
from tests.support import run_command

PROGRAM = """
import collections, dataclasses, numpy

@dataclasses.dataclass(frozen=True)
class Tags:
    names: frozenset

def emit_sets(key, n):
    time.sleep(0.001)
    word, letters = f"word{n % 3}", frozenset("abcdefgh"[: n % 4 + 4])
    values = [(word, word), {"set": set(letters)}, collections.Counter([word]), Tags(letters)]
    for output_key in (word, (word, word), letters, (letters,), Tags(letters)):
        yield output_key, values[n % 4]
    yield "arrays", numpy.arange(2)

for writer in ("Tsv", "Csv", "JsonLines", "MRJob", "Pickle", "Basic"):
    options = eval(sys.argv[2]) | {"writer": f"{writer}Writer"}
    output = f"{sys.argv[1]}/{writer}"
    mincepie.run(emit_sets, "IdentityReducer", Items(range(24)), output=output, **options)
"""


def test_sets_and_shared_objects_have_deterministic_output():
    program, outputs = scripts.write_script(PROGRAM), []
    for seed, options in enumerate([{"launch": "inline"}, {"num_clients": 3, "memory": "1M"}], 1):
        os.mkdir(str(seed))
        run_command(*program, seed, options, env={**os.environ, "PYTHONHASHSEED": str(seed)})
        outputs.append({path.name: path.read_bytes() for path in Path(str(seed)).iterdir()})
    assert len(outputs[0]) == 6
    assert [name for name in outputs[0] if outputs[0][name] != outputs[1][name]] == []
