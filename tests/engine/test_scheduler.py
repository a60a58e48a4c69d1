"""The scheduler, driven by random sequences of events in simulated time."""

import heapq
import random
import statistics

import pytest

from mincepie.engine.scheduler import Scheduler, Span, TaskProgress, find_pending_spans


class Simulation:
    """Simulated workers that run tasks, stop when the time slice expires, and crash at random."""

    def __init__(
        self, rng, counts, worker_count, get_cost, *, is_counted=True, crash_rate=0.0, completed=()
    ):
        self.rng, self.counts, self.get_cost, self.crash_rate = rng, counts, get_cost, crash_rate
        split_sizes = [(count if is_counted else None, 20 * count) for count in counts]
        self.scheduler = Scheduler(
            split_sizes, find_pending_spans(len(counts), completed), worker_count, 1.0
        )
        self.now, self.task_count = 0.0, 0
        self.intervals = list(completed)
        self._running, self._preempted, self._events = {}, set(), []

    def run(self):
        while True:
            for worker, spans in self.scheduler.assign_tasks(self.now):
                assert worker not in self._running
                assert [span.end for span in spans[:-1]] == [span.position for span in spans[1:]]
                self._running[worker] = self._run_task(worker, spans)
                heapq.heappush(self._events, (self.now, worker))
                self.task_count += 1
            if self.scheduler.is_finished:
                assert not self._running
                return self
            assert self._running, "spans are pending, but no task is running"
            self._preempted.update(self.scheduler.select_preemptions(self.now))
            self.now = min(self._events[0][0], self.now + 0.05)
            while self._events and self._events[0][0] <= self.now:
                worker = heapq.heappop(self._events)[1]
                if (seconds := next(self._running[worker], None)) is None:
                    del self._running[worker]
                    self._preempted.discard(worker)
                else:
                    heapq.heappush(self._events, (self.now + seconds, worker))

    def _run_task(self, worker, spans):
        start_time, record_count, split_lengths, is_interrupted = self.now, 0, {}, False
        for split, record, stop in spans:
            while record < self.counts[split] and record != stop and not is_interrupted:
                yield self.get_cost(split, record)
                if self.rng.random() < self.crash_rate:
                    stale_position = self.rng.randrange(len(self.counts)), 0
                    self.scheduler.handle_worker_loss(
                        worker, self.rng.choice([(split, record), None, stale_position])
                    )
                    return
                record, record_count = record + 1, record_count + 1
                is_interrupted = worker in self._preempted or self.now - start_time > 1.0
            reached = split, record
            if not is_interrupted and record != stop:
                reached, split_lengths[split] = (split + 1, 0), record
            if is_interrupted or record == stop:
                break
        self.intervals.append((spans[0].position, reached))
        self.scheduler.complete_task(
            worker, TaskProgress(reached, record_count, self.now - start_time, 0.001, split_lengths)
        )

    def list_completed_records(self):
        """List every record that a finished task covers, in the order of their blocks."""
        return [
            (split, record)
            for start, end in sorted(self.intervals)
            for split in range(start[0], min(end[0] + 1, len(self.counts)))
            for record in range(self.counts[split])
            if start <= (split, record) < end
        ]


class OverloadedSimulation(Simulation):
    """Each task waits for a CPU, and rereads its split up to its first record."""

    def _run_task(self, worker, spans):
        durations = super()._run_task(worker, spans)
        if (first_duration := next(durations, None)) is not None:
            yield first_duration + self.rng.expovariate(1 / 0.1) + spans[0].start * 1e-6
            yield from durations


def test_each_record_runs_once_despite_crashes_and_resume():
    for seed in range(300):
        rng = random.Random(seed)
        counts = [rng.choice([0, 1, 2, 30]) for _ in range(rng.randrange(1, 9))]
        expected = [(split, n) for split, count in enumerate(counts) for n in range(count)]
        completed = []
        for _ in range(2):  # the second time as a resume that has lost some blocks
            costs = rng.sample([1e-6, 1e-4, 0.01, 0.3], 2)
            simulation = Simulation(
                rng,
                counts,
                rng.choice([1, 2, 5, 40]),
                lambda *_, rng=rng, costs=costs: rng.choice(costs),
                is_counted=rng.random() < 0.5,
                crash_rate=rng.choice([0, 0.05, 0.3]),
                completed=completed,
            ).run()
            assert simulation.list_completed_records() == expected, seed
            completed = [interval for interval in simulation.intervals if rng.random() < 0.6]


