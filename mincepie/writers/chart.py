"""Chart output: a histogram for numeric keys, otherwise a bar chart of the largest values."""

import heapq
import importlib.util
import logging
import math
import numbers
import os
import re
import warnings
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from itertools import count
from typing import TYPE_CHECKING, Any

from mincepie.core.errors import FatalJobError, UsageError
from mincepie.core.labels import format_label, truncate_middle
from mincepie.core.options import Options
from mincepie.writers.basic import BasicWriter

if TYPE_CHECKING:
    from matplotlib.axes import Axes

log = logging.getLogger("mincepie")

# A leading zero makes a code, such as 007, and not a number.
_NUMBER_PATTERN = re.compile(
    r"\s*([-+]?(?:(?:0|[1-9]\d*)(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?) ?(%?)\s*", re.I
)
_MAX_MAGNITUDE = 1e150  # beyond this, an axis's own arithmetic may overflow
_DEFAULT_BAR_COUNT, _MAX_BAR_COUNT, _MAX_BIN_COUNT = 25, 100, 160
_KEY_SAMPLE_SIZE = 2000  # keys sampled to find the key spacing
# matplotlib's own font has no Chinese, Japanese or Korean.
_CJK_FONTS = ("Noto Sans CJK JP", "WenQuanYi Zen Hei", "Arial Unicode MS")
_STYLE = {
    "text.parse_math": False,  # $ is literal
    "svg.fonttype": "none",
    "svg.hashsalt": "mincepie",  # or ids would be random
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "grid.color": "#e4e4e4",
}


class ChartWriter(BasicWriter):
    """A .png or .svg chart: a histogram of numeric keys, or bars of the largest values.

    Attributes:
        title: Replaces the default title. Set these on a subclass or an instance.
        key_label: The label of the key axis.
        value_label: The label of the value axis.
    """

    title: str | None = None
    key_label: str | None = None
    value_label: str | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "options":  # assigned before the job starts, so invalid options fail early
            _get_image_format(value)
        super().__setattr__(name, value)

    def write(self, result: Mapping[Any, Any]) -> None:
        from matplotlib import font_manager, style
        from matplotlib.figure import Figure

        image_format = _get_image_format(self.options)
        stats = _Statistics(result, min(self.options.limit or _DEFAULT_BAR_COUNT, _MAX_BAR_COUNT))
        installed = font_manager.get_font_names()
        fonts = ["DejaVu Sans", *(font for font in _CJK_FONTS if font in installed), "sans-serif"]
        with (
            style.context(["default", {**_STYLE, "font.family": fonts}]),
            warnings.catch_warnings(record=True) as caught,
        ):
            warnings.simplefilter("always")
            figure = Figure((9, 5), dpi=150, layout="constrained")
            axes = figure.add_subplot()
            if stats.is_numeric and self.options.sort != "value":
                self._draw_histogram(axes, stats, result)
            else:
                figure.set_figheight(1.4 + 0.24 * max(4, len(stats.largest)))
                self._draw_bars(axes, stats)
            with self.open() as file:
                figure.savefig(file, format=image_format, metadata={"Date": None})
        if image_format == "png" and any("missing from" in str(item.message) for item in caught):
            log.warning("no font has all the chart's characters; set --output to an .svg file")

    def _draw_histogram(self, axes: "Axes", stats: "_Statistics", pairs: Mapping[Any, Any]) -> None:
        start, width, step = stats.compute_bins()
        heights = [0.0] * (int((stats.high - start) / width) + 1)
        drawn_count = 0
        for key, value in pairs.items():
            position, height = _parse_key(key)[0], _get_height(key, value)
            if abs(position) < _MAX_MAGNITUDE and abs(height) < _MAX_MAGNITUDE:
                heights[int((position - start) / width)] += height
                drawn_count += 1
        centers = [start + (index + 0.5) * width for index in range(len(heights))]
        axes.bar(centers, heights, width * (0.9 if len(heights) < 60 else 1), snap=True)
        (unit,) = stats.units
        if width == step and len(centers) <= 16:
            axes.set_xticks(centers)
        elif step % 1 == 0:
            axes.locator_params("x", integer=True)
        axes.xaxis.set_major_formatter(lambda x, _: _format_number(x, grouped=abs(x) >= 1e4) + unit)
        axes.yaxis.set_major_formatter(lambda y, _: _format_number(y))
        axes.locator_params("y", integer=all(height % 1 == 0 for height in heights))
        axes.grid(axis="y")
        bin_label = f"sum of values in each {_format_number(width)}{unit}"
        y_label = "value" if width == step else bin_label
        axes.set(xlabel=self.key_label or "key", ylabel=self.value_label or y_label)
        total = _format_number(math.fsum(heights), 6)
        title = f"{_format_pairs(drawn_count)}, with a total of {total}"
        self._set_title(axes, title, stats.pair_count - drawn_count)

    def _draw_bars(self, axes: "Axes", stats: "_Statistics") -> None:
        largest = sorted(stats.largest, reverse=True)
        rows, heights = range(len(largest)), [height for height, _, _ in largest]
        bars = axes.barh(rows, heights, 0.75)
        labels = [_format_number(height, 6) for height in heights]
        axes.bar_label(bars, labels, padding=3, fontsize=9)
        axes.set_yticks(rows, [truncate_middle(format_label(key), 48) for _, _, key in largest])
        axes.set_ylim(max(1, len(rows)) - 0.4, -0.6)
        axes.use_sticky_edges = min(heights, default=0) >= 0  # or a label has no room on the left
        axes.margins(x=0.15)
        axes.xaxis.set_visible(bool(heights))
        axes.tick_params("y", length=0)
        axes.xaxis.set_major_formatter(lambda x, _: _format_number(x))
        axes.locator_params("x", nbins=6, integer=all(height % 1 == 0 for height in heights))
        axes.grid(axis="x")
        axes.set(xlabel=self.value_label or "value", ylabel=self.key_label or "")
        top_title = f"The {len(rows)} largest values of {_format_pairs(stats.pair_count)}"
        title = top_title if len(rows) < stats.finite_count else _format_pairs(stats.finite_count)
        self._set_title(axes, title, stats.pair_count - stats.finite_count)

    def _set_title(self, axes: "Axes", default_title: str, omitted_count: int) -> None:
        note = f" ({omitted_count:,} left out: missing or not finite)" if omitted_count else ""
        axes.set_title((self.title or default_title) + note)


