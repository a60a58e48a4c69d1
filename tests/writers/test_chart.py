"""ChartWriter. Most tests read the figure that it is about to save."""

import os
import sys
from decimal import Decimal
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

import mincepie
from mincepie import JobError, UsageError
from mincepie.writers.chart import ChartWriter
from tests.support import DATA, launch, needs_data


@pytest.fixture
def draw_chart(monkeypatch):
    """A function that writes pairs to chart.svg and returns the axes."""
    figures, save = [], Figure.savefig
    monkeypatch.setattr(
        Figure, "savefig", lambda self, *a, **k: (figures.append(self), save(self, *a, **k))
    )

    def draw_chart(input, mapper=None, reducer=None, **options):
        mincepie.run(mapper, reducer, input, output="chart.svg", launch="inline", **options)
        return figures[-1].axes[0]

    return draw_chart


def get_bins(axes):
    """Return the center and height of each non-empty bin."""
    bars = [bar for bar in axes.patches if bar.get_height()]
    return {round(bar.get_center()[0], 6): bar.get_height() for bar in bars}


def get_bars(axes):
    names = [text.get_text() for text in axes.get_yticklabels()]
    return list(zip(names, [bar.get_width() for bar in axes.patches], strict=True))


def test_percentage_keys_use_numeric_axis(draw_chart):
    axes = draw_chart({"-0.15%": 2, "0%": 5, "0.1%": 1, "-1%": 3})
    assert get_bins(axes) == {-1: 3, -0.15: 2, 0: 5, 0.1: 1}
    assert all(text.get_text().endswith("%") for text in axes.get_xticklabels())


def test_all_numeric_types(draw_chart):
    pairs = {np.int8(1): np.float32(1), 2.0: Decimal(2), Decimal(4): 3, "1e1": 4, " +3 ": 5}
    assert get_bins(draw_chart(pairs)) == {1: 1, 2: 2, 4: 3, 10: 4, 3: 5}


@pytest.mark.parametrize(
    "keys",
    [range(1000), range(0, 3000, 3), [f"{n / 100:.2f}%" for n in range(-700, 700)]],
    ids=["ones", "threes", "hundredths"],
)
def test_evenly_spaced_keys_give_flat_histogram(draw_chart, keys):
    heights = list(get_bins(draw_chart(dict.fromkeys(keys, 1))).values())
    assert sum(heights) == len(keys)
    assert 30 < len(heights) <= 162
    assert len(set(heights[1:-1])) == 1


@pytest.mark.parametrize(
    "keys", [[0], [0.1 + 0.2, 0.3], [10**18, 10**18 + 1], [-1e100, 5e-324, 1e100], [1e-300, 3e-300]]
)
def test_extreme_key_ranges_preserve_total(draw_chart, keys):
    assert sum(bar.get_height() for bar in draw_chart(dict.fromkeys(keys, 1)).patches) == len(keys)


@pytest.mark.parametrize("non_numeric_key", ["007", "nan", "1_0", "5%", "x", True, "\u0663"])
def test_non_numeric_key_selects_bar_chart(draw_chart, non_numeric_key):
    assert get_bars(draw_chart({"2": 1, non_numeric_key: 5})) == [
        (str(non_numeric_key), 5),
        ("2", 1),
    ]


def test_bars_show_largest_values_with_stable_ties(draw_chart):
    pairs = {f"w{n:02}": n // 2 for n in range(100)}
    axes = draw_chart(pairs)
    assert get_bars(axes)[:3] == [("w98", 49), ("w99", 49), ("w96", 48)]
    assert axes.get_title("left") == "The 25 largest values of 100 pairs"
    assert len(get_bars(draw_chart(pairs, sort="value", limit=40))) == 40


def test_sorting_by_value_ranks_numeric_keys_too(draw_chart):
    assert get_bars(draw_chart({17: 1, 90210: 3}, sort="value")) == [("90210", 3), ("17", 1)]


def test_title_counts_omitted_pairs(draw_chart):
    axes = draw_chart({1: 1, 2: float("nan"), 3: 10**400, 4: 2, None: 7, float("inf"): 1})
    assert get_bins(axes) == {1: 1, 4: 2}
    assert "4 left out" in axes.get_title("left")
    assert draw_chart({}).get_title("left") == "0 pairs"


def test_non_numeric_value_fails_and_preserves_existing_chart(draw_chart):
    Path("chart.svg").write_text("earlier")
    with pytest.raises(JobError, match=r"needs numbers, but the key b has the value \[1\]"):
        draw_chart({"a": 1, "b": [1]})
    assert Path("chart.svg").read_text() == "earlier"


def test_labels_are_not_parsed_as_markup(draw_chart, monkeypatch):
    monkeypatch.setitem(matplotlib.rcParams, "text.usetex", True)

    class Titled(ChartWriter):
        title, value_label = "$5 & <b>$6", r"$\undefined$"

    keys = ["$a^b$", r"$\frac$", r"\$1", "</text><script>alert(1)</script>", "-->", "日本語"]
    draw_chart(dict.fromkeys([*keys, "\0\x1b", "\udcff"], 1), writer=Titled)
    texts = {element.text for element in ElementTree.parse("chart.svg").findall(".//{*}text")}
    assert texts >= {*keys, r"'\x00\x1b'", r"'\udcff'", Titled.title, Titled.value_label}


@pytest.mark.parametrize(("extension", "signature"), [("png", b"\x89PNG"), ("SVG", b"<?xml")])
def test_chart_is_deterministic(extension, signature):
    for n in (1, 2):
        flags = "--mapper=WordCountMapper", "--reducer=SumReducer", f"--num_clients={n}"
        launch(*flags, f"--output={n}.{extension}", input="to be or not to be")
    assert Path(f"1.{extension}").read_bytes() == Path(f"2.{extension}").read_bytes()
    assert Path(f"1.{extension}").read_bytes().startswith(signature)


@pytest.mark.parametrize(
    ("output", "message"), [("a.png", r"mincepie\[charts\]"), (None, ".svg"), ("a.tsv", ".svg")]
)
def test_usage_errors_precede_job_start(monkeypatch, output, message):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(UsageError, match=message):
        mincepie.run(lambda k, v: os.mkdir("ran"), None, {0: 0}, writer=ChartWriter, output=output)
    assert os.listdir() == []


@needs_data
def test_bp_histogram_includes_every_day(draw_chart):
    from mappers.stocks import StockChangeMapper

    days = get_bins(draw_chart(DATA / "prices" / "BP.csv", StockChangeMapper, "SumReducer"))
    assert sum(days.values()) == 8528
    assert max(days, key=days.get) == pytest.approx(0, abs=0.01)
