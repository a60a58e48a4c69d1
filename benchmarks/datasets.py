"""Seeded benchmark inputs. Each generator yields one text per file; the docs quote scale 1."""

import argparse
import csv
import gzip
import io
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

DEFAULT_CACHE_DIRECTORY = Path(__file__).parent / "data"


def generate_words(rng: np.random.Generator, scale: float) -> Iterator[str]:
    """16 files, 19M words, Zipf with exponent 1.1 over a vocabulary of 500,000."""
    ranks = np.arange(1, 500_001)
    # Frequent words are short, as in real text.
    vocabulary = np.array([_encode_base26(rank + 700) for rank in ranks.tolist()], dtype=object)
    vocabulary[1000:] += rng.choice(np.array(["s", "ed", "ing", "ation"], dtype=object), 499_000)
    weights = ranks**-1.1
    for _ in range(16):
        lines = rng.choice(vocabulary, (int(99_000 * scale) + 1, 12), p=weights / weights.sum())
        yield "".join(" ".join(line) + "\n" for line in lines.tolist())


def _encode_base26(number: int) -> str:
    return np.base_repr(number, 26).translate(str.maketrans("0123456789", "qrstuvwxyz")).lower()


def generate_prices(rng: np.random.Generator, scale: float) -> Iterator[str]:
    """8 files, 3.2M daily rows in Yahoo Finance's legacy CSV layout."""
    row_count = int(400_000 * scale) + 1
    for _ in range(8):
        dates = (np.datetime64("1970-01-01") + np.arange(row_count) % 20_000).astype(str)
        opens = rng.uniform(10, 200, row_count)
        closes = opens * (1 + rng.normal(0, 0.02, row_count))
        volumes = rng.integers(10**4, 10**8, row_count)
        columns = dates.tolist(), opens.tolist(), closes.tolist(), volumes.tolist()
        yield "Date,Open,High,Low,Close,Volume,Adj Close\n" + "".join(
            f"{date},{open_:.2f},{max(open_, close):.2f},{min(open_, close):.2f},"
            f"{close:.2f},{volume},{close:.2f}\n"
            for date, open_, close, volume in zip(*columns, strict=True)
        )


def _format_user_lines(rng: np.random.Generator, user_ids: Any) -> str:
    numbers = rng.integers(0, 10**7, len(user_ids))
    rows = zip(user_ids.tolist(), numbers.tolist(), strict=True)
    return "".join(f"user{user_id:07d}\t{number}\n" for user_id, number in rows)


def generate_groups(rng: np.random.Generator, scale: float) -> Iterator[str]:
    """8 files, 4M lines of `user<TAB>number`, 500,000 users."""
    row_count = user_count = int(500_000 * scale) + 1
    for _ in range(8):
        yield _format_user_lines(rng, rng.integers(0, user_count, row_count))


def generate_events(rng: np.random.Generator, scale: float) -> Iterator[str]:
    """The format of `groups`, with 1.6M lines and 200,000 users."""
    return generate_groups(rng, scale * 0.4)


def generate_sorted_events(rng: np.random.Generator, scale: float) -> Iterator[str]:
    """2.4M lines from 300,000 users, sorted by user within and across 8 files."""
    user_count = int(300_000 * scale) + 1
    for user_ids in np.split(np.sort(rng.integers(0, user_count, 8 * user_count)), 8):
        yield _format_user_lines(rng, user_ids)


def generate_skewed_events(rng: np.random.Generator, scale: float) -> Iterator[str]:
    """2.4M lines whose users are Zipf with exponent 1.5: the most frequent has 38% of them."""
    for _ in range(8):
        yield _format_user_lines(rng, rng.zipf(1.5, int(300_000 * scale) + 1) % 10**7)


def generate_small_files(rng: np.random.Generator, scale: float) -> Iterator[str]:
    """A quarter of `words`, in 20,000 files."""
    for text in generate_words(rng, scale / 4):
        lines = text.splitlines(keepends=True)
        yield from ("".join(lines[offset::1250]) for offset in range(1250))