class _Statistics:
    """Statistics from one pass over the pairs, in constant memory."""

    def __init__(self, result: Mapping[Any, Any], bar_count: int) -> None:
        self.largest: list[tuple[float, int, Any]] = []  # a heap; earlier pairs win ties
        self.units: set[str] = set()
        self.low, self.high = math.inf, -math.inf
        self.pair_count = self.finite_count = 0
        self._sample: set[float] = set()
        for key, value in result.items():
            self.pair_count += 1
            height = _get_height(key, value)
            if abs(height) < _MAX_MAGNITUDE:
                self.finite_count += 1
                push = heapq.heappush if len(self.largest) < bar_count else heapq.heappushpop
                push(self.largest, (height, -self.pair_count, key))
            if "text" not in self.units:
                self._add_key(*_parse_key(key))
        self.is_numeric = self.units in ({""}, {"%"})

    def _add_key(self, position: float, unit: str) -> None:
        if abs(position) < _MAX_MAGNITUDE:
            self.units.add(unit)
            self.low, self.high = min(self.low, position), max(self.high, position)
            if len(self._sample) < _KEY_SAMPLE_SIZE:
                self._sample.add(position)

    def compute_bins(self) -> tuple[float, float, float]:
        """Return the first bin's start, the bin width and the key spacing.

        The width is a multiple of the spacing, so that all bins span equally many keys.
        """
        low, high = Fraction(repr(self.low)), Fraction(repr(self.high))
        gaps = [Fraction(repr(position)) - low for position in (*self._sample, self.high)]
        scale = math.lcm(*(gap.denominator for gap in gaps))
        step = Fraction(math.gcd(*(int(gap * scale) for gap in gaps)), scale) or Fraction(1)
        min_width = max((high - low) / _MAX_BIN_COUNT, max(-low, high) / 10**11)
        widths = (step * digit * 10**power for power in count() for digit in (1, 2, 5))
        width = next(width for width in widths if width >= min_width)
        # Bins start at round numbers, but keys on both sides of 0 get a bin with 0 in its middle.
        edge = low % step - (width // step // 2 * step if low < 0 < high else 0)
        start = low - (low - edge) % width - step / 2
        return float(start), float(width), float(step)


def _get_image_format(options: Options) -> str:
    """Validate `options.output`, and return the image format."""
    image_format = os.path.splitext(options.output or "")[1].lower()
    if image_format not in (".png", ".svg"):
        raise UsageError("a chart needs an --output file that ends in .png or .svg")
    if not importlib.util.find_spec("matplotlib"):
        raise UsageError("a chart needs matplotlib: pip install 'mincepie[charts]'")
    return image_format[1:]


def _parse_key(key: Any) -> tuple[float, str]:
    """Return the coordinate of `key` and its unit: "", "%", or "text" if it is not numeric."""
    if isinstance(key, str) and key.isascii() and (match := _NUMBER_PATTERN.fullmatch(key)):
        return float(match[1]), match[2]
    number = None if isinstance(key, bool) else _to_float(key)
    return (0, "text") if number is None else (number, "")


def _get_height(key: Any, value: Any) -> float:
    height = _to_float(value)
    if height is None:
        description = f"{truncate_middle(format_label(value), 80)}, of type {type(value).__name__}"
        raise FatalJobError(
            f"a chart needs numbers, but the key {format_label(key)} has the value {description}"
        )
    return height


def _to_float(value: Any) -> float | None:
    if not isinstance(value, int | float | numbers.Real | Decimal):
        return math.nan if value is None else None
    try:
        return float(value)
    except OverflowError:
        return math.inf


def _format_number(number: float, digits: int = 12, *, grouped: bool = True) -> str:
    is_integral = number % 1 == 0 or abs(number) >= 10**digits
    spec = ".0f" if is_integral and abs(number) < 1e15 else f".{digits}g"
    return format(number + 0.0, f",{spec}" if grouped else spec)


def _format_pairs(number: int) -> str:
    return "1 pair" if number == 1 else f"{number:,} pairs"
