"""No process's memory grows with the data, at data sizes several times the budget."""

import pytest

from tests import scripts
from tests.support import run_command

#: Each job below moves about 100 MB, and may grow a process by this many MB.
MAX_GROWTH_MB = 70
#: The skewed jobs move 150 MB in pairs so large that a merge fills its 50 MB buffer.
MAX_SKEWED_GROWTH_MB = 100

PRELUDE = '''
def get_peak_mb():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10

class MemoryReporting:
    def setUp(self):
        self.initial_mb = get_peak_mb()

    def tearDown(self):
        print("grew", get_peak_mb() - self.initial_mb)

class BulkMapper(MemoryReporting, mapreducer.BasicMapper):
    def __init__(self, keys, size=1000):
        self.keys, self.size = keys, size

    def map(self, key, value):
        for n in range(100_000_000 // self.size):
            yield n * 7919 % self.keys, str(n).rjust(self.size)

class SizeReducer(MemoryReporting, mapreducer.BasicReducer):
    def reduce(self, key, values):
        return sum(map(len, values))

class DescendingReducer(SizeReducer):
    def sort_key(self, value):
        return -int(value)

    def reduce(self, key, values):
        return int(values[0]), int(values[-1]), sum(map(len, values))

class First(MemoryReporting, mapreducer.FirstElementReducer):
    pass

class Distinct(MemoryReporting, mapreducer.CountDistinctReducer):
    pass

#: Each makes a distinct key or value of about `size` bytes.
def make_str(n, size):
    return str(n).rjust(size, "z")

def make_wide_str(n, size):
    return str(n).rjust(size // 4, "\\U0001f600")

def make_bytes(n, size):
    return make_str(n, size).encode()

def make_tuple(n, size):
    return 0.5, (make_str(n, size),)

def make_flat_tuple(n, size):
    return make_str(n, size), 0

def make_int(n, size):
    return (1 << 8 * size) + n

class SkewedKeys(MemoryReporting, mapreducer.BasicMapper):
    """15,000 keys, of which 150 have 1 MB: one in 100, or all in a row."""

    def __init__(self, factory, clustered=False):
        self.factory, self.clustered = factory, clustered

    def generate_objects(self):
        for n in range(15_000):
            is_large = 7001 <= n < 7151 if self.clustered else n % 100 == 99
            yield self.factory(n, 1_000_000 if is_large else 8)

    def map(self, key, value):
        return ((large_key, 1) for large_key in self.generate_objects())

class SkewedValues(SkewedKeys):
    def map(self, key, value):
        return enumerate(self.generate_objects())

class RepeatedLargeInt(MemoryReporting, mapreducer.BasicMapper):
    def map(self, key, value):
        large_int = make_int(0, 1_000_000)
        return ((n, large_int if n < 150 else 0) for n in range(15_000))

class OneLargeKey(MemoryReporting, mapreducer.BasicMapper):
    def map(self, key, value):
        yield from ((n, 0) for n in range(14_999))
        yield from ((make_str(0, 500_000), n) for n in range(300))

class Total(MemoryReporting, mapreducer.SumReducer):
    pass

class Count(MemoryReporting, mapreducer.BasicReducer):
    def reduce(self, key, values):
        return len(values)

class GeneratedReader(mapreducer.BasicReader):
    """Has no `split`, so the driver spools its records."""

    def read(self, input):
        return SkewedKeys(make_str, clustered=True).map(None, None)

def count_pairs(mapper, reducer, input=Items([0]), **options):
    initial_mb = get_peak_mb()
    result = mincepie.run(mapper, reducer, input, memory="8M", num_clients=1, **options)
    print(sum(1 for _ in result.items()))
    print("grew", get_peak_mb() - initial_mb, file=sys.stderr)

def print_summary(mapper, reducer, **options):
    initial_mb = get_peak_mb()
    result = mincepie.run(mapper, reducer, Items([0]), memory="8M", num_clients=1, **options)
    print(len(result), str(next(iter(result.values()))).strip())
    print("grew", get_peak_mb() - initial_mb, file=sys.stderr)
'''


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ("BulkMapper(1), SizeReducer", "1 100000000"),
        ("BulkMapper(1, 1_000_000), SizeReducer", "1 100000000"),
        ("BulkMapper(1), DescendingReducer", "1 (99999, 0, 100000000)"),
        ("BulkMapper(1), Distinct", "1 100000"),
        ("BulkMapper(50_000), SizeReducer", "50000 2000"),
        ("BulkMapper(100_000), First, output='out.tsv'", "100000 0"),
        ("BulkMapper(1000), None, sort='key', output='out.tsv', max_bad_records=1", "100000 0"),
    ],
)
def test_memory_is_bounded_for_large_data(job, expected):
    completed = run_command(*scripts.write_script(f"{PRELUDE}\nprint_summary({job})"))
    assert completed.stdout.strip() == expected
    rss_increases_mb = [int(line.split()[1]) for line in completed.stderr.splitlines()]
    assert len(rss_increases_mb) >= 2
    assert max(rss_increases_mb) < MAX_GROWTH_MB


@pytest.mark.parametrize(
    "job",
    [
        "SkewedKeys(make_str), Total",
        "SkewedKeys(make_str, clustered=True), Count",
        "SkewedKeys(make_str, clustered=True), Total, report='report.html'",
        "SkewedKeys(make_wide_str), First",
        "SkewedKeys(make_bytes), None, sort='key'",
        "SkewedKeys(make_tuple, clustered=True), First",
        "SkewedKeys(make_flat_tuple), Count",
        "SkewedKeys(make_int, clustered=True), Total",
        "SkewedKeys(make_str, clustered=True), Count, max_bad_records=1",
        "SkewedValues(make_int), First",
        "SkewedValues(make_int, clustered=True), Count",
        "SkewedValues(make_str), None, sort='value'",
        "RepeatedLargeInt, Count",
        "OneLargeKey, Distinct",
        "mapreducer.IdentityMapper, Count, 'unused', reader=GeneratedReader",
    ],
)
def test_memory_is_bounded_for_skewed_sizes(job):
    completed = run_command(*scripts.write_script(f"{PRELUDE}\ncount_pairs({job})"))
    assert completed.stdout.strip() == "15000"
    rss_increases_mb = [
        int(line.split()[1]) for line in completed.stderr.splitlines() if "grew" in line
    ]
    assert len(rss_increases_mb) >= 2
    assert max(rss_increases_mb) < MAX_SKEWED_GROWTH_MB
