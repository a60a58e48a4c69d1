"""The program that the chaos test interrupts."""

import json
import os
import time
from pathlib import Path

from mincepie import launcher, mapreducer


def generate_pairs(line):
    number = int(line)
    return [((number * n) % 97, number / (n + 1)) for n in range(number % 40)]


def compute_digest(values):
    """Changes if a value is lost, duplicated or reordered."""
    return len(values), hash(tuple(values))


class PidFileMixin:
    def setUp(self):
        Path(f"worker-{os.getpid()}").touch()


class FanOutMapper(PidFileMixin, mapreducer.BasicMapper):
    reader = "FileReader"

    def map(self, key, line):
        self.count("records")
        time.sleep(0.0005)
        yield -1, 1.0
        yield from generate_pairs(line)


class DigestReducer(PidFileMixin, mapreducer.BasicReducer):
    def reduce(self, key, values):
        self.count("keys")
        time.sleep(0.002)
        return compute_digest(values)


if __name__ == "__main__":
    # Not on import, or every other test in the process would get this default.
    mapreducer.REGISTER_DEFAULT_MAPPER(FanOutMapper)
    mapreducer.REGISTER_REDUCER(DigestReducer)
    result = launcher.launch()
    Path("counters.json").write_text(json.dumps([result.counters, len(result.skipped)]))
