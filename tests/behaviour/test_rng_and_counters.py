"""`self.rng` has an independent, reproducible stream for each call; `self.count` is exact."""

import pickle
import sys
import threading
from pathlib import Path

import mincepie
from mincepie import Items, Source, mapreducer
from tests.behaviour import jobs


class RandomStep(mapreducer.BasicMapper):
    def map(self, key, position):
        yield key, position + self.rng.choice([-1, 1])


class RandomWalk(mapreducer.BasicJob):
    def run(self, input):
        for _ in range(6):  # through a dict, so that only the position distinguishes the steps
            input = dict(mincepie.run(RandomStep, None, input))
        return input


class NestedDraws(mapreducer.BasicJob):
    def run(self, input):
        return {index: mincepie.run(job=SingleDraw, input=input)[0] for index in range(2)}


class SingleDraw(mapreducer.BasicJob):
    def run(self, input):
        return mincepie.run(jobs.RandomMapper, None, input)


class KeepHalf(mapreducer.BasicMapper):
    def map(self, key, value):
        if self.rng.random() < 0.5:
            yield key, value


class SharedKey(mapreducer.BasicMapper):
    def map(self, key, value):
        yield "same", value


class ManyDraws(mapreducer.BasicMapper):
    def map(self, key, value):
        for _ in range(12_000):  # enough for `combine` to run in the middle of the call
            yield "draws", frozenset([self.rng.random()])


class DrawingUnion(mapreducer.BasicReducer):
    def setUp(self):
        self.rng.random()

    def combine(self, key, values):
        self.rng.random()
        return frozenset().union(*values)

    def reduce(self, key, values):
        return sorted(frozenset().union(*values))


class DrawInSetUp(mapreducer.BasicMapper):
    def setUp(self):
        self.offset = self.rng.random()

    def map(self, key, value):
        yield key, (self.offset, self.rng.random())


class CountInThreads(mapreducer.BasicMapper):
    def map(self, key, value):
        interval = sys.getswitchinterval()
        sys.setswitchinterval(1e-6)
        threads = [threading.Thread(target=self.count_repeatedly) for _ in range(8)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        sys.setswitchinterval(interval)

    def count_repeatedly(self):
        for _ in range(5000):
            self.count("calls")


class CountInBackground(mapreducer.BasicMapper):
    def setUp(self):
        self.stopped, self.call_count = threading.Event(), 0
        self.thread = threading.Thread(target=self.count_until_stopped, daemon=True)
        self.thread.start()

    def count_until_stopped(self):
        while not self.stopped.wait(0.0001):
            self.count("counted")
            self.call_count += 1

    def map(self, key, value):
        self.stopped.wait(0.002)

    def tearDown(self):
        self.stopped.set()
        self.thread.join()
        self.count("expected", self.call_count)


class PickleSelf(mapreducer.BasicMapper):
    def map(self, key, value):
        yield key, pickle.loads(pickle.dumps(self)).rng.random()


def test_draws_depend_on_seed_and_not_on_backend_or_worker_count(run):
    expected = dict(mincepie.run(jobs.RandomMapper, None, Items(range(500)), launch="inline"))
    assert len({draw for draws in expected.values() for draw in draws}) == 1000
    assert dict(run(jobs.RandomMapper, None, Items(range(500)), num_clients=3)) == expected
    assert run(jobs.RandomMapper, None, Items(range(1)), seed=1)[0] != expected[0]


def test_each_step_of_job_has_its_own_stream(run):
    positions = run(job=RandomWalk, input=dict.fromkeys(range(400), 0))
    assert set(positions.values()) == {-6, -4, -2, 0, 2, 4, 6}
    assert sum(abs(position) == 6 for position in positions.values()) < 40


def test_steps_of_nested_jobs_have_their_own_streams(run):
    assert len(set(run(job=NestedDraws, input=Items([0])).values())) == 2


def test_step_that_reads_result_differs_from_step_that_made_it(run):
    first = run(jobs.RandomMapper, None, Items(range(50)))
    second = run(jobs.RandomMapper, None, pickle.loads(pickle.dumps(first)))
    third = run(job=SingleDraw, input=second, sort="key")
    fourth = run(job=SingleDraw, input=third)
    assert len({draws for step in (first, second, third, fourth) for draws in step.values()}) == 200
    assert 900 < len(run(KeepHalf, None, run(KeepHalf, None, Items(range(4000))))) < 1100


def test_draws_do_not_depend_on_input_path_form(run, tmp_path):
    Path("docs").mkdir()
    Path("link").symlink_to("docs")
    for name in "ab":
        Path("docs", name).write_text("".join(f"{name}{index}\n" for index in range(100)))
    samples = [
        list(run(KeepHalf, None, run(KeepHalf, None, path, reader="FileReader")).values())
        for path in ("docs/", "./docs/", tmp_path / "link")
    ]
    assert samples[0] == samples[1] == samples[2]
    assert 25 < len(samples[0]) < 75


def test_records_that_share_key_have_their_own_streams(run):
    records = run(SharedKey, None, Items(range(1000)))
    assert len(set(run(jobs.RandomMapper, None, records).values())) == 1000


def test_sources_and_stages_have_their_own_streams(run):
    first, second = (Source(Items(range(20)), jobs.RandomMapper) for _ in range(2))
    mapped = list(run(None, None, [first, second]).values())
    reduced = run(None, jobs.RandomReducer, Items(range(20))).values()
    assert len({draws[0] for draws in mapped} | set(reduced)) == 60
    after_longer_source = run(None, None, [Source(Items([0] * 70_000)), second])
    assert list(after_longer_source.values())[-20:] == mapped[20:]


def test_draws_in_combine_do_not_affect_mapper_stream(run):
    expected = sorted(min(draw) for draw in run(ManyDraws, None, Items(range(2))).values())
    assert run(ManyDraws, DrawingUnion, Items(range(2)), memory="1M")["draws"] == expected


def test_set_up_draws_are_identical_in_every_worker(run):
    offsets, draws = zip(
        *run(DrawInSetUp, None, Items(range(9)), num_clients=3).values(), strict=True
    )
    assert len(set(offsets)) == 1
    assert len({*draws, *offsets}) == 10


def test_pickled_mapper_keeps_stream_of_its_record(run):
    assert len(set(run(PickleSelf, None, Items(range(5))).values())) == 5


def test_counters_are_exact_in_threads(run):
    assert run(CountInThreads, None, Items(range(4))).counters == {"calls": 160_000}


def test_counts_between_tasks_are_not_lost(run):
    counters = run(CountInBackground, None, Items(range(40)), num_clients=2).counters
    assert counters["counted"] == counters["expected"] > 0
