"""What a script did before its job changes neither the result nor whether the job runs."""

import functools
import http.server
import io
import os
import pickle
import re
import threading
from contextlib import nullcontext
from pathlib import Path
from textwrap import dedent

import pytest

from mincepie.workers import job_serialization, openmp
from mincepie.workers.pickler import ScriptPickler
from tests import dask_cluster, scripts
from tests.backends import hosts
from tests.support import run_command

BACKENDS = ["fork", "spawn", "mpi", "dask"]
PICKLING_BACKENDS = ["spawn", "mpi", "dask"]

PROLOGUE = """
import functools, logging, threading
run = functools.partial(mincepie.run, num_clients=2, **{options!r})

def wait_for_two_workers(name):
    open(f"{{name}}-{{os.getpid()}}", "w").close()
    while sum(entry.startswith(name + "-") for entry in os.listdir()) < 2:
        time.sleep(0.01)
"""


@pytest.fixture(scope="module", autouse=True)
def servers(request, tmp_path_factory):
    """Start the Dask cluster and the MPI host before the fixture that looks for leaked children."""
    items = [item for item in request.session.items if item.module is request.module]
    items = [item for item in items if hasattr(item, "callspec")]
    selected = {item.callspec.params.get("run_script") for item in items}
    needs_host = "mpi" in selected and hosts.can_create_namespaces()
    with (
        hosts.Host("localhost", tmp_path_factory.mktemp("host"))
        if needs_host
        else nullcontext() as host,
        dask_cluster.start_cluster([2]) if "dask" in selected else nullcontext() as cluster,
    ):
        yield host, cluster


@pytest.fixture
def run_script(request, servers, monkeypatch):
    """Run a script whose `run` has two workers. "spawn" is caused by a thread, as tqdm's does."""
    backend, (host, cluster) = request.param, servers
    monkeypatch.delenv("MINCEPIE_START_METHOD", raising=False)
    prologue = PROLOGUE.format(options={"address": cluster.address} if backend == "dask" else {})
    if backend == "spawn":
        prologue += "threading.Thread(target=time.sleep, args=[600], daemon=True).start()\n"
    launcher = (
        [*(host.prefix if host else ()), *hosts.build_mpich_command(), "-n", 2]
        if backend == "mpi"
        else []
    )

    def run_source(source, **options):
        return run_command(*launcher, *scripts.write_script(prologue + dedent(source)), **options)

    return run_source


def parametrize_backends(*names):
    return pytest.mark.parametrize("run_script", names, indirect=True)


@parametrize_backends(*BACKENDS)
def test_global_file_has_per_worker_offsets(run_script):
    Path("side.bin").write_bytes(bytes(range(100)))
    Path("side.txt").write_bytes("é\r\nb\r\nc\r\n".encode())
    script = """
        BINARY, TEXT = open("side.bin", "rb", 0), open("side.txt", newline="", encoding="utf-8")
        BINARY.seek(7), TEXT.readline()
        def read(key, offset):
            inherited = BINARY.tell(), TEXT.readline()
            BINARY.seek(offset), TEXT.seek(7)
            wait_for_two_workers("seeked")
            yield key, (*inherited, BINARY.read(1)[0], TEXT.readline())
        print(list(run(read, None, Items([10, 20])).values()), BINARY.read(1)[0])
    """
    expected = [(7, "b\r\n", offset, "c\r\n") for offset in (10, 20)]
    assert run_script(script).stdout == f"{expected} 7\n"


@parametrize_backends("fork", "mpi")
def test_archives_deleted_and_read_write_files_have_per_worker_offsets(run_script):
    script = """
        import gzip, random, tarfile, tempfile, zipfile
        DATA, prefix = random.Random(0).randbytes(400_000), f"data{os.getpid()}"
        with open(prefix, "wb") as file, gzip.open(prefix + ".gz", "wb") as compressed:
            file.write(DATA), compressed.write(DATA)
        with zipfile.ZipFile(prefix + ".zip", "w") as a, tarfile.open(prefix + ".tar", "w") as b:
            a.write(prefix), b.add(prefix)
        FILES = [
            zipfile.ZipFile(prefix + ".zip").open(prefix),
            (TAR := tarfile.open(prefix + ".tar")).extractfile(prefix),
            gzip.open(prefix + ".gz"),
            *(open(prefix, mode) for mode in ("rb", "r+b", "a+b")),
            os.fdopen(os.open(prefix, os.O_RDONLY), "rb"),
            tempfile.TemporaryFile(),
        ]
        FILES[-1].write(DATA)
        os.remove(prefix)
        def read(key, offset):
            for file in FILES:
                file.seek(offset)
            wait_for_two_workers("seeked")
            yield key, [file.read(99_000) == DATA[offset : offset + 99_000] for file in FILES]
        print(list(run(read, None, Items([100_000, 200_000])).values()), FILES[-1].tell())
    """
    assert run_script(script).stdout == f"{[[True] * 8] * 2} 400000\n"


