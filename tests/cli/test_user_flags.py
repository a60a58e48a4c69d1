"""Flags that a program defines with gflags or absl.flags share the command line."""

from pathlib import Path

import pytest

from tests import scripts
from tests.support import launch, run_command

IMPORTS = {"gflags": "import gflags as flags", "absl": "from absl import flags"}
FLAG_DEFINITIONS = """
flags.DEFINE_integer("factor", 1, "What to multiply by.")
flags.DEFINE_boolean("loud", True, "Whether to shout.")
FLAGS = flags.FLAGS
"""


@pytest.fixture(params=IMPORTS)
def prelude(request):
    return IMPORTS[request.param] + FLAG_DEFINITIONS


@pytest.fixture(params=["fork", "spawn"])
def start_method(request, monkeypatch):
    monkeypatch.setenv("MINCEPIE_START_METHOD", request.param)


def test_flags_passed_to_launch_reach_workers(prelude, start_method):
    body = "yield FLAGS.factor, (FLAGS.loud, FLAGS.input, FLAGS.num_clients, FLAGS.output)"
    after = """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--own")
        own = parser.parse_args().own
        launcher.launch(["job", "--factor", "7", "--noloud", "--input=1", "--num_clients=2"])
        launcher.launch(["job", "--input=1"])
        print("then", own)
    """
    process = run_command(*scripts.write_mapper_script(body, prelude, after), "--own=once")
    assert process.stdout == '7\t[false, "1", 2, null]\n1\t[true, "1", null, null]\nthen once\n'


def test_module_flags_reach_workers(prelude, start_method):
    scripts.write_mapper_script("yield key, FLAGS.factor", prelude, epilogue="")
    assert launch("--factor=3", "--module=job", 1).stdout == "0\t3\n"


def test_run_gives_unparsed_flags_their_defaults(prelude, start_method):
    after = "print(dict(mincepie.run(Mapper, None, Items([0]))))"
    process = run_command(
        *scripts.write_mapper_script("yield key, FLAGS.factor", prelude, after), "--factor=9"
    )
    assert (process.stdout, process.stderr) == ("{0: 1}\n", "")


def test_flags_are_in_help_and_are_checked(prelude):
    required = 'flags.DEFINE_string("model", None, "")\nflags.mark_flag_as_required("model")\n'
    program = scripts.write_mapper_script("yield key, FLAGS.model", prelude + required)
    assert "What to multiply by." in run_command(*program, "--help").stdout
    assert "--model" in run_command(*program, 1, status=2).stderr
    assert "--factor=x" in run_command(*program, 1, "--model=m", "--factor=x", status=2).stderr


@pytest.mark.parametrize("first_import", ["", "from mincepie import launcher\n"])
def test_user_flag_overrides_builtin_flag(prelude, first_import):
    user_flags = """
flags.DEFINE_string("limit", "none", "")
flags.DEFINE_string("input", "", "")
flags.DEFINE_string("output", "", "")
from mincepie import launcher, mapreducer
"""
    program = scripts.write_mapper_script(
        "yield key, FLAGS.limit + FLAGS.input", prelude + user_flags
    )
    path = Path("job.py")
    path.write_text(path.read_text().replace(scripts.IMPORTS, first_import))
    assert run_command(*program, "--limit=1", "--input=2").stdout == "0\t12\n1\t12\n"


def test_launch_inside_absl_app_run():
    after = "from absl import app\napp.run(lambda _: launcher.launch() and None)"
    program = scripts.write_mapper_script(
        "yield key, FLAGS.factor", IMPORTS["absl"] + FLAG_DEFINITIONS, after
    )
    assert run_command(*program, "--factor=4", "--input=1", "--sort=key").stdout == "0\t4\n"


def test_gflags_and_absl_flags_coexist(start_method):
    before = (
        f"{IMPORTS['absl']}{FLAG_DEFINITIONS}import gflags\ngflags.DEFINE_list('names', [], '')"
    )
    program = scripts.write_mapper_script("yield FLAGS.factor, gflags.FLAGS.names", before)
    assert run_command(*program, "--names=a,b", "--factor=2", 1).stdout == '2\t["a", "b"]\n'
