"""The suite's mappers and reducers, in their own module so that a new worker imports little."""

import dataclasses
import datetime
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from mincepie import BadInput, Columns, Items, mapreducer


@dataclasses.dataclass(frozen=True)
class Point:
    x: int
    label: str


def to_records(pairs):
    """Build input for `replay` with one record per pair, so that tasks can end anywhere."""
    return Items([[pair] for pair in pairs])


def replay_pairs(key, emitted):
    return emitted


def is_first_call(path):
    """Return True on the first call for `path`, across all processes."""
    try:
        Path(path).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def append_line(path, text):
    with open(path, "a") as file:
        file.write(f"{text}\n")


def emit_five_keys(key, value):
    time.sleep(0.01)  # long enough for every worker to get some records
    for output_key in ("x", None, ("x", None), datetime.date(2013, 1, 1), Point(1, "x")):
        yield output_key, 1


def emit_equal_tuples(key, value):
    word = f"word{len('a')}"
    yield (word, word if value % 2 else f"word{len('b')}"), 1


def emit_nans_and_zeros(key, value):
    yield float("nan"), 1
    yield (float("nan"), "in a tuple"), 1
    yield (0.0, -0.0)[value % 2], 1


def emit_list_key(key, value):
    yield [value] if value == 3 else value, 1


def delay_first_record(key, value):
    time.sleep(0.3 * (key == 0))
    yield "k", value


def draw_from_numpy(key, value):
    import numpy.random

    time.sleep(0.1)
    yield key, numpy.random.random()


def emit_shared_keys(key, value):
    """Emit 100 pairs, under keys that all tasks share."""
    return [((value * 100 + n) * 7919 % 5003, value * 100 + n) for n in range(100)]


def emit_hot_key(key, value):
    return [("hot", value * 1000 + n) for n in range(1000)]


def emit_many_pairs(key, count):
    for n in range(count):
        yield n % 1000, n


def emit_square(key, value):
    yield value * 7 % 10, value * value


class BufferReusingMapper(mapreducer.BasicMapper):
    def setUp(self):
        self.buffer, self.nested = [0], {"in": [0]}

    def map(self, key, value):
        self.buffer[0] = self.nested["in"][0] = value
        yield "flat", self.buffer
        yield "nested", self.nested
        yield "tuple", (self.buffer,)
        self.buffer[0] = self.nested["in"][0] = "later"


class ArrayReusingMapper(mapreducer.BasicMapper):
    def __init__(self, as_columns):
        self.as_columns = as_columns

    def map(self, key, value):
        import numpy

        keys, values = numpy.zeros(1, int), numpy.zeros(1, int)
        for n in (1, 2, 3):
            keys[0], values[0] = n, 10 * n
            yield Columns(keys, values) if self.as_columns else (n, values)


class SeededDraw(mapreducer.BasicMapper):
    def setUp(self):
        import numpy.random

        numpy.random.seed(7)

    def map(self, key, value):
        return draw_from_numpy(key, value)


class RandomMapper(mapreducer.BasicMapper):
    def map(self, key, value):
        yield key, (self.rng.random(), self.rng.random())


class RandomReducer(mapreducer.BasicReducer):
    def reduce(self, key, values):
        return self.rng.random()


class CallLogger:
    """Logs each call with the id of the instance that received it."""

    def __init__(self, path):
        self.path = path

    def log_event(self, event):
        self.instance_id = getattr(self, "instance_id", None) or os.urandom(8).hex()
        append_line(self.path, f"{self.instance_id} {event}")

    def map(self, key, value):
        self.log_event("call")
        yield value, 1

    def reduce(self, key, values):
        self.log_event("call")
        return 1


class CamelCaseHooks(CallLogger):
    def setUp(self):
        self.log_event("up")

    def tearDown(self):
        self.log_event("down")
        return [("from tearDown", 1)]


class SnakeCaseHooks(CallLogger):
    def set_up(self):
        self.log_event("up")

    def tear_down(self):
        self.log_event("down")


class CamelMapper(CamelCaseHooks, mapreducer.BasicMapper): ...


class SnakeMapper(SnakeCaseHooks, mapreducer.BasicMapper): ...


class CamelReducer(CamelCaseHooks, mapreducer.BasicReducer): ...


class SnakeReducer(SnakeCaseHooks, mapreducer.BasicReducer): ...


class CountingMapper(mapreducer.BasicMapper):
    def map(self, key, value):
        self.count("records")
        self.count("total", value)
        yield value % 7, self.worker_index


class CountingReducer(mapreducer.BasicReducer):
    def reduce(self, key, values):
        self.count("keys")
        return set(values)


class BatchMapper(mapreducer.BasicMapper):
    batch_size = 4

    def map_batch(self, keys, values):
        numbers = [int(value) for value in values]
        self.count("records", len(keys))
        yield keys[0], numbers


class AverageReducer(mapreducer.SumReducer):
    def reduce(self, key, values):
        return sum(values) / len(values)


class JoinReducer(mapreducer.BasicReducer):
    """Associative but not commutative, so it shows the order in which values were combined."""

    def combine(self, key, values):
        self.count("combined", len(values))
        return "".join(values)

    def reduce(self, key, values):
        return "".join(values)


class LengthReducer(JoinReducer):
    def reduce(self, key, values):
        return len(values)


class LastDigitSortReducer(mapreducer.BasicReducer):
    def sort_key(self, value):
        return value % 10

    def reduce(self, key, values):
        return list(values)


def iterate_twice(key, values):
    return type(values) is list, len(values), sum(values), sum(values), values[0], values[-1]


def invert_pairs(key, values):
    for value in values:
        yield value, key


def get_only_value(key, values):
    (value,) = values
    return value


class ParsingMapper(mapreducer.BasicMapper):
    reader = "FileReader"

    def map(self, key, value):
        self.count("lines")
        yield "lines", 1
        yield "total", int(value)


def reject_odd(key, value):
    if value % 2:
        raise BadInput("an odd number")
    yield value, 1


class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")
        self.lock = threading.Lock()


def inject_fault(fault):
    if fault == "StopIteration":
        next(iter(()))
    elif fault == "SystemExit":
        sys.exit(0)
    elif fault == "Unpicklable":
        raise Unpicklable("cannot", "pickle")
    elif fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    elif fault == "exit":
        os._exit(0)
    elif fault == "hang":
        time.sleep(600)


class Faulty:
    """Fails in `method`, at key 5 where it takes a key: once with a `marker`, else always."""

    def __init__(self, method, fault, marker=None):
        self.method, self.fault, self.marker = method, fault, marker

    def check_fault(self, method, key=5):
        if (method, key) == (self.method, 5) and (not self.marker or is_first_call(self.marker)):
            inject_fault(self.fault)

    def setUp(self):
        self.check_fault("setUp")

    def tearDown(self):
        self.check_fault("tearDown")


class FaultyMapper(Faulty, mapreducer.BasicMapper):
    def map(self, key, value):
        self.count("records")
        self.check_fault("map", key)
        return [("sum", value)]


class FaultyReducer(Faulty, mapreducer.BasicReducer):
    def combine(self, key, values):
        self.check_fault("combine", key)
        return sum(values)

    def reduce(self, key, values):
        self.count("keys")
        self.check_fault("reduce", key)
        return sum(values)


def emit_twice(key, value):
    return [(value, 1), (value, 2)]


def emit_lock(key, value):
    yield "k", threading.Lock()


def print_and_spawn(key, value):
    print("printed")
    os.system("echo echoed")
    yield key, subprocess.check_output(["echo", "captured"], text=True).strip()