@parametrize_backends("fork", "spawn")
def test_replacement_worker_starts_at_driver_offset_in_deleted_file(run_script):
    Path("side.bin").write_bytes(b"abcdef")
    script = """
        FILE = open("side.bin", "rb", 0)
        FILE.read(1), os.remove("side.bin")
        def read(key, value):
            data = FILE.read(2)
            if not os.path.exists("crashed"):
                open("crashed", "w").close(), os._exit(1)
            yield key, data
        print(run(read, None, Items([0]))[0], FILE.read())
    """
    assert run_script(script).stdout == "b'bc' b'bcdef'\n"


@parametrize_backends("fork")
def test_global_output_files_get_every_line_once(run_script):
    script = """
        FILES = [open(f"out{mode}", mode) for mode in ("w", "a", "w+", "a+")]
        def write_line(text):
            for file in FILES:
                print(text, file=file)
        def write(key, value):
            wait_for_two_workers("started")
            write_line(value)
        write_line("header")
        run(write, None, Items(["line", "line"]))
        write_line("footer")
        for file in FILES:
            file.close()
    """
    run_script(script)
    for mode in ("w", "a", "w+", "a+"):
        assert Path(f"out{mode}").read_text() == "header\nline\nline\nfooter\n", mode


@parametrize_backends("fork")
@pytest.mark.parametrize("buffering", [0, -1])
def test_read_write_file_keeps_worker_offset_after_seek_to_end_or_write(run_script, buffering):
    script = f"""
        def read_tail(key, value):
            FILE.seek(0, os.SEEK_END)
            wait_for_two_workers("tail")
            FILE.seek(-2, os.SEEK_CUR)
            yield key, FILE.read(2)
        def restore_offset(key, value):
            if key:
                FILE.seek(0, os.SEEK_END)
            wait_for_two_workers("restore")
            yield key, (FILE.tell(), FILE.read(2))
        def write_and_read(key, value):
            if key:
                FILE.write(b"ab"), FILE.flush()
            wait_for_two_workers("write")
            yield key, FILE.read(2)
        for mapper in (read_tail, restore_offset, write_and_read):
            with open("side.bin", "r+b", {buffering}) as FILE:
                FILE.seek(5)
                print(*run(mapper, None, Items([0, 1])).values())
    """
    Path("side.bin").write_bytes(b"0123456789")
    assert run_script(script).stdout == "b'89' b'89'\n(5, b'56') (10, b'')\nb'ab' b'78'\n"


@parametrize_backends("fork")
def test_workers_append_to_read_write_file_after_seek_to_end(run_script):
    script = """
        FILE = open("out", "r+")
        def append_line(key, value):
            FILE.seek(0, os.SEEK_END)
            wait_for_two_workers("seeked")
            print("line", file=FILE, flush=True)
            os.fsync(FILE.fileno())
        run(append_line, None, Items(range(4)))
        print("footer", file=FILE, flush=True)
    """
    Path("out").write_text("header\n")
    run_script(script)
    assert Path("out").read_text() == "header\n" + "line\n" * 4 + "footer\n"


@pytest.mark.parametrize("newline", [None, "", "\n", "\r", "\r\n"])
@pytest.mark.parametrize("contents", [b"a\rb\nc\r\nd", b"a\nb\n", b"\r"])
def test_pickled_text_file_keeps_newline_mode(newline, contents):
    Path("side.txt").write_bytes(contents)
    with open("side.txt", newline=newline) as file:
        file.read(1)
        ScriptPickler(stream := io.BytesIO()).dump(file)
        with pickle.loads(stream.getvalue()) as copy:
            assert copy.readlines() == file.readlines()


