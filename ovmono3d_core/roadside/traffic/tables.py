"""A study's tables, as CSV that a spreadsheet opens."""

import csv
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from ovmono3d_core.io.outputs import atomic_output
from ovmono3d_core.roadside.traffic.counting import DIRECTIONS, LineCounter, zones_visited
from ovmono3d_core.roadside.traffic.road_users import RoadUser

KMH = 3.6
_PERCENTILES = (15, 50, 85, 95)
_ALL, _ANYWHERE = "(all)", "(anywhere)"
_SIZE = ("length_m", "width_m", "height_m")
_HEADERS = {
    "paths": (
        *("id", "class", "time_s", "x_m", "y_m", "speed_kmh", "heading_deg", *_SIZE),
        *("x_sd_m", "y_sd_m", "speed_sd_kmh", "heading_sd_deg"),
    ),
    "road_users": (
        *("id", "class", "score", "moved", "first_s", "last_s", "from_zone", "to_zone", "distance_m"),
        *("moving_speed_kmh", "speed_sd_kmh", "top_speed_kmh", "standing_s", *_SIZE),
        *("length_sd_m", "width_sd_m", "height_sd_m"),
    ),
    "crossings": ("line", "direction", "id", "class", "time_s", "speed_kmh", "speed_sd_kmh"),
    "speeds": (
        *("line", "direction", "class", "count", "mean_kmh"),
        *(f"p{share}_kmh" for share in _PERCENTILES),
        "calibration_sd_percent",
    ),
    "counts": ("start_s", "end_s", "line", "direction", "total"),
    "turns": ("start_s", "end_s", "from_zone", "to_zone", "total"),
}
FILES = tuple(f"{name}.csv" for name in _HEADERS)


def open_table(path: Path, stack: ExitStack) -> Callable[[Iterable[Any]], None]:
    """A function that adds a row. The file appears when `stack` closes with no error."""
    partial = stack.enter_context(atomic_output(path))
    # Excel takes a file for UTF-8 only if it starts with the byte order mark.
    writer = csv.writer(stack.enter_context(partial.open("w", encoding="utf-8-sig", newline="")))
    return lambda row: writer.writerow(map(_cell, row))


def _cell(value: Any) -> Any:
    if isinstance(value, str):  # a spreadsheet would run it as a formula, also after splitting at a semicolon
        return re.sub(r"(^|[;\t\r\n])(?=\s*[=+\-@])", r"\1'", value)
    if isinstance(value, float | np.floating):
        return f"{round(float(value), 2) + 0.0:.2f}" if math.isfinite(value) else ""
    return value


class Tables:
    """Writes the rows of each road user as it comes, and keeps only the totals.

    Args:
        folder: Where the `FILES` go.
        lines: As `on_the_road` gives them.
        zones: Likewise.
        interval: The seconds in each period of counts.
        stack: The files appear when it closes with no error.
    """

    def __init__(
        self,
        folder: Path,
        lines: dict[str, np.ndarray],
        zones: dict[str, np.ndarray],
        interval: float,
        stack: ExitStack,
    ) -> None:
        self._lines, self._zones, self._interval, self._counter = lines, zones, interval, LineCounter(lines)
        self._write = {name: open_table(folder / f"{name}.csv", stack) for name in _HEADERS}
        self._counts: dict[str, Counter[tuple[int, str, str, str]]] = {
            "counts": Counter(),
            "turns": Counter(),
        }
        self._speeds: dict[tuple[str, str, str], list[tuple[float, float]]] = defaultdict(list)
        self.moved, self.standing = Counter[str](), 0
        for name in _HEADERS.keys() - self._counts.keys():
            self._write[name](_HEADERS[name])

    def add(self, user: RoadUser) -> None:
        speeds, deviations = KMH * user.speeds, KMH * user.speed_deviations
        motion = np.column_stack([user.seconds, user.places, speeds, np.degrees(user.headings)])
        errors = np.column_stack([user.place_deviations, deviations, np.degrees(user.heading_deviations)])
        for row in range(len(motion)) if user.moved else (0, -1):
            self._write["paths"]([user.id, user.label, *motion[row], *user.size, *errors[row]])

        visits = zones_visited(self._zones, user.places) if user.moved else []
        ends = (visits[0][0], visits[-1][0]) if len(visits) > 1 else (visits[0][0] if visits else "", "")
        usual, error, calibration = (
            np.median(values[user.moving]) if user.moving.any() else math.nan
            for values in (speeds, deviations, user.calibration_errors)
        )
        steps = np.diff(user.seconds, prepend=user.seconds[0])
        self._write["road_users"](
            [
                *(user.id, user.label, user.score, int(user.moved), *user.seconds[[0, -1]], *ends),
                *((user.speeds * steps) @ user.moving, usual, error, speeds.max(), steps @ ~user.moving),
                *(*user.size, *user.size_deviations),
            ]
        )
        if not user.moved:
            self.standing += 1
            return
        self.moved[user.label] += 1
        self._add_speed(_ANYWHERE, "", user.label, usual, calibration)
        if ends[1]:
            self._counts["turns"][
                self._period(user.seconds[visits[-1][1]]), ends[0], ends[1], user.label
            ] += 1
        for line, direction, _, _, seconds, speed in self._counter.of_path(
            user.id, user.label, np.column_stack([user.places, user.seconds, speeds])
        ):
            error, calibration = (
                np.interp(seconds, user.seconds, row) for row in (deviations, user.calibration_errors)
            )
            self._write["crossings"]([line, direction, user.id, user.label, seconds, speed, error])
            self._counts["counts"][self._period(seconds), line, direction, user.label] += 1
            self._add_speed(line, direction, user.label, speed, calibration)

    def _period(self, seconds: float) -> int:
        return max(int(seconds // self._interval), 0)

    def _add_speed(self, line: str, direction: str, label: str, speed: float, calibration: float) -> None:
        for name in (_ALL, label) if math.isfinite(speed) else ():
            self._speeds[line, direction, name].append((speed, calibration))

    def finish(self, duration: float) -> list[dict[str, Any]]:
        """Writes the totals of a recording that long. Returns each line's counts and speeds."""
        labels = sorted(self.moved)
        turns = sorted({key[1:3] for key in self._counts["turns"]})
        for name, ways in ("counts", list(product(self._lines, DIRECTIONS))), ("turns", turns):
            counts = self._counts[name]
            self._write[name]([*_HEADERS[name], *labels])
            periods = max(math.ceil(duration / self._interval), *(key[0] + 1 for key in counts), 1)
            for period, (first, second) in product(range(periods), ways):
                row = [counts[period, first, second, label] for label in labels]
                span = period * self._interval, min((period + 1) * self._interval, duration)
                self._write[name]([*span, first, second, sum(row), *row])

        totals = []
        for (line, direction), label in product(
            [*product(self._lines, DIRECTIONS), (_ANYWHERE, "")], [_ALL, *labels]
        ):
            speeds, errors = np.reshape(self._speeds.get((line, direction, label), []), (-1, 2)).T
            if len(speeds):
                figures = speeds.mean(), *np.percentile(speeds, _PERCENTILES), 100 * errors.mean() or math.nan
                self._write["speeds"]([line, direction, label, len(speeds), *figures])
            if label == _ALL and direction:
                p85 = round(float(np.percentile(speeds, 85)), 1) if len(speeds) else None
                totals.append({"line": line, "direction": direction, "count": len(speeds), "p85_kmh": p85})
        return totals
