"""Jobs whose results differ from the release's. Usage: SCENARIO CHECKPOINT_DIRECTORY"""

import datetime
import random
import sys
from decimal import Decimal
from pathlib import PurePosixPath
from zoneinfo import ZoneInfo

import mincepie
from mincepie import mapreducer


def log_call(stage):
    with open("calls.log", "a") as log:
        print(stage, file=log)


class RngMapper(mapreducer.BasicMapper):
    def map(self, key, value):
        log_call("map")
        yield key, self.rng.random()


class CustomRngMapper(RngMapper):
    def setUp(self):
        self.rng = random.Random(0)


class RngReducer(mapreducer.BasicReducer):
    def reduce(self, key, values):
        return self.rng.random()


def emit_hour(key, value):
    log_call("map")
    yield datetime.datetime.fromtimestamp(1636257600 + 3600 * key, ZoneInfo("America/New_York")), 1


def emit_path(key, value):
    log_call("map")
    yield ("path", PurePosixPath("a")), 1


def emit_decimal(key, value):
    log_call("map")
    yield "sum", Decimal("1e-30") if key else Decimal(1)


def copy_pair(key, value):
    yield str(key), value


class TwoStepJob(mapreducer.BasicJob):
    def run(self, input):
        return mincepie.run(copy_pair, None, mincepie.run(*SCENARIOS[sys.argv[1]], input))


SCENARIOS = {
    "mapper_rng": (RngMapper, None),
    "own_rng": (CustomRngMapper, None),
    "reducer_rng": (emit_decimal, RngReducer),
    "repeated_hour": (emit_hour, "SumReducer"),
    "pure_path": (emit_path, "SumReducer"),
    "decimal": (emit_decimal, "SumReducer"),
}

if __name__ == "__main__":
    options = {"checkpoint": sys.argv[2], "launch": "inline", "output": "-"}
    mincepie.run(job=TwoStepJob, input=mincepie.Items(range(4)), **options)