@parametrize_backends("spawn")
def test_large_global_file_is_reopened_and_modification_is_reported(run_script):
    script = """
        with open("large.bin", "wb") as file:
            file.seek(9 << 20), file.write(b"end")
        FILE = open("large.bin", "rb")
        FILE.seek(9 << 20)
        print(run(lambda key, _: [(key, FILE.read())], None, Items([0]))[0])
        class Truncate:
            def __reduce__(self):
                return os.truncate, ("large.bin", 0)
        EARLIER = Truncate()
        run(lambda key, _: [(EARLIER, FILE.read())], None, Items([0]))
    """
    completed = run_script(script, status=1)
    assert completed.stdout == "b'end'\n"
    assert re.search(r"large\.bin open, but .* open it in setUp", completed.stderr)


@parametrize_backends("fork", "mpi")
@pytest.mark.parametrize("thread_count", ["3", None])
def test_model_fitted_with_openmp_predicts_in_forked_workers(run_script, monkeypatch, thread_count):
    for name in [name for name in os.environ if name.endswith("_THREADS")]:
        monkeypatch.delenv(name)
    if thread_count:
        monkeypatch.setenv("OMP_NUM_THREADS", thread_count)
    script = """
        import numpy, sklearn.cluster
        POINTS = numpy.repeat([[0.0], [9.0]], 2000, axis=0)
        MODEL = sklearn.cluster.KMeans(2, n_init=1).fit(POINTS)
        LOCK = threading.Lock()  # only a forked worker can have it
        def predict(key, value):
            with LOCK:
                yield key, int(MODEL.predict(POINTS).sum())
        for worker_count in (1, 2):
            print(*run(predict, None, Items([0, 1]), num_clients=worker_count).values())
            print(MODEL.predict(POINTS).sum())
    """
    assert run_script(script, timeout=90).stdout == "2000 2000\n2000\n" * 2


@parametrize_backends("fork")
def test_openmp_used_through_ctypes_does_not_hang_worker(run_script):
    script = """
        import ctypes, glob, sysconfig
        RUNTIME = ctypes.CDLL(glob.glob(sysconfig.get_path("platlib") + "/*/libgomp*")[0])
        def count_threads():
            calls = []
            body = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(calls.append)
            RUNTIME.GOMP_parallel(body, None, 3, 0)
            return len(calls)
        print(count_threads(), run(lambda *_: [(0, count_threads())], None, Items([0]))[0])
    """
    assert run_script(script, timeout=60).stdout == "3 3\n"


def test_openmp_runtime_that_cannot_pause_selects_spawn(monkeypatch):
    monkeypatch.delenv("MINCEPIE_START_METHOD", raising=False)
    monkeypatch.setattr(threading, "active_count", lambda: 1)
    monkeypatch.setattr(job_serialization, "_FORK_UNSAFE_MODULES", ())
    assert job_serialization.can_fork()
    monkeypatch.setattr(openmp, "_find_runtimes", lambda: [object()])
    assert not job_serialization.can_fork()


@parametrize_backends(*BACKENDS)
def test_decorated_functions_and_methods_run_in_workers(run_script):
    script = """
        import contextlib, typing
        run(None, None, Items([0]))  # MPI ranks have only what precedes this
        UserId = typing.NewType("UserId", int)

        @functools.lru_cache(maxsize=7)
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        @functools.singledispatch
        def describe(value):
            return "other"
        @describe.register
        def _(value: int):
            return "int"

        class Doubled:
            def __init__(self, function):
                functools.update_wrapper(self, function)
            def __call__(self, n):
                return 2 * self.__wrapped__(n)
            def __reduce__(self):
                return self.__qualname__
        @Doubled
        def increment(n):
            return n + 1

        class Missing:
            def __reduce__(self):
                return "MISSING"
        MISSING = Missing()

        @contextlib.contextmanager
        def provide(value):
            yield value

        class Mapper(mapreducer.BasicMapper):
            @functools.cache
            def square(self, n):
                return n * n
            @staticmethod
            @functools.cache
            def negate(n):
                return -n
            @functools.cached_property
            def table(self):
                return []
            @functools.singledispatchmethod
            def convert(self, value):
                return "other"
            @convert.register
            def _(self, value: int):
                return "int"
            def map(self, key, n):
                with provide(UserId(n)) as n:
                    yield "functions", (fibonacci(n), fibonacci.cache_info().maxsize, increment(n))
                yield "methods", (self.square(n), self.negate(n), self.table is self.table)
                yield "dispatch", (describe(n), describe(""), self.convert(n))
                yield "names", (MISSING, fibonacci)

        describe(1.5), fibonacci(3)
        result = dict(run(Mapper, None, Items([10])))
        print(result.pop("names") == (MISSING, fibonacci), *result.values())
    """
    expected = "True (55, 7, 22) (100, -10, True) ('int', 'other', 'int')\n"
    assert run_script(script).stdout == expected


