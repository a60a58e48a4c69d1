"""Ranks on two hosts that share the test's directory, but cannot see each other's scratch."""

import os
from pathlib import Path

import pytest

from tests.backends import hosts
from tests.backends.conftest import Launcher, write_script
from tests.backends.test_ranks import SUITE_ARGUMENTS, WORD_COUNT_FLAGS
from tests.support import ROOT, wait_until


def build_mpich_argv(agent):
    host_flags = ["-launcher", "ssh", "-launcher-exec", agent, "-hosts", "nodea,nodeb"]
    return ["env", "UCX_TLS=tcp,self", *hosts.build_mpich_command(), *host_flags]


def build_open_mpi_argv(agent):
    host_flags = (
        "--mca btl self,tcp --mca btl_tcp_if_include eth0 --host nodea:2,nodeb:2 --map-by node"
    )
    return [*hosts.build_open_mpi_command(), "--mca", "plm_rsh_agent", agent, *host_flags.split()]


@pytest.fixture
def host_pair(tmp_path, scratch):
    with hosts.Host("nodea", tmp_path, scratch) as a, hosts.Host("nodeb", tmp_path, scratch) as b:
        a.connect(b)
        yield a, b
        for host in (a, b):
            assert wait_until(
                lambda host=host: not list(host.resolve_path(scratch).glob("mincepie-*")), 5
            )


@pytest.fixture
def mpirun(request, host_pair, tmp_path):
    """Even ranks run on nodea, and odd ones on nodeb."""
    agent = hosts.write_mock_ssh(host_pair, tmp_path / "agent")
    with Launcher(
        [*host_pair[0].prefix, *getattr(request, "param", build_mpich_argv)(agent)]
    ) as launcher:
        yield launcher


each_mpi = pytest.mark.parametrize("mpirun", [build_mpich_argv, build_open_mpi_argv], indirect=True)


@pytest.mark.timeout(900)
def test_behaviour_suite_passes(mpirun):
    completed = mpirun(2, *SUITE_ARGUMENTS, timeout=900, status=None)
    assert completed.returncode == 0, completed.stdout + completed.stderr


@each_mpi
def test_shuffle_data_crosses_network_once(mpirun, host_pair):
    job = write_script("""
        import random, socket, zlib
        def make_random_bytes(n):
            return random.Random(n).randbytes(10_000)
        class Spread(mapreducer.BasicMapper):
            def map(self, key, n):
                time.sleep(0.0005)
                yield n % 200, make_random_bytes(n)
                yield "locations", (socket.gethostname(), self.worker_index)
        def check_values(key, values):
            if key == "locations":
                return sorted(set(values))
            time.sleep(0.005)
            return values == [make_random_bytes(n) for n in range(key, 2000, 200)]
        result = dict(mincepie.run(Spread, check_values, Items(range(2000))))
        print(result.pop("locations"), sum(result.values()))
    """)
    locations = "[('nodea', 0), ('nodea', 1), ('nodeb', 0), ('nodeb', 1)]"
    assert mpirun(4, job).stdout == f"{locations} 200\n"
    # Input and output are tiny. Of the 20 MB between them, about a quarter crosses each way, once.
    assert min(host_pair[0].read_traffic()) > 1_000_000
    assert sum(host_pair[0].read_traffic()) < 20_000_000


HUGE = """
    import hashlib, socket
    from mincepie.backends.mpi.transport import MpiTransport
    from mincepie.storage import remote_store
    SIZE, remote_store.MAX_MESSAGE_BYTES = int(sys.argv[1]), int(sys.argv[2])
    send = MpiTransport.send_message
    def send_bounded(transport, rank, message):
        import pickle
        assert len(pickle.dumps(message)) < remote_store.MAX_MESSAGE_BYTES + 4096
        send(transport, rank, message)
    MpiTransport.send_message = send_bounded
    def make_value():
        return bytes(range(251)) * (SIZE // 251 + 1)
    def emit_on_remote_host(key, _):
        time.sleep(0.2)
        if socket.gethostname() == "nodeb" and not os.path.exists("emitted"):
            open("emitted", "w").close()
            yield "huge", make_value()
    def compare_value(key, values):
        (received,) = values
        return socket.gethostname(), len(received) > SIZE, received == make_value()
    print(mincepie.run(emit_on_remote_host, compare_value, Items(range(4)))["huge"])
"""


