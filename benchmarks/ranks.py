"""Compare MPI with a local run (`speed`), and simulate rank 0 with many ranks (`limits`)."""

import argparse
import os
import pickle
import resource
import statistics
import sys
import tempfile
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import Any

import psutil

from benchmarks import datasets
from benchmarks.measure import JOBS_COMMAND, parse_round_count, time_command
from benchmarks.workloads import WORKLOADS, build_job_flags
from mincepie import mapreducer
from mincepie.backends.mpi.driver import MpiBackend, MpiDriver
from mincepie.backends.mpi.rpc_server import Response, RpcServer
from mincepie.core.options import Options
from mincepie.core.splits import split_sequence
from mincepie.engine.messages import Reply, StepConfig, Task, TaskOutput, TaskResult, WorkerClosed
from mincepie.engine.observer import JobObserver
from mincepie.engine.scheduler import TaskProgress
from mincepie.engine.step_runner import StepRunner, choose_partition_count
from mincepie.filesystem.scratch_directory import ScratchDirectory
from mincepie.storage.block_store import BlockStore
from mincepie.storage.blocks import BlockSection
from mincepie.workers.agent_messages import RunTask, WorkerEvent
from mincepie.workers.placement import Location


def measure_speed(args: argparse.Namespace) -> None:
    """Time whole commands. MPI's start-up time is that of a program that only initializes it."""
    mpirun = [Path(sys.executable).with_name("mpirun"), "-n", 2]
    startup_commands = (
        [*mpirun, sys.executable, "-c", "from mpi4py import MPI"],
        [sys.executable, "-c", ""],
    )
    print(f"{'workload':<10}{'local':>8}{'mpirun':>8}{'start':>8}{'ratio':>8}")
    for name in ("words", "groups"):
        source = datasets.ensure_dataset(args.data, name, args.scale, args.seed)
        job = [*JOBS_COMMAND, *build_job_flags(WORKLOADS[name]), source]
        job += ["--num_clients=2", "--loglevel=30"]
        rounds = []
        with tempfile.TemporaryDirectory() as directory:
            local_output, mpi_output = Path(directory, "local.tsv"), Path(directory, "mpi.tsv")
            for _ in range(args.rounds):
                local = time_command([*job, f"--output={local_output}"])
                ranks = time_command([*mpirun, *job, f"--output={mpi_output}"])
                start = time_command(startup_commands[0]) - time_command(startup_commands[1])
                rounds.append((local, ranks, start, (ranks - start) / local))
            if local_output.read_bytes() != mpi_output.read_bytes():
                raise SystemExit(f"{name}: the outputs differ")
        medians = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name:<10}{''.join(f'{median:>8.2f}' for median in medians)}", flush=True)


class SimulatedTransport:
    """Replaces rank 0's MpiTransport. Messages are pickled as for MPI. Each task ends at once, and
    reports a whole time slice and output in every partition."""

    rank = pending_send_count = 0

    def __init__(self) -> None:
        self._inbox: deque[tuple[int, bytes]] = deque()
        self.task_counts: Counter[str] = Counter()
        self.time_slice = 0.0
        self.simulation_seconds = 0.0  # excluded from rank 0's time
        self.max_open_files = 0

    def send_message(self, rank: int, message: Any) -> None:
        pickle.dumps(message, 5)
        start_time = time.process_time()
        request_id, request = message
        if isinstance(request, RunTask):
            reply = self._simulate_task(rank, request.step, pickle.loads(request.task.pickled))
            event = WorkerEvent(request.step, request.placement.worker, reply)
            self._inbox.append((rank, pickle.dumps((None, event))))
        elif request_id is not None:
            self._inbox.append((rank, pickle.dumps((request_id, Response({})))))
        self.simulation_seconds += time.process_time() - start_time

    def receive_messages(self) -> Iterator[tuple[int, Any]]:
        while self._inbox:
            rank, message = self._inbox.popleft()
            yield rank, pickle.loads(message)

    def _simulate_task(self, rank: int, step: str, task: Task | None) -> Reply:
        self.max_open_files = max(self.max_open_files, psutil.Process().num_fds())
        if task is None:
            return WorkerClosed({})
        self.task_counts[task.stage.name] += 1
        self.time_slice = task.time_slice
        path = f"{os.path.dirname(step)}@{rank}/{task.stage.name}/{os.urandom(8).hex()}.block"
        is_map = task.stage.name == "map"
        indexes = (
            range(task.stage.partition_count) if is_map else [span.split for span in task.spans]
        )
        sections = {n: BlockSection(path, 50_000 * n, 60, 200_000 + n, 2_000 + n) for n in indexes}
        start, end = task.spans[0].position, task.spans[-1].end
        ends = {} if is_map else {span.split: 1 for span in task.spans}
        progress = TaskProgress(end, len(task.spans), task.time_slice, 0.0, ends)
        return TaskResult(TaskOutput(path, start, end, sections, 1, {}, []), progress)


