"""Random keys and values of many kinds."""

import collections
import dataclasses
import datetime as dt
import enum
import ipaddress
import math
import pathlib
import uuid
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa

from mincepie import Columns

Pair = collections.namedtuple("Pair", "left right")
Colour = enum.Enum("Colour", "RED GREEN BLUE", module=__name__)
Level = enum.IntEnum("Level", "LOW HIGH", module=__name__)
Letter = enum.StrEnum("Letter", "A B", module=__name__)


@dataclasses.dataclass(frozen=True, order=True)
class Version:
    number: int
    remark: str = dataclasses.field(compare=False)


class Residue:
    """Has a custom equality and no ordering."""

    def __init__(self, n):
        self.n = n

    def __eq__(self, other):
        return isinstance(other, Residue) and self.n % 5 == other.n % 5

    def __hash__(self):
        return self.n % 5

    def __repr__(self):
        return f"Residue({self.n})"


@dataclasses.dataclass(frozen=True)
class Ticket:
    """Unequal instances can tie in its ordering."""

    urgency: int
    name: str

    def __lt__(self, other):
        return self.urgency < other.urgency if isinstance(other, Ticket) else NotImplemented


class Caseless(str):
    def __eq__(self, other):
        return isinstance(other, Caseless) and self.lower() == other.lower()

    def __hash__(self):
        return hash(self.lower())


def generate_text(rng):
    return "".join(rng.choices("aAb\0é\U0001f600\udce9", k=rng.randrange(4)))


def generate_number(rng):
    n = rng.choice([0, 1, 2, -1, -2, 2**24, 2**24 + 1, 2**53, 2**53 + 1, 2**61 - 1])
    number_types = [int, float, bool, Decimal, Fraction, complex, np.int64, np.float32, np.float64]
    special_values = [
        0.1,
        np.float32(0.1),
        Decimal("0.1"),
        Fraction(1, 10),
        -0.0,
        math.inf,
        10**30,
        1j,
    ]
    return rng.choice(
        [
            *(number_type(n) for number_type in number_types),
            rng.choice(special_values),
            float("nan"),
        ]
    )


def generate_time(rng):
    hours = rng.randrange(3)
    zone = dt.timezone(dt.timedelta(hours=rng.randrange(3)))
    return rng.choice(
        [
            dt.date(2020, 1, 1 + hours),
            dt.datetime(2020, 1, 1, hours),
            dt.datetime(2020, 1, 1, hours, tzinfo=zone),
            np.datetime64(f"2020-01-01T0{hours}", rng.choice(["h", "s", "us"])),
            dt.time(hours),
            dt.time(hours, tzinfo=zone),
            dt.timedelta(hours=hours),
            np.timedelta64(12 * hours + 12, "M"),
        ]
    )


def generate_named_object(rng):
    n = rng.randrange(3)
    return rng.choice(
        [
            *Colour,
            *Level,
            *Letter,
            Version(n, generate_text(rng)),
            uuid.UUID(int=n),
            pathlib.PurePosixPath("a/" * n),
            ipaddress.ip_address(n),
            range(n),
            (int, str, Residue)[n],
        ]
    )


def generate_tuple(rng):
    elements = [generate_any_key(rng) for _ in range(rng.randrange(3))]
    return Pair(*elements) if len(elements) == 2 and rng.random() < 0.3 else tuple(elements)


def generate_any_key(rng):
    return rng.choice(list(KEY_GENERATORS.values()))(rng)


KEY_GENERATORS = {
    "text": generate_text,
    "integers": lambda rng: rng.randrange(-300, 300) * 61,
    "plain": lambda rng: rng.choice([None, 1, "a", np.str_("a"), b"a", np.bytes_(b"a"), (1,)]),
    "numbers": generate_number,
    "moments": generate_time,
    "named": generate_named_object,
    "opaque": lambda rng: Residue(rng.randrange(20)),
    "tied": lambda rng: Ticket(rng.randrange(2), rng.choice("abc")),
    "caseless": lambda rng: Caseless(rng.choice(["Ok", "OK", "ok", "No", "NO"])),
    "sets": lambda rng: frozenset(rng.sample([1, 2, "a", "b", None], rng.randrange(3))),
    "tuples": generate_tuple,
    "anything": generate_any_key,
}


def generate_addend(rng):
    edge_values = [1e16, -1e16, 0.1, 1e-300, True, np.uint8(200), np.float32(0.1), 2**70, -(2**70)]
    return rng.choice([1, 1, rng.randrange(-5, 5), rng.uniform(-1, 1), rng.choice(edge_values)])


def generate_columns(rng, size):
    """Columns of a random layout. Some can be aggregated in Arrow, and some cannot."""
    numbers = [rng.randrange(40) for _ in range(size)]
    words = [("", "a", "é", "a\0b")[n % 4] * (n // 4) for n in numbers]
    with_nulls = [None if n % 9 == 0 else n for n in numbers]
    keys = rng.choice(
        [
            np.array(numbers, rng.choice(["i8", "u1", "u8", "f8", ">i4", "?"])),
            np.array(words, rng.choice([str, object])),
            np.ma.masked_equal(np.array(numbers, int), 3),
            pa.array(with_nulls, rng.choice([pa.int8(), pa.int64(), pa.uint64()])),
            pa.array(words, rng.choice([pa.string(), pa.large_string(), pa.binary()])),
            pa.array([word or None for word in words], pa.string()).dictionary_encode(),
            pa.chunked_array([words[:3], words[3:]], pa.string()),
            pa.array(["unseen", *words])[1:],
        ]
    )
    small_values = [rng.randrange(200) for _ in range(size)]
    values = rng.choice(
        [
            *(1, 1, -7, True, 0.1, np.uint8(200), pa.scalar(3), 2**62, -(2**63), 2**64),
            np.array(small_values, rng.choice(["u1", "i8", "f4"])),
            np.array([2**64 - n - 1 for n in small_values], "u8"),
            np.array([(n - 100) << 54 for n in small_values], "i8"),
            pa.array(small_values, pa.int16()),
        ]
    )
    return Columns(keys, values)
