"""A histogram of a stock's daily percentage change from open to close, vectorized with Arrow."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mincepie import BadInput, mapreducer

_MAX_CACHED_CHANGE = 1 << 14  # hundredths of a percent; within these, labels are cached
_DATE_COLUMNS = "Date", "Price"  # yfinance has the dates under "Price"
_TOTAL_WORD = r"\b(sub|grand )?(totals?|sum|average|avg|mean|median|min|max)\b"
_TOTAL_PATTERN = (
    rf"(?i)^\s*{_TOTAL_WORD}|{_TOTAL_WORD}[\s:]*$"  # "Total 2024", or Excel's "1/2/2024 Total"
)


class YahooCsvReader(mapreducer.CsvBatchReader):
    headerless = ("Date", "Open", "High", "Low", "Close", "Volume", "Adj Close")

    @staticmethod
    def continues_header(cells: list[str]) -> bool:
        """yfinance writes `Ticker,AAPL,AAPL,...` and `Date,,,...` under the names."""
        filled = [cell.strip().lower() for cell in cells if cell.strip()]
        if filled in (["date"], ["datetime"]) or "ticker" in filled:
            return True
        # Where the dates are a column like any other, the tickers have an empty cell under it.
        is_uniform = len(set(filled)) == 1 and 1 < len(filled) < len(cells)
        return is_uniform and filled[0].islower() and filled[0] not in ("null", "nan")


@mapreducer.REGISTER_MAPPER
class StockChangeMapper(mapreducer.BasicMapper):
    """Each day's change from open to close, such as "-1.25%", with a count of 1."""

    # float32 is Java's `float`, so that the counts are those of the usual Hadoop job.
    reader = YahooCsvReader({"Open": "float32", "Close": "float32"}, optional=_DATE_COLUMNS)
    sample = Path(__file__).parent / "samples" / "prices.csv"

    def map(self, key: Any, value: Any) -> Any:
        # Imported here, so that jobs which only share the launcher do not wait for them.
        import numpy as np
        import pyarrow as pa

        opens, closes = (value[name].to_numpy(zero_copy_only=False) for name in ("Open", "Close"))
        priced = ~(np.isnan(opens) | np.isnan(closes) | (opens == 0))
        unpriced = ~priced
        dates = value["Price" if value["Date"].null_count else "Date"]
        totals, undated = _find_non_date_rows(dates)
        if invalid_rows := undated[priced[undated]].tolist():
            row = invalid_rows[0]
            problem = f"this row has prices, but {dates[row].as_py()!r} for a date"
            raise BadInput(f"{problem}; remove it if it holds totals, or else give it a date", row)
        if len(totals):
            self.count("rows of totals dropped", len(totals))
            priced[totals] = unpriced[totals] = False
        with np.errstate(all="ignore"):
            changes = (closes - opens) / opens * np.float32(100)
        if invalid_rows := np.flatnonzero(priced & ~np.isfinite(changes)).tolist():
            row = invalid_rows[0]
            raise BadInput(f"the prices {opens[row]:g} and {closes[row]:g} give no percentage", row)
        if unpriced.any():
            self.count("days with no price", int(np.count_nonzero(unpriced)))
        # A float32 times 100 is exact in float64, so this rounds only once, and half to even.
        hundredths = np.rint(changes[priced].astype(np.float64) * 100)
        bound = 1 << int(np.abs(hundredths).max(initial=0)).bit_length()
        if bound <= _MAX_CACHED_CHANGE:
            labels, indices = _get_label_table(bound), (hundredths + bound).astype(np.int32)
        else:
            distinct, indices = np.unique(hundredths, return_inverse=True)
            labels = _format_labels(map(int, distinct))
        return mapreducer.Columns(pa.DictionaryArray.from_arrays(indices, labels), 1)


def _find_non_date_rows(dates: Any) -> tuple[Any, Any]:
    """Return the indices of the rows labelled as totals, and of other rows with no date."""
    import numpy as np
    import pyarrow.compute as pc

    rows = np.arange(0)
    if not dates.null_count:  # else the file has no such column
        # Most dates start and end with a digit, which is much faster to test than a regex.
        _, offsets, data = dates.buffers()
        bounds = np.frombuffer(offsets, np.int32, len(dates) + 1, 4 * dates.offset)
        codes, starts, stops = np.frombuffer(data or b" ", np.uint8), bounds[:-1], bounds[1:]
        first, last = (
            codes.take(index, mode="clip") - np.uint8(48) for index in (starts, stops - 1)
        )
        rows = np.flatnonzero((first > 9) | (last > 9) | (starts == stops))
    if not len(rows):
        return rows, rows
    totals, dated = (
        pc.match_substring_regex(dates.take(rows), pattern).to_numpy(zero_copy_only=False)
        for pattern in (_TOTAL_PATTERN, r"\pN")
    )
    return rows[totals], rows[~totals & ~dated]


@functools.cache
def _get_label_table(bound: int) -> Any:
    return _format_labels(range(-bound, bound))


def _format_labels(hundredths: Iterable[int]) -> Any:
    import pyarrow as pa

    texts = (f"{'-' if n < 0 else ''}{abs(n) // 100}.{abs(n) % 100:02}" for n in hundredths)
    return pa.array([text.rstrip("0").rstrip(".") + "%" for text in texts], pa.string())