class _IdleAgent:
    def __getattr__(self, name: str) -> Any:
        return lambda *_: []


class _StageTimer(JobObserver):
    """Rank 0's CPU seconds in each stage, from the end of the one before."""

    def __init__(self, transport: SimulatedTransport) -> None:
        self._transport = transport
        self.timestamps = [time.process_time()]

    def on_stage_end(self) -> None:
        self.timestamps.append(time.process_time() - self._transport.simulation_seconds)


def measure_limits(args: argparse.Namespace) -> None:
    """The real driver, scheduler and MPI backend of rank 0, with no MPI and no workers."""
    transport: Any = SimulatedTransport()
    agent: Any = _IdleAgent()
    locations = [
        Location(f"host{rank // 64}", frozenset([rank % 64])) for rank in range(args.ranks)
    ]
    driver, scratch = (
        MpiDriver(RpcServer(transport, agent), locations, None),
        ScratchDirectory(None),
    )
    reducer = None if args.map_only else mapreducer.REDUCER("SumReducer")
    config = StepConfig(
        [mapreducer.MAPPER("IdentityMapper")], reducer, Options(), 1 << 30, scratch.path
    )
    partitions = 1 if args.map_only else choose_partition_count(config, args.ranks, 0)
    splits = split_sequence(range(args.ranks * args.blocks), 1)
    initial_rss, timer = psutil.Process().memory_info().rss, _StageTimer(transport)
    with closing(MpiBackend(driver, config, args.ranks)) as backend:
        StepRunner(config, backend, BlockStore(driver), args.ranks, timer).run(
            splits, (len(splits),), partitions, None, input_bytes=0
        )
    memory_growth = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10) - initial_rss
    blocks = transport.task_counts["map"]
    print(f"{args.ranks} ranks, {partitions} partitions, {blocks} map blocks")
    stage_seconds = [end - start for start, end in pairwise(timer.timestamps)]
    print(f"map tasks per second, rank 0 capacity    {blocks / stage_seconds[0]:.0f}")
    print(f"map tasks per second, all ranks' demand  {args.ranks / transport.time_slice:.0f}")
    if reducer:
        print(f"rank 0 seconds to dispatch reduce tasks  {stage_seconds[1]:.1f}")
    print(f"kB of rank 0's memory for each block     {memory_growth / blocks / 1000:.0f}")
    print(f"files open in rank 0                     {transport.max_open_files}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.ranks", description=__doc__)
    commands = parser.add_subparsers(required=True)
    speed_parser, limits_parser = commands.add_parser("speed"), commands.add_parser("limits")
    speed_parser.set_defaults(measure=measure_speed)
    speed_parser.add_argument("--rounds", type=parse_round_count, default=5)
    datasets.add_dataset_arguments(speed_parser)
    limits_parser.set_defaults(measure=measure_limits)
    limits_parser.add_argument("--ranks", type=int, default=1000)
    limits_parser.add_argument("--blocks", type=int, default=3, help="map tasks for each rank")
    limits_parser.add_argument("--map_only", action="store_true")
    args = parser.parse_args()
    args.measure(args)


if __name__ == "__main__":
    main()
