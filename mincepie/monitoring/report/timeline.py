"""Task intervals by worker. Adjacent bars are merged to keep their number bounded."""

import math
from dataclasses import dataclass

_MAX_LANES, _MAX_BARS = 40, 2400
DRIVER_LANE = -1  # other lanes are numbered by worker id


@dataclass
class TimelineBar:
    start_time: float
    end_time: float
    kind: str  # a phase name, "lost" or "unfinished"
    label: str
    busy_seconds: float
    task_count: int = 1


class Timeline:
    def __init__(self) -> None:
        self.lanes: dict[int, list[TimelineBar]] = {}
        self.worker_count, self._bar_count = 1, 0

    def add_bar(self, lane: int, start_time: float, end_time: float, kind: str, label: str) -> None:
        if lane not in self.lanes and lane != DRIVER_LANE:
            stride = math.ceil(self.worker_count / _MAX_LANES)
            if lane % stride or len(self.lanes) > 2 * _MAX_LANES:
                return
        bar = TimelineBar(start_time, end_time, kind, label, end_time - start_time)
        self.lanes.setdefault(lane, []).append(bar)
        self._bar_count += 1
        if self._bar_count > _MAX_BARS:
            origin = min(bars[0].start_time for bars in self.lanes.values())
            resolution = max(1e-9, end_time - origin) / _MAX_BARS
            while self._bar_count > _MAX_BARS * 2 // 3:
                for bars in self.lanes.values():
                    bars[:] = _merge_bars(bars, resolution)
                self._bar_count = sum(map(len, self.lanes.values()))
                resolution *= 1.5


def _merge_bars(bars: list[TimelineBar], max_seconds: float) -> list[TimelineBar]:
    merged = bars[:1]
    for bar in bars[1:]:
        last = merged[-1]
        if bar.end_time - last.start_time > max_seconds:
            merged.append(bar)
            continue
        # A lost task must remain visible. Otherwise the busier bar determines the colour.
        if last.kind != "lost" and (bar.kind == "lost" or bar.busy_seconds > last.busy_seconds):
            last.kind = bar.kind
        last.end_time = bar.end_time
        last.task_count += bar.task_count
        last.busy_seconds += bar.busy_seconds
    return merged