def generate_greek_words(rng: np.random.Generator, scale: float) -> Iterator[str]:
    """Half of `words`, in letters that take two bytes in UTF-8."""
    translation = {ord("a") + index: 0x3B1 + index for index in range(26)}
    return (text.translate(translation) for text in generate_words(rng, scale / 2))


def generate_posts(rng: np.random.Generator, scale: float) -> Iterator[str]:
    """4 overlapping Stack Exchange exports, 200,000 posts, with realistic columns and sizes."""
    lines = next(generate_words(rng, 1)).splitlines()
    dates = dict.fromkeys(
        ("CreationDate", "LastEditDate", "LastActivityDate"), "2015-12-05 15:59:36"
    )
    filler_columns = [f"Column{index}" for index in range(11)]
    posts_per_file = int(50_000 * scale)
    rows: list[dict[str, object]] = []
    for first_index in range(0, 4 * posts_per_file, posts_per_file):
        rows = rows[-20:]  # the overlap with the previous file
        for index in range(first_index, first_index + posts_per_file):
            offset, length, owner_id, score = rng.integers(
                (0, 1, 0, -5), (98_000, 18, 80_000, 900)
            ).tolist()
            body_lines = lines[offset : offset + length // 2 + 3]
            row = {
                "Id": index * 7919 % 50_000_017,
                "Score": score,
                "ViewCount": offset,
                "Body": "".join(f'<p class="a">{line},</p>\n' for line in body_lines),
                "OwnerUserId": owner_id if owner_id % 30 else "",
                "OwnerDisplayName": "",
                "Title": lines[offset + 30],
                "Tags": f"<{'><'.join(lines[offset].split()[:3])}>",
            }
            rows.append(row | dates | dict.fromkeys(filler_columns, length))
        buffer = io.StringIO()
        writer = csv.DictWriter(buffer, rows[0], quoting=csv.QUOTE_ALL)
        writer.writeheader()
        writer.writerows(rows)
        yield buffer.getvalue()


def generate_one_line(rng: np.random.Generator, scale: float) -> Iterator[str]:
    yield "to be or not to be\n"


_GENERATORS: dict[str, Callable[[np.random.Generator, float], Iterator[str]]] = {
    "words": generate_words,
    "gzip_words": generate_words,
    "greek_words": generate_greek_words,
    "small_files": generate_small_files,
    "prices": generate_prices,
    "groups": generate_groups,
    "events": generate_events,
    "sorted_events": generate_sorted_events,
    "skewed_events": generate_skewed_events,
    "posts": generate_posts,
    "one_line": generate_one_line,
}


def ensure_dataset(
    cache_directory: Path, name: str, scale: float, seed: int, single_file: bool = False
) -> Path:
    """Return the absolute directory of dataset `name`, and generate it if it is not cached."""
    suffix = "-single-file" if single_file else ""
    directory = cache_directory.resolve() / f"{name}-x{scale:g}-seed{seed}{suffix}"
    if not directory.exists():
        staging_directory = directory.with_name(directory.name + ".tmp")
        shutil.rmtree(staging_directory, ignore_errors=True)
        staging_directory.mkdir(parents=True)
        is_compressed = name == "gzip_words"
        extension = ".txt.gz" if is_compressed else ".txt"
        for index, text in enumerate(_GENERATORS[name](np.random.default_rng(seed), scale)):
            with open(
                staging_directory / f"{0 if single_file else index:02d}{extension}", "ab"
            ) as file:
                file.write(gzip.compress(text.encode(), 1) if is_compressed else text.encode())
        staging_directory.rename(directory)
    return directory


def add_dataset_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scale", type=float, default=1, help="multiplier of the input size")
    parser.add_argument("--seed", type=int, default=0, help="seed of the generated inputs")
    parser.add_argument(
        "--data",
        type=Path,
        default=DEFAULT_CACHE_DIRECTORY,
        help="directory that caches generated inputs (default: benchmarks/data)",
    )