@parametrize_backends(*BACKENDS)
def test_script_functions_may_be_records_and_keys(run_script):
    script = """
        run(None, None, Items([0]))
        def double(n):
            return 2 * n
        @functools.cache
        def square(n):
            return n * n
        def call(key, function):
            yield function, (function(5), function is double)
        result = dict(run(call, None, Items([double, square])))
        print(result[double], result[square])
    """
    assert run_script(script).stdout == "(10, True) (25, False)\n"


@parametrize_backends(*PICKLING_BACKENDS)
def test_unpicklable_object_error_names_its_variable_and_setup(run_script):
    script = """
        import sqlite3, types
        run(None, None, Items([0]))
        DATABASE, LOCK, LOG = sqlite3.connect(":memory:"), threading.Lock(), open("log", "w+")
        CONFIG = {"store": types.SimpleNamespace(locks=[threading.Lock()])}
        @functools.cache
        def query():
            return DATABASE
        class WithInstanceAttribute(mapreducer.BasicMapper):
            def __init__(self):
                self.lock = threading.Lock()
            def map(self, key, value): ...
        class WithClassAttribute(mapreducer.BasicMapper):
            lock = threading.Lock()
            def map(self, key, value): ...
        def make_mapper(guard):
            return lambda *_: guard
        def locked():
            return LOCK
        for mapper, record in [
            (lambda *_: query(), 0), (lambda *_: LOCK, 0), (lambda *_: LOG, 0),
            (lambda *_: CONFIG, 0), (WithInstanceAttribute(), 0), (WithClassAttribute, 0),
            (make_mapper(threading.Lock()), 0), (lambda *_: None, locked),
        ]:
            try:
                run(mapper, None, Items([record]))
            except mincepie.JobError as error:
                print(error)
    """
    stdout = run_script(script).stdout
    assert re.findall(r"cannot send (.*) to the workers: .* Create it in setUp", stdout) == [
        "the global DATABASE",
        "the global LOCK",
        "the global LOG",
        "the global CONFIG['store'].locks[0]",
        "the attribute WithInstanceAttribute.lock",
        "the attribute WithClassAttribute.lock",
        "the closure variable guard",
    ]
    assert "function locked, which could not be sent" in stdout


@parametrize_backends(*BACKENDS)
def test_driver_log_handlers_receive_each_record_once(run_script):
    Path("library.py").write_text(
        "import logging\n"
        "logging.basicConfig(filename='job.log', filemode='w')\n"
        "log = logging.getLogger('library')\n"
        "log.addHandler(logging.FileHandler('library.log'))\n"
    )
    script = """
        FORMAT = "%(levelname)s %(name)s %(funcName)s %(message)s"
        logging.basicConfig(filename="job.log", level=logging.INFO, format=FORMAT)
        import library
        logging.addLevelName(25, "NOTICE")
        logging.getLogger("quiet").setLevel(logging.ERROR)
        audit, handler = logging.getLogger("audit"), logging.FileHandler("audit.log")
        handler.setFormatter(logging.Formatter("%(user)s %(message)s"))
        audit.addHandler(handler), audit.setLevel(logging.DEBUG)
        audit.addFilter(lambda record: "secret" not in record.getMessage())
        audit.propagate = False
        class Mapper(mapreducer.BasicMapper):
            def map(self, key, value):
                wait_for_two_workers("started")
                logging.debug("hidden"), logging.getLogger("quiet.child").warning("hidden")
                logging.log(25, "record %d %.9s", key, threading.Lock())
                audit.debug("seen", extra={"user": key, "lock": threading.Lock()})
                audit.debug("secret", extra={"user": key})
                library.log.info("imported")
            def tearDown(self):
                logging.info("done")
        run(Mapper, None, Items([0, 1]))
    """
    stderr = run_script(script).stderr
    lines = [line for line in Path("job.log").read_text().splitlines() if " mincepie " not in line]
    assert sorted(lines) == [
        *["INFO library map imported"] * 2,
        *["INFO root tearDown done"] * 2,
        *(f"NOTICE root map record {key} <unlocked" for key in (0, 1)),
    ]
    assert sorted(Path("audit.log").read_text().splitlines()) == ["0 seen", "1 seen"]
    assert Path("library.log").read_text() == "imported\n" * 2
    assert stderr == ""


