"""The table of surveyed points, as spreadsheets save it."""

import csv
import re
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.label_files import finite_numbers
from ovmono3d_core.io.text import read_text

_COLUMNS = ("u", "v", "x", "y")
_SUMMARIES = ("total", "totals", "sum", "mean", "average")  # rows that a spreadsheet adds under a table
_MIN_POINTS, _MAX_POINTS, _MAX_BYTES = 4, 1000, 1_000_000


class GroundPoints(NamedTuple):
    pixels: np.ndarray
    places: np.ndarray  # x and y in the site's frame
    lines: list[int]
    path: Path


def read_ground_points(path: Path) -> GroundPoints:
    """A table with the columns u, v, x and y. Other columns, and a title above it, are passed over."""
    lines = read_text(path, _MAX_BYTES).splitlines()
    for (first, line), delimiter in product(enumerate(lines), ",;\t"):
        header = [name.strip('" ').lower() for name in line.split(delimiter)]
        if all(header.count(name) == 1 for name in _COLUMNS):
            return _read_rows(path, lines, first, delimiter)
    raise InputError(f"{path} needs a header line u,v,x,y: a pixel, then its place on the road in metres")


def _read_rows(path: Path, lines: list[str], first: int, delimiter: str) -> GroundPoints:
    reader = csv.reader(lines[first:], delimiter=delimiter, skipinitialspace=True)
    rows, marks = {}, set[str]()
    try:
        header = [name.strip().lower() for name in next(reader)]
        for cells in reader:
            if not "".join(cells).strip() or _is_comment(cells, header):
                continue
            if len(cells) < len(header) or any(cells[len(header) :]):
                raise ValueError(f"it has {len(cells)} values for {len(header)} columns")
            wanted = [cells[header.index(name)] for name in _COLUMNS]
            marks |= set("".join(wanted)) & {".", ","}
            if len(marks) > 1:
                raise ValueError("numbers have both points and commas; leave out the thousands separators")
            # Spreadsheets that separate with semicolons do so because their decimal mark is a comma.
            rows[first + reader.line_num] = finite_numbers(
                [cell.replace(",", ".") if delimiter == ";" else cell for cell in wanted]
            )
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path}, line {first + reader.line_num}: {error}") from None
    table = np.reshape(list(rows.values()), (-1, 4))
    if not _MIN_POINTS <= (count := len(np.unique(table[:, 2:], axis=0))) <= len(table) <= _MAX_POINTS:
        raise InputError(f"{path} has {count} different points; give from {_MIN_POINTS} to {_MAX_POINTS}")
    if not 0.5 < np.ptp(table[:, 2:], axis=0).max() < 1e4:
        raise InputError(
            f"{path}: x and y must be metres, not degrees of longitude and latitude or millimetres"
        )
    return GroundPoints(table[:, :2], table[:, 2:], list(rows), path)


def _is_comment(cells: list[str], header: list[str]) -> bool:
    """A row that starts with # is a comment, unless that is a point's name, such as "#1", "# 1" or "#A"."""
    if not (first := cells[0].lstrip()).startswith("#"):
        return first.lower().rstrip(": ") in _SUMMARIES
    wanted = [cells[header.index(name)] for name in _COLUMNS] if len(cells) >= len(header) else [first]
    return (
        not any(re.match(r"\s*[-+.\d]", cell) for cell in wanted)
        or header[0] in _COLUMNS
        or bool(re.match(r"#\s+\D", first))
    )