@each_mpi
def test_value_larger_than_message_limit_arrives_intact(mpirun):
    assert mpirun(2, write_script(HUGE), 5 << 20, 64 << 10).stdout == "('nodea', True, True)\n"


@pytest.mark.skipif("MINCEPIE_HUGE" not in os.environ, reason="takes 13 GB; set MINCEPIE_HUGE")
@each_mpi
def test_value_larger_than_2_gib_arrives_intact(mpirun, host_pair):
    assert (
        mpirun(2, write_script(HUGE), 2 << 30, 8 << 20, timeout=280).stdout
        == "('nodea', True, True)\n"
    )
    assert host_pair[0].read_traffic()[0] > 2 << 30


@pytest.mark.parametrize("flag", ["--reducer=SumReducer", "--job=Total"])
def test_stdin_reaches_remote_host(mpirun, flag):
    job = write_script("""
        import socket
        @mapreducer.REGISTER_DEFAULT_MAPPER
        class HostCounter(mapreducer.BasicMapper):
            reader = "FileReader"
            def map(self, key, line):
                time.sleep(0.02)
                yield "sum", int(line)
                self.count(socket.gethostname())
        @mapreducer.REGISTER_JOB
        class Total(mapreducer.BasicJob):
            def run(self, input):
                return mincepie.run(HostCounter, "SumReducer", input)
        print(sorted(launcher.launch().counters))
    """)
    completed = mpirun(2, job, flag, "-", input="\n".join(map(str, range(40))))
    assert completed.stdout == "sum\t780\n['nodea', 'nodeb']\n"


def test_corrupt_remote_block_is_recomputed(mpirun):
    job = write_script("""
        import glob, socket
        class BlockTruncator(mapreducer.BasicMapper):
            def map(self, key, n):
                time.sleep(0.05)
                blocks = glob.glob(os.environ["TMPDIR"] + "/mincepie-*@1/map/*.block")
                if len(blocks) and not os.path.exists("truncated"):
                    open("truncated", "w").close()
                    os.truncate(blocks[0], 10)
                self.count("records")
                yield n % 3, n
        result = mincepie.run(BlockTruncator, "SumReducer", Items(range(30)))
        print(dict(result), result.counters)
    """)
    completed = mpirun(2, job)
    assert completed.stdout == "{0: 135, 1: 145, 2: 155} {'records': 30}\n"
    assert "computing it again" in completed.stderr


def test_results_feed_steps_and_part_files_on_either_host(mpirun):
    job = write_script("""
        def expand_range(key, n):
            time.sleep(0.02)
            return ((n * 20_000 + offset, "x" * 20) for offset in range(20_000))
        items = Items(list(range(15)))
        first = mincepie.run(expand_range, "FirstElementReducer", items, output="out/")
        for launch in ("mpi", "local", "inline"):
            print(mincepie.run(lambda k, v: [(0, k)], "SumReducer", first, launch=launch)[0])
    """)
    assert mpirun(2, job).stdout == f"{sum(range(300_000))}\n" * 3
    written = "".join(path.read_text() for path in sorted(Path("out").glob("part-*")))
    assert written == "".join(f"{n}\t{'x' * 20}\n" for n in range(300_000))


@pytest.mark.parametrize("flag", ["--checkpoint", "--scratch"])
def test_directory_missing_on_one_host_is_reported(mpirun, host_pair, scratch, flag):
    host_pair[0].resolve_path(scratch).joinpath("mine").mkdir(0o700)
    Path("a.txt").write_text("a")
    Path("b.txt").write_text("b")
    completed = mpirun(
        2, ROOT / "launch.py", *WORD_COUNT_FLAGS, f"{flag}={scratch}/mine", "?.txt", status=2
    )
    assert flag in completed.stderr
    assert "on nodeb" in completed.stderr