@parametrize_backends(*BACKENDS)
def test_log_records_from_threads_and_before_crash_are_delivered(run_script):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        logging.basicConfig(filename="job.log", format="%(message)s")
        def log_and_crash(key, value):
            if os.path.exists("crashed"):
                return
            with ThreadPoolExecutor(4) as pool:
                pool.map(lambda n: logging.warning("line %d %s", n, "x" * 20 * n), range(1200))
            try:
                1 / 0
            except ZeroDivisionError:
                logging.exception("last record")
            open("crashed", "w").close(), os._exit(1)
        run(log_and_crash, None, Items([0]))
    """
    run_script(script)
    text = Path("job.log").read_text()
    assert sorted(map(int, re.findall(r"^line (\d+)", text, re.M))) == list(range(1200))
    assert re.search(r"last record\nTraceback.*\n.*job\.py.*\n +1 / 0\n", text)


@parametrize_backends(*BACKENDS)
def test_logging_may_be_configured_in_setup(run_script):
    script = """
        class Mapper(mapreducer.BasicMapper):
            def setUp(self):
                logging.basicConfig(filename="worker.log", format="%(message)s")
            def map(self, key, value):
                logging.warning("from map")
        run(Mapper, None, Items([0]))
    """
    run_script(script)
    assert Path("worker.log").read_text() == "from map\n"


@parametrize_backends("spawn")
def test_forced_basic_config_in_setup_replaces_log_forwarding(run_script):
    script = """
        logging.basicConfig(filename="driver.log", format="%(message)s")
        class Mapper(mapreducer.BasicMapper):
            def setUp(self):
                logging.basicConfig(filename="host.log", format="%(message)s", force=True)
            def map(self, key, value):
                logging.warning("from map")
        run(Mapper, None, Items([0]))
        logging.warning("from driver")
    """
    run_script(script)
    assert Path("host.log").read_text() == "from map\n"
    assert Path("driver.log").read_text() == "from driver\n"


@parametrize_backends(*PICKLING_BACKENDS)
def test_traceback_shows_source_lines_on_host_without_script(run_script):
    script = """
        def divide(n):
            return [1 / divisor for divisor in [n]]
        def fail(key, value):
            os.remove(__file__)
            yield key, divide(value)
        run(fail, None, Items([0]))
    """
    stderr = run_script(script, status=1).stderr
    assert re.search(r'job\.py", line \d+, in fail\n +yield key, divide\(value\)\n', stderr)
    assert re.search(r'job\.py", line \d+, in divide\n +return \[1 / divisor', stderr)


@parametrize_backends("fork")
def test_thread_started_by_reader_selects_spawn(run_script):
    script = """
        import concurrent.futures, settings_module
        class Reader(mapreducer.BasicReader):
            def read(self, input):
                settings_module.POOL.submit(int).result()
                return {0: -1}
        def call_pool(key, value):
            yield key, settings_module.POOL.submit(abs, value).result(timeout=10)
        print(run(call_pool, None, "input", reader=Reader)[0])
    """
    Path("input").touch()
    Path("settings_module.py").write_text(
        "from concurrent.futures import ThreadPoolExecutor\nPOOL = ThreadPoolExecutor(1)\n"
    )
    assert run_script(script).stdout == "1\n"


@pytest.mark.parametrize(("prefix", "is_forked"), [("", True), ("simplecache::", False)])
def test_http_input_selects_spawn_only_if_fsspec_starts_thread(prefix, is_forked):
    Path("in.txt").write_text("a\nb\n")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=os.getcwd())
    script = """
        def describe(key, line):
            yield line.strip(), "DRIVER_ONLY" in vars(sys.modules["__main__"])
        DRIVER_ONLY = True
        print(dict(mincepie.run(describe, None, sys.argv[1], reader="FileReader")))
    """
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            url = f"{prefix}http://127.0.0.1:{server.server_port}/in.txt"
            completed = scripts.run_script(script, url, timeout=60)
        finally:
            server.shutdown()
    assert completed.stdout == f"{dict.fromkeys('ab', is_forked)}\n"
