"""The stock histogram."""

from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

import mincepie
from mappers.stocks import StockChangeMapper
from tests.file_helpers import get_error_message, run_at_every_split_size, save_file
from tests.support import DATA, launch, needs_data

FLAGS = "--mapper=StockChangeMapper", "--reducer=SumReducer"
YFINANCE = "Price,Close,High,Low,Open,Volume\nTicker,{0},{0},{0},{0},{0}\nDate,,,,,\n"
LAYOUTS = {
    "old": "Date,Open,High,Low,Close,Volume,Adj Close\n2024-01-02,40,50,30,40.5,9,1\n",
    "headerless": "2024-01-02,40,50,30,40.5,9,1\n",
    "headerless, decimal commas": "02.01.2024;40,00;50,00;30,00;40,50;9;1,00\n",
    "yfinance": YFINANCE.format("ABC") + "2024-01-02,40.5,50,30,40,9\n",
    "yfinance, joined": YFINANCE.format("A") + YFINANCE.format("B") + "2024-01-02,40.5,1,1,40,9\n",
    "yfinance, reordered": "Open,Close,Price\nA,A,Ticker\n,,Date\n40,40.5,2024-01-02\n",
    "yfinance, no index": "Date,Close,Open\n,ABC,ABC\n2024-01-02,40.5,40\n",
    "thousands": 'ABC prices\n date , OPEN ,close\n"Jan 2, 2024","4,000.00","4,050.00"\n',
}


def compute_histogram(input, reducer="SumReducer", **options):
    return mincepie.run(StockChangeMapper, reducer, input, launch="inline", **options)


def write_days(*prices):
    return save_file(
        "in.csv", "Date,Open,Close\n" + "".join(f"2024-01-02,{a},{b}\n" for a, b in prices)
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout):
    save_file("in.csv", LAYOUTS[layout])
    for result in [
        *run_at_every_split_size("." * 3, lambda: compute_histogram("in.csv")),
        compute_histogram("in.csv"),
    ]:
        assert dict(result) == {"1.25%": 1}
        assert "days with no price" not in result.counters


def test_keys_have_no_trailing_zeros_and_zero_has_no_sign():
    prices = (10, 20), (10, 10), (100_000, 99_999), (8, 7), (800, 801), (800, 803), (200, 199)
    expected = ["100%", "0%", "0%", "-12.5%", "0.12%", "0.38%", "-0.5%"]
    assert list(compute_histogram(write_days(*prices), None).items()) == [
        (key, 1) for key in expected
    ]
    assert dict(compute_histogram(write_days((1, 1001), (1, 1)))) == {"100000%": 1, "0%": 1}


def test_keys_are_float32_rounded_half_to_even():
    prices = np.random.default_rng(1).integers(1000, 1100, (5000, 2)) / 100
    changes = [(np.float32(b) - np.float32(a)) / np.float32(a) * np.float32(100) for a, b in prices]
    actual = [Decimal(key[:-1]) for key in compute_histogram(write_days(*prices), None)]
    assert actual == [Decimal(float(item)).quantize(Decimal("0.01")) for item in changes]


def test_days_with_no_price_are_skipped_and_counted():
    result = compute_histogram(
        write_days((1, 2), ("null", "null"), ("", 1), (1, "NaN"), (0, 1), ("-", " n/A"))
    )
    assert (dict(result), result.counters) == ({"100%": 1}, {"days with no price": 5})


def test_totals_row_is_dropped():
    result = compute_histogram(
        save_file("in.csv", "Date,Open,Close\nMay 2,1,2\nTotal,5,6\nAverage:,,\n")
    )
    assert (dict(result), result.counters) == ({"100%": 1}, {"rows of totals dropped": 2})


def test_subtotal_is_dropped_and_annotated_date_is_kept():
    result = compute_histogram(
        save_file("in.csv", "Date,Open,Close\n1/2/2024,1,2\n1/2/2024 Total,1,2\n")
    )
    assert (dict(result), result.counters) == ({"100%": 1}, {"rows of totals dropped": 1})
    result = compute_histogram(
        save_file("in.csv", "Date,Price,Open,Close\nMay 2 (max),,1,2\nMay 3,avg,1,2\n")
    )
    assert (dict(result), result.counters) == ({"100%": 2}, {})
    assert dict(compute_histogram(save_file("in.csv", "Open,Close\n1,2\n"))) == {"100%": 1}


@pytest.mark.parametrize("label", ["", "Gesamt"])
@pytest.mark.parametrize("preamble", [0, 2])
def test_prices_with_no_date_are_error(label, preamble):
    text = "Date,Open,Close\n" + "2024-01-02,1,2\n" * preamble + f"{label},2,4\n"
    message = get_error_message(compute_histogram, save_file("in.csv", text))
    assert f"in.csv, line {preamble + 2}" in message and "for a date" in message


@pytest.mark.parametrize("preamble", [0, 200])
def test_ambiguous_thousands_separator_is_error_in_semicolon_csv(preamble):
    top = "Date;Open;Close\n" + "02.01.2024;400;800\n" * preamble
    message = get_error_message(
        compute_histogram, save_file("in.csv", top + "03.01.2024;998;1.002\n")
    )
    assert f"line {preamble + 2}" in message and "may be 1.002 or 1002" in message
    assert dict(compute_histogram(save_file("in.csv", top + "03.01.2024;1.5;3\n"))) == {
        "100%": preamble + 1
    }


@pytest.mark.parametrize("price", ["abc", "1.2.3", "inf", "1e50"])
def test_non_numeric_price_error_has_file_and_line(price):
    assert "in.csv, line 3" in get_error_message(
        compute_histogram, write_days((1, 2), (price, 2), (1, 2))
    )


def test_missing_price_column_error_lists_columns():
    message = get_error_message(
        compute_histogram, save_file("in.csv", "Datum,Erster,a,b,Schluss,c,d\n1,2,3,4,5,6,7\n")
    )
    assert "no column is named 'Open'" in message and "'Erster'" in message


def test_bundled_sample_runs():
    process = launch(*FLAGS)
    counts = [int(line.split("\t")[1]) for line in process.stdout.splitlines()]
    assert sum(counts) == len(Path(StockChangeMapper.sample).read_text().splitlines()) - 1
    assert "bundled sample" in process.stderr


@needs_data
def test_output_matches_hadoop():
    process = launch(*FLAGS, DATA / "prices" / "BP.csv", encoding=None)
    assert process.stdout == (DATA / "prices" / "BP.hadoop-part-r-00000.tsv").read_bytes()


@needs_data
@pytest.mark.parametrize(
    ("name", "expected"),
    [("NSEI-yahoo-nulls.csv", (3352, 608, 35)), ("AAPL-yfinance-3row-header.csv", (522, 294, 0))],
)
def test_real_prices(name, expected):
    result = compute_histogram(DATA / "prices" / name)
    skipped = result.counters.get("days with no price", 0)
    assert (sum(result.values()), len(result), skipped) == expected
