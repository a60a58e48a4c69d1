"""Renders progress bars with rich. Imported only when the first frame is due.

Frames are rendered on demand. rich.live and rich.progress would start a refresh thread, and any
extra thread makes later steps spawn their workers instead of forking them.
"""

import os
import random

from mincepie.core.labels import escape_unprintable
from mincepie.monitoring.phase import ProgressSnapshot

# Importing rich draws from the global generator, which the user's job may have seeded.
_random_state = random.getstate()
from rich import console, progress_bar, table, text, theme  # noqa: E402

random.setstate(_random_state)

_MAX_BAR_COUNT, _MAX_WIDTH = 4, 102
# Basic ANSI colours, which suit both light and dark terminals.
_STYLES = {"back": "bright_black", "complete": "cyan", "pulse": "cyan", "finished": "green"}
_THEME = theme.Theme({f"bar.{part}": style for part, style in _STYLES.items()})


def render_bars(
    heading: str, snapshots: list[ProgressSnapshot], elapsed: str, size: os.terminal_size
) -> list[str]:
    """Return the heading and one line for each recent phase, with ANSI styles."""
    width = min(size.columns - 1, _MAX_WIDTH)
    title = text.Text(escape_unprintable(heading)[: width - len(elapsed) - 2], style="bold")
    grid = table.Table.grid(table.Column(), table.Column(ratio=1), padding=(0, 1), expand=True)
    for name, fraction, amount, rate, timing in snapshots[-_MAX_BAR_COUNT:]:
        bar = progress_bar.ProgressBar(None if fraction is None else 1, fraction or 0)
        percent = "    " if fraction is None else f"{int(fraction * 100):>3}%"
        # A narrow terminal omits the amount first, then the rate.
        amount = f" {amount:>19}" if size.columns >= 76 else ""
        rate = f" {rate:>11}" if size.columns >= 56 else ""
        grid.add_row(f"{name:<6}", bar, text.Text(f"{percent}{amount}{rate}  {timing:<16}"))
    terminal = console.Console(stderr=True, width=width, height=size.lines, theme=_THEME)
    with terminal.capture() as capture:
        terminal.print(text.Text.assemble(title, (f"  {elapsed}", "dim")), grid, no_wrap=True)
    return capture.get().splitlines()
