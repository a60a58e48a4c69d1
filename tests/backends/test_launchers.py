"""Every launcher runs exactly one job or fails. Launchers that are not installable are mocked."""

import json
import sys
from pathlib import Path

import pytest

from tests.backends import hosts
from tests.backends.conftest import write_script
from tests.backends.test_failures import FAULTY_SCRIPT
from tests.support import run_command

#: The variables of rank {rank} among three on one host.
VARIABLES = {
    "pals": {"PALS_RANKID": "{rank}", "PALS_LOCAL_SIZE": "3", "PALS_APID": "a1"},
    "aprun": {"ALPS_APP_PE": "{rank}"},
    "prterun": {"PMIX_RANK": "{rank}", "PMIX_NAMESPACE": "prterun@1"},
    "flux": {"FLUX_TASK_RANK": "{rank}", "FLUX_JOB_SIZE": "3"},
    "jsrun": {"JSM_NAMESPACE_RANK": "{rank}", "JSM_NAMESPACE_SIZE": "3"},
    "mpirun_rsh": {"MV2_COMM_WORLD_RANK": "{rank}", "MV2_COMM_WORLD_SIZE": "3"},
}

#: Prints the number of ranks, and what a job in a child of a worker and of rank 0 runs on.
JOB = """
    import subprocess
    CHILD = (
        "import sys, mincepie; mincepie.run('IdentityMapper', None, {1: 2}, num_clients=1);"
        "print('mpi' if 'mpi4py.MPI' in sys.modules else 'local', end='')"
    )
    def run_child(key, value):
        yield key, subprocess.check_output([sys.executable, "-c", CHILD], text=True)
    result = mincepie.run(run_child, None, Items([0]))
    backend = mincepie.backends.mpi
    rank_count = backend.count_ranks() if backend.is_joined() else "local"
    print(rank_count, result[0], dict(run_child(0, 0))[0])
"""

#: Initialises MPI under Hydra, then runs a script with another launcher's variables instead.
SIMULATOR = """\
import json, os, runpy, sys
from mpi4py import MPI
for name in [name for name in os.environ if name.startswith(("PMI_", "MPI_LOCAL"))]:
    del os.environ[name]
for name, value in json.loads(sys.argv[1]).items():
    os.environ[name] = value.format(rank=MPI.COMM_WORLD.rank)
runpy.run_path(sys.argv[2], run_name="__main__")
"""


def build_pmi_port_command():
    return [*hosts.build_mpich_command(), "-pmi-port"]


with_pmi_port = pytest.mark.parametrize("mpirun", [build_pmi_port_command], indirect=True)


@with_pmi_port
def test_pmi_port_is_one_job(mpirun):
    assert mpirun(3, write_script(JOB)).stdout == "3 local local\n"


@with_pmi_port
@pytest.mark.parametrize("location", ["import-0", "import-2"])
def test_pmi_port_exception_before_join_ends_every_rank(mpirun, location):
    job = write_script(f"    RANK = os.environ['PMI_ID']{FAULTY_SCRIPT}")
    process = mpirun(3, job, location, status=None, timeout=60)
    assert process.returncode != 0
    assert f"ValueError: trouble in {location}" in process.stderr


@pytest.mark.parametrize("launcher", VARIABLES)
def test_simulated_launcher_is_one_job(mpirun, launcher):
    Path("simulator.py").write_text(SIMULATOR)
    process = mpirun(3, "simulator.py", json.dumps(VARIABLES[launcher]), write_script(JOB))
    assert process.stdout == "3 local local\n"


def run_with_variables(host, variables, *arguments, **options):
    assignments = [f"{name}={value}" for name, value in variables.items()]
    prefix = host.prefix if host else ()
    return run_command(*prefix, "env", *assignments, sys.executable, *arguments, **options)


@pytest.mark.parametrize(("launcher", "rank"), [("pals", 0), ("flux", 0), ("aprun", 2)])
def test_launcher_of_another_mpi_is_refused(host, launcher, rank):
    variables = {name: value.format(rank=rank) for name, value in VARIABLES[launcher].items()}
    process = run_with_variables(host, variables, write_script(JOB), status=1)
    assert process.stdout == ""
    assert "ranks were started, but MPICH sees 1; load the launcher's own MPI" in process.stderr


def test_single_flux_task_runs_local_job(host):
    variables = {"FLUX_TASK_RANK": 0, "FLUX_JOB_SIZE": 1, "PALS_RANKID": 0}
    assert run_with_variables(host, variables, write_script(JOB)).stdout == "local local local\n"


def test_local_worker_keeps_rank_variable_and_detects_only_nested_launch(host):
    job = write_script("""
        from mincepie.backends.mpi.environment import get_world_size
        def report_sizes(key, value):
            yield "inherited", (os.environ["PALS_RANKID"], get_world_size())
            os.environ["PALS_APID"] = "nested"
            yield "nested", get_world_size()
        if __name__ == "__main__":
            print(dict(mincepie.run(report_sizes, None, Items([0]), launch="local")))
    """)
    process = run_with_variables(host, {"PALS_RANKID": 1, "PALS_APID": "outer"}, job)
    assert process.stdout == "{'inherited': ('1', 0), 'nested': 2}\n"


def test_ranks_do_not_each_submit_batch_job(mpirun):
    job = write_script("os.environ['PATH'] = ''; launcher.launch()")
    process = mpirun(2, job, "--mapper=IdentityMapper", "--launch=slurm", "x", status=2)
    assert process.stderr.count("each of the 2 ranks would submit the whole job") == 1