@pytest.mark.parametrize("is_counted", [True, False])
def test_few_slow_calls_are_distributed(is_counted):
    simulation = Simulation(random.Random(0), [8], 4, lambda *_: 10.0, is_counted=is_counted).run()
    assert simulation.now < 21


def test_fast_calls_are_batched_into_few_tasks():
    assert Simulation(random.Random(0), [20_000], 4, lambda *_: 1e-5).run().task_count < 40


@pytest.mark.parametrize(
    ("counts", "is_counted"), [([10_000], False), ([1000] * 10, False), ([10_000], True)]
)
def test_cpu_wait_is_not_mistaken_for_slow_calls(counts, is_counted):
    task_counts = [
        OverloadedSimulation(
            random.Random(seed), counts, 32, lambda *_: 5e-5, is_counted=is_counted
        )
        .run()
        .task_count
        for seed in range(5)
    ]
    assert statistics.median(task_counts) < 3 * 32
    assert max(task_counts) < 4 * 32


def test_slow_calls_in_tiny_file_use_all_workers_of_overloaded_host():
    simulation = OverloadedSimulation(random.Random(0), [96], 32, lambda *_: 2.0, is_counted=False)
    assert simulation.run().now < 4 * 2.0


def test_slow_tail_of_uncounted_split_is_distributed():
    def get_cost(split, record):
        return 0.5 if record >= 960 else 1e-6

    assert Simulation(random.Random(0), [1000], 4, get_cost, is_counted=False).run().now < 7.5


def test_slow_uncounted_split_is_distributed_in_growing_tasks():
    simulation = Simulation(random.Random(0), [3000], 3, lambda *_: 0.02, is_counted=False).run()
    assert simulation.task_count < 150
    assert simulation.now < 1.03 * 3000 * 0.02 / 3


def test_slow_tail_of_counted_split_is_distributed():
    def get_cost(split, record):
        return 0.5 if record >= 960 else 1e-6

    assert Simulation(random.Random(0), [1000], 4, get_cost).run().now < 1.5 * 40 * 0.5 / 4


def test_ten_thousand_workers_are_kept_busy():
    simulation = Simulation(random.Random(0), [30] * 1000, 10_000, lambda *_: 1.0).run()
    assert simulation.now < 4.5
    assert len(simulation.list_completed_records()) == 30_000


def test_retry_stops_before_crashing_record():
    scheduler = Scheduler([(10, 1)], [Span(0, 0)], 1, 1.0)
    assert list(scheduler.assign_tasks(0)) == [(0, [Span(0, 0, 1)])]
    scheduler.complete_task(0, TaskProgress((0, 1), 1, 0.001, 0.0, {}))
    assert list(scheduler.assign_tasks(0)) == [(0, [Span(0, 1)])]
    assert scheduler.handle_worker_loss(0, (0, 5)) == ((0, 5), 1)
    assert list(scheduler.assign_tasks(0)) == [(0, [Span(0, 1, 5)])]
    scheduler.complete_task(0, TaskProgress((0, 5), 4, 0.001, 0.0, {}))
    for attempt in (2, 3):
        assert list(scheduler.assign_tasks(0)) == [(0, [Span(0, 5)])]
        assert scheduler.handle_worker_loss(0, (0, 5)) == ((0, 5), attempt)


def test_added_workers_receive_tasks():
    scheduler = Scheduler([(10, 1)], [Span(0, 0)], 1, 1.0)
    assert [worker for worker, _ in scheduler.assign_tasks(0)] == [0]
    for worker_count, expected_workers in [(3, [1, 2]), (2, []), (4, [3])]:
        scheduler.add_workers(worker_count)
        assert [worker for worker, _ in scheduler.assign_tasks(0)] == expected_workers


def test_loss_of_idle_worker_is_not_counted_as_attempt():
    assert Scheduler([(1, 1)], [Span(0, 0)], 2, 1.0).handle_worker_loss(1, None) is None


def test_slow_first_call_does_not_give_one_worker_all_records():
    scheduler = Scheduler([(1_000_000, 0)], [Span(0, 0)], 2, 4.0)

    def complete_task(worker, spans, seconds):
        count = spans[0].stop - spans[0].start
        scheduler.complete_task(worker, TaskProgress(spans[0].end, count, seconds, 0.001, {}))

    for worker, spans in list(scheduler.assign_tasks(0.0)):
        complete_task(worker, spans, 0.0003)
    (worker, spans), _ = scheduler.assign_tasks(0.001)
    complete_task(worker, spans, 0.015)
    [(_, [span])] = scheduler.assign_tasks(0.016)
    assert span.stop is not None and 400_000 < span.stop - span.start < 600_000
