"""A real Slurm of one node, in a network namespace."""

import os
import pty
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.backends import hosts
from tests.backends.conftest import write_script
from tests.backends.test_failures import BLOCKING_SCRIPT, EXPECTED_SUMS
from tests.compat.support import write_script as write_mrjob_script
from tests.compat.test_mrjob_scripts import WORD_COUNT_BODY
from tests.support import ROOT, require, run_command, wait_until

CONFIGURATION = """\
ClusterName=test
SlurmctldHost=nodea
SlurmUser=root
AuthInfo=socket={0}/munge.sock
StateSaveLocation={0}
SlurmdSpoolDir={0}
SlurmctldPidFile={0}/slurmctld.pid
SlurmdPidFile={0}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
ReturnToService=2
KillWait=2
LaunchParameters=use_interactive_step
NodeName=nodea CPUs=8 RealMemory=8000
PartitionName=usual Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
"""
DAEMON_SCRIPT = """
mungekey --create --keyfile munge.key
munged --foreground --key-file "$PWD/munge.key" --socket "$PWD/munge.sock" \
  --pid-file "$PWD/munged.pid" --seed-file "$PWD/munge.seed" &
while [ ! -S munge.sock ]; do sleep 0.05; done
slurmctld -D &
slurmd -D &
wait
"""
#: On the host's private /mnt, since munged requires a world-searchable path.
SLURM_DIRECTORY = "/mnt/slurm"


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    require(all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged"))), "Slurm and munge")
    directory = tmp_path_factory.mktemp("slurm")
    with hosts.Host("nodea", directory, "/mnt") as host, open(directory / "log", "w") as log:
        host.connect(host)
        host.resolve_path(SLURM_DIRECTORY).mkdir()
        host.resolve_path(f"{SLURM_DIRECTORY}/slurm.conf").write_text(
            CONFIGURATION.format(SLURM_DIRECTORY)
        )
        # In a PID namespace, so that every job ends with the daemons.
        pid_namespace = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
        argv = [
            *build_prefix(host),
            "env",
            "-C",
            SLURM_DIRECTORY,
            *pid_namespace,
            "bash",
            "-c",
            DAEMON_SCRIPT,
        ]
        with subprocess.Popen(argv, stdout=log, stderr=log) as daemons:
            try:
                state = (*build_prefix(host), "sinfo", "-ho", "%t")
                ready = wait_until(lambda: run_command(*state, status=None).stdout == "idle\n", 60)
                assert ready, (directory / "log").read_text()
                yield host
            finally:
                daemons.kill()


def build_prefix(host):
    return [*host.prefix, f"SLURM_CONF={SLURM_DIRECTORY}/slurm.conf"]


@pytest.fixture
def slurm(node, scratch):
    """Runs a command on the login node. No job or log directory may remain afterwards."""

    def run_on_login_node(*argv, **options):
        return run_command(*build_prefix(node), *argv, **options)

    def start_process(*argv):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(
            subprocess.Popen([*build_prefix(node), *argv], stdin=subprocess.DEVNULL, **pipes)
        )
        return processes[-1]

    processes = []
    run_on_login_node.start = start_process
    yield run_on_login_node
    ended = wait_until(lambda: not run_on_login_node("squeue", "-h").stdout, 15)
    for process in processes:
        with process:
            process.kill()
    run_on_login_node("scancel", "--me")
    assert ended
    assert not list(Path().glob(".mincepie-*"))


COUNT_FORK_SERVERS = """
    @mapreducer.REGISTER_DEFAULT_MAPPER
    class ParentPidMapper(mapreducer.BasicMapper):
        reader = "IterateReader"
        def map(self, key, value):
            time.sleep(0.05)
            yield "fork_servers", os.getppid()
    launcher.launch(["job", "--input=12", "--reducer=CountDistinctReducer", *sys.argv[1:]])
    print("the end")
"""


def get_library_variables(name):
    return [hosts.OPEN_MPI_LIBRARY] if name == "pmix" and hosts.build_open_mpi_command() else []


@pytest.mark.parametrize("pmi_type", ["pmi2", "pmix"])
def test_srun_is_detected(slurm, pmi_type):
    completed = slurm(
        *get_library_variables(pmi_type),
        "srun",
        f"--mpi={pmi_type}",
        "-n3",
        sys.executable,
        write_script(COUNT_FORK_SERVERS),
    )
    assert completed.stdout == "fork_servers\t3\nthe end\n"


def test_srun_without_pmi_is_refused(slurm):
    completed = slurm(
        "srun", "--mpi=none", "-n4", sys.executable, write_script(COUNT_FORK_SERVERS), status=None
    )
    assert (completed.returncode != 0, completed.stdout) == (True, "")
    assert completed.stderr.count("--mpi=pmi2") == 1


def test_launch_local_runs_one_job_per_task(slurm):
    completed = slurm(
        "srun",
        "--mpi=none",
        "-n2",
        sys.executable,
        write_script(COUNT_FORK_SERVERS),
        "--launch=local",
    )
    assert completed.stdout.count("the end") == 2


def test_python_in_batch_job_runs_locally(slurm):
    command_line = shlex.join([sys.executable, write_script(COUNT_FORK_SERVERS)])
    slurm("sbatch", "-n4", "--output=stdout", "--error=log", f"--wrap={command_line}")
    assert wait_until(lambda: not slurm("squeue", "-h").stdout)
    assert Path("stdout").read_text() == "fork_servers\t1\nthe end\n"


def test_mpirun_in_batch_job_is_one_job(slurm):
    command_line = shlex.join(
        map(
            str,
            [
                *hosts.build_mpich_command(),
                "-n",
                3,
                sys.executable,
                write_script(COUNT_FORK_SERVERS),
            ],
        )
    )
    slurm("sbatch", "-n3", "--output=stdout", "--error=log", f"--wrap={command_line}")
    assert wait_until(lambda: not slurm("squeue", "-h").stdout)
    assert Path("stdout").read_text() == "fork_servers\t3\nthe end\n"


def test_rank_death_under_srun_aborts_other_ranks(slurm):
    job = write_script("""
        import psutil
        def kill_rank_one(key, value):
            rank = psutil.Process().parent().parent()
            rank.kill() if os.environ["SLURM_PROCID"] == "1" else time.sleep(600)
        mincepie.run(kill_rank_one, None, Items(range(2)))
    """)
    completed = slurm("srun", "--mpi=pmi2", "-n2", sys.executable, job, status=None, timeout=60)
    assert completed.returncode != 0
    slurm(
        sys.executable, write_script(COUNT_FORK_SERVERS)
    )  # removes the killed run's scratch files


@pytest.mark.parametrize(
    ("pmi_type", "directory"), [("pmi2", "it's 1%j $(odd)"), ("pmix", '"%j" \\x')]
)
def test_submitted_job_handles_special_characters_in_path(slurm, pmi_type, directory, monkeypatch):
    os.mkdir(directory)
    monkeypatch.chdir(directory)
    os.mkdir("code")
    job = write_script(f"    os.chdir('code'){COUNT_FORK_SERVERS}", "code/my job's.py")
    flags = ("--launch=slurm", "--num_clients=3", "--sbatch_args=-J 'two words' --time=5")
    completed = slurm(*get_library_variables(pmi_type), sys.executable, job, *flags)
    assert completed.stdout == "fork_servers\t3\nthe end\n"
    assert "Slurm job" in completed.stderr
    assert "two words" in slurm("squeue", "--states=all", "-o", "%j").stdout


SUBMIT_FLAGS = ("--launch=slurm", "--num_clients=2")


@pytest.mark.parametrize(
    ("source", "status", "message"),
    [
        ("launcher.launch([*sys.argv, '--input=x'])", 2, "IterateReader"),
        ("launcher.launch(); sys.exit(7)", 7, ""),
        ("launcher.launch(); raise ValueError('late')", 1, "ValueError: late"),
        ("launcher.launch(); os.kill(os.getpid(), 9)", None, ""),
    ],
)
def test_exit_status_and_log_are_forwarded(slurm, source, status, message):
    flags = ("--mapper=IdentityMapper", "--reader=IterateReader", "--input=3")
    completed = slurm(sys.executable, write_script(source), *SUBMIT_FLAGS, *flags, status=status)
    assert completed.returncode != 0
    assert message in completed.stderr


def install_mock_sbatch(body):
    os.mkdir("bin")
    Path("bin/sbatch").write_text(f"#!/bin/sh\n{body}\n")
    Path("bin/sbatch").chmod(0o755)
    return f"PATH={os.getcwd()}/bin:{os.environ['PATH']}"


def test_sbatch_warning_does_not_fail_job(slurm):
    real_sbatch = shutil.which("sbatch")
    path = install_mock_sbatch(
        f'echo "down on May 4" >&2; echo "2 days left"; exec {real_sbatch} "$@"'
    )
    completed = slurm(path, sys.executable, write_script(COUNT_FORK_SERVERS), *SUBMIT_FLAGS)
    assert completed.stdout == "fork_servers\t2\nthe end\n"
    assert "down on May 4" in completed.stderr


@pytest.mark.parametrize(
    ("body", "message"), [("exit 0", "no job ID"), ("echo 987654", "before rank 0 reported")]
)
def test_sbatch_without_submission_fails(slurm, body, message):
    assert (
        message
        in slurm(
            install_mock_sbatch(body),
            sys.executable,
            write_script(COUNT_FORK_SERVERS),
            *SUBMIT_FLAGS,
            status=1,
        ).stderr
    )


def test_invalid_submission_is_refused(slurm):
    job = (sys.executable, ROOT / "launch.py", "--mapper=WordCountMapper", *SUBMIT_FLAGS)
    assert "invalid partition" in slurm(*job, "x", "--sbatch_args=-p nowhere", status=1).stderr
    for pipe in ("-", "/dev/stdin", "/dev/fd/63"):
        assert "save it to a file" in slurm(*job, f"--input={pipe}", status=2).stderr
    assert "needs sbatch" in slurm("PATH=", *job, "x", status=2).stderr


def test_mrjob_stdin_input_is_refused(slurm):
    require(find_spec("mrjob"), "mrjob")
    job = (
        ROOT / "launch.py",
        f"--mrjob={write_mrjob_script(WORD_COUNT_BODY)}",
        *SUBMIT_FLAGS,
        "--",
        "-",
    )
    assert "save it to a file" in slurm(sys.executable, *job, input="a\n", status=2).stderr


def start_blocked_job(slurm, *flags):
    job = (
        write_script(BLOCKING_SCRIPT),
        "--reducer=SumReducer",
        "--input=1000",
        "--output=out.tsv",
    )
    process = slurm.start(sys.executable, *job, *SUBMIT_FLAGS, *flags)
    assert wait_until(lambda: len(list(Path().glob("stuck-*"))) == 2, 60)
    return process, slurm("squeue", "-ho", "%i").stdout.strip()


def preempt_jobs(slurm):
    slurm("srun", "--partition=urgent", "--mpi=none", "-n8", "touch", "go")


def test_sigint_cancels_job(slurm):
    process, job_id = start_blocked_job(slurm)
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 128 + signal.SIGINT
    state = ("squeue", "--states=all", "-ho", "%T", "-j", job_id)
    assert wait_until(lambda: slurm(*state).stdout == "CANCELLED\n")


def test_cancelled_job_fails_without_resubmission(slurm):
    process, job_id = start_blocked_job(slurm, "--checkpoint=saved")
    slurm("scancel", job_id)
    assert process.wait(60) != 0
    assert not re.search("again|resubmitted", process.stderr.read())


@pytest.mark.parametrize("state", ["PREEMPTED", "TIMEOUT"])
def test_interrupted_job_resumes_from_checkpoint(slurm, state):
    process, job_id = start_blocked_job(slurm, "--checkpoint=saved", "--sbatch_args=--time=5")
    if state == "PREEMPTED":
        preempt_jobs(slurm)
    else:
        slurm("scontrol", "update", f"JobId={job_id}", "TimeLimit=0:01", "EndTime=now")
        assert wait_until(lambda: not slurm("squeue", "-htR", "-j", job_id).stdout, 90)
        Path("go").touch()
    stdout, stderr = process.communicate(timeout=90)
    assert (process.returncode, stdout) == (0, "{'records': 1000}\n"), stderr
    assert f"ended as {state}; submitting it again" in stderr
    assert "keeping" in stderr
    assert Path("out.tsv").read_text() == EXPECTED_SUMS


@pytest.mark.parametrize(
    ("flags", "message"),
    [((), "with --checkpoint"), (("--checkpoint=saved",), "without finishing")],
)
def test_interrupted_job_without_saved_tasks_fails(slurm, flags, message):
    job = write_script(BLOCKING_SCRIPT.replace("self.calls > 3", "True"))
    process = slurm.start(sys.executable, job, "--input=1000", *SUBMIT_FLAGS, *flags)
    assert wait_until(Path("stuck-0").exists, 60)
    preempt_jobs(slurm)
    assert process.wait(60) == 1
    assert message in process.stderr.read()


def format_expected_output(rank_count):
    return f"fork_servers\t{rank_count}\nthe end\n"


def run_on_terminal(node, *arguments, terminal_input=""):
    """Run a command on a pseudo-terminal; return its exit status and output."""
    master, slave = pty.openpty()
    os.set_blocking(master, False)
    argv = [
        "setsid",
        "--ctty",
        "--wait",
        *build_prefix(node),
        "SHELL=/bin/bash",
        "HISTFILE=",
        *arguments,
    ]
    output = bytearray()

    def has_exited():
        status = process.poll()
        with suppress(BlockingIOError):
            while True:
                output.extend(os.read(master, 65536))
        return status is not None

    with subprocess.Popen(argv, stdin=slave, stdout=slave, stderr=slave) as process:
        try:
            os.write(master, terminal_input.encode())
            assert wait_until(has_exited, 60), output.decode()
        finally:
            process.kill()
            os.close(master)
            os.close(slave)
    return process.returncode, output.decode().replace("\r\n", "\n")


SALLOC = ("salloc", "-n3")
PTY_SHELL = ("srun", "-n4", "--mpi=pmi2", "--pty", "bash", "--norc")


def run_in_shell(node, shell, command_line):
    """Type `command_line` into an interactive shell, where {job} is the job's command."""
    command_line = command_line.format(job=f"{sys.executable} {write_script(COUNT_FORK_SERVERS)}")
    terminal_input = f'test "$SLURM_PTY_PORT" && {command_line}; exit\n'
    return run_on_terminal(node, *shell, terminal_input=terminal_input)


@pytest.mark.parametrize(
    ("shell", "command_line", "rank_count"),
    [
        (SALLOC, "srun -n3 --mpi=pmi2 {job} > stdout", 3),
        (SALLOC, "srun -n3 --mpi=pmi2 sh -c 'timeout 60 {job}; true' > stdout", 3),
        (SALLOC, "sbatch -W -n3 -o stdout -e log --wrap='srun --mpi=pmi2 {job}'", 3),
        (SALLOC, "{job} > stdout", 1),
        (SALLOC, "{job} --launch=slurm --num_clients=3 > stdout", 3),
        (SALLOC, f"{Path(sys.executable).parent}/mpiexec.gforker -n 2 {{job}} > stdout", 2),
        (PTY_SHELL, "{job} > stdout", 1),
        (("srun", "-n4", "--mpi=pmix", "--pty", "bash"), "{job} > stdout", 1),
        (PTY_SHELL, "{job} --launch=mpi > stdout", 1),
        (PTY_SHELL, 'echo "$({job})" > stdout', 1),
        (PTY_SHELL, "setsid --fork {job} < /dev/null | cat > stdout", 1),
        (PTY_SHELL, "srun --overlap -n3 {job} > stdout", 3),
        (PTY_SHELL, "sbatch -W -n2 -o stdout -e log --wrap='exec {job}'", 1),
        (PTY_SHELL, "{job} --launch=slurm --num_clients=2 > stdout", 2),
    ],
)
def test_interactive_shell_starts_one_job(slurm, node, shell, command_line, rank_count):
    status, output = run_in_shell(node, shell, command_line)
    assert status == 0, output
    assert Path("stdout").read_text() == format_expected_output(rank_count)


@pytest.mark.parametrize("shell", [SALLOC, PTY_SHELL])
def test_srun_without_pmi_is_refused_in_interactive_shell(slurm, node, shell):
    status, output = run_in_shell(node, shell, "srun --overlap -n2 --mpi=none {job} > stdout")
    assert status != 0
    assert output.count("2 tasks that cannot reach each other") == 1
    assert Path("stdout").read_text() == ""


def test_python_prompt_under_srun_pty_runs_local_job(slurm, node):
    terminal_input = (
        "import mincepie; print(dict(mincepie.run('IdentityMapper', None, {6: 6 * 7})))\n"
    )
    argv = ("srun", "-n2", "--mpi=pmi2", "--pty", sys.executable)
    status, output = run_on_terminal(node, *argv, terminal_input=f"{terminal_input}exit()\n")
    assert status == 0, output
    assert "{6: 42}" in output


@pytest.mark.parametrize("wrapper", [(), ("sh", "-c", 'timeout 60 "$@"; exit', "sh")])
def test_srun_pty_with_several_tasks_is_refused(slurm, node, wrapper):
    argv = (
        "srun",
        "-n2",
        "--mpi=pmi2",
        "--pty",
        *wrapper,
        sys.executable,
        write_script(COUNT_FORK_SERVERS),
    )
    status, output = run_on_terminal(node, *argv, "--output=out.tsv")
    assert status != 0
    assert "remove --pty, or give --launch=mpi" in output
    assert not Path("out.tsv").exists()


def test_srun_pty_with_launch_mpi_is_one_job(slurm, node):
    argv = (
        "srun",
        "-n2",
        "--mpi=pmi2",
        "--pty",
        sys.executable,
        write_script(COUNT_FORK_SERVERS),
        "--launch=mpi",
    )
    status, output = run_on_terminal(node, *argv, "--output=out.tsv")
    assert status == 0, output
    assert Path("out.tsv").read_text() == "fork_servers\t2\n"


def test_batch_script_submitted_by_task_runs_local_job(slurm):
    script = write_script(COUNT_FORK_SERVERS)
    submit = f"sbatch -W -n1 -o stdout -e log --wrap='{sys.executable} {script}'"
    slurm("srun", "-n2", "--mpi=pmi2", "sh", "-c", f"[ $SLURM_PROCID = 1 ] || {submit}")
    assert Path("stdout").read_text() == format_expected_output(1)


def list_job_ids(slurm):
    return set(slurm("squeue", "--states=all", "-ho", "%i").stdout.split())


def test_tasks_do_not_each_submit_job(slurm):
    earlier_ids = list_job_ids(slurm)
    completed = slurm(
        "srun",
        "-n2",
        "--mpi=pmi2",
        sys.executable,
        write_script(COUNT_FORK_SERVERS),
        *SUBMIT_FLAGS,
        status=None,
    )
    assert completed.returncode != 0
    assert completed.stderr.count("each of the 2 ranks would submit the whole job") == 1
    assert len(list_job_ids(slurm) - earlier_ids) == 1  # srun's own


@pytest.mark.parametrize(
    ("variables", "sbatch_args"),
    [((), "--quiet"), ((), "-OQW --qui --wait"), (("SBATCH_ARRAY_INX=0-2", "SBATCH_WAIT=1"), "")],
)
def test_sbatch_settings_leave_one_job(slurm, variables, sbatch_args):
    earlier_ids = list_job_ids(slurm)
    completed = slurm(
        *variables,
        sys.executable,
        write_script(COUNT_FORK_SERVERS),
        *SUBMIT_FLAGS,
        f"--sbatch_args={sbatch_args}",
    )
    assert completed.stdout == format_expected_output(2)
    assert len(list_job_ids(slurm) - earlier_ids) == 1


@pytest.mark.parametrize("option", ["--array=0-2", "--test-only"])
def test_sbatch_option_is_refused_before_submission(slurm, option):
    earlier_ids = list_job_ids(slurm)
    completed = slurm(
        sys.executable,
        write_script(COUNT_FORK_SERVERS),
        *SUBMIT_FLAGS,
        f"--sbatch_args={option}",
        status=2,
    )
    assert f"--sbatch_args: {option}" in completed.stderr
    assert list_job_ids(slurm) <= earlier_ids


def test_job_is_followed_when_sbatch_prints_no_id(slurm):
    path = install_mock_sbatch(f'exec {shutil.which("sbatch")} "$@" > /dev/null')
    assert slurm(
        path, sys.executable, write_script(COUNT_FORK_SERVERS), *SUBMIT_FLAGS
    ).stdout == format_expected_output(2)


def test_job_is_cancelled_when_sbatch_fails_after_submission(slurm):
    real_sbatch = shutil.which("sbatch")
    path = install_mock_sbatch(
        f'{real_sbatch} --hold "$@" > /dev/null; echo "Socket timed out" >&2; exit 1'
    )
    completed = slurm(
        path, sys.executable, write_script(COUNT_FORK_SERVERS), *SUBMIT_FLAGS, status=1
    )
    assert "Socket timed out" in completed.stderr
    assert slurm("squeue", "-h").stdout == ""


def test_sigterm_cancels_job_despite_wait_option_and_scancel_filter(slurm):
    flags = (*SUBMIT_FLAGS, "--sbatch_args=--wait --hold")
    process = slurm.start(
        "SCANCEL_PARTITION=urgent", sys.executable, write_script(COUNT_FORK_SERVERS), *flags
    )
    assert wait_until(lambda: slurm("squeue", "-h").stdout)
    process.terminate()
    assert process.wait(30) == 128 + signal.SIGTERM
    assert slurm("squeue", "-h").stdout == ""
