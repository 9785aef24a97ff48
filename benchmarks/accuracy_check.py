"""Fails if accuracy on a fixed subset of the val sets has fallen below the committed figures.

python benchmarks/accuracy_check.py DATA [--sets NAME ...] [--update] [detector options]
"""

import argparse
import json
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from tabulate import tabulate

from ovmono3d_core import Detector
from ovmono3d_core.cli.options import add_settings, read_settings
from ovmono3d_core.errors import InputError
from ovmono3d_core.evaluation.run import Run, categories_to_score, for_average_precision
from ovmono3d_core.evaluation.sources import EvalSettings, Live
from ovmono3d_core.io.datasets import open_dataset
from ovmono3d_core.settings import DetectorSettings

COMMITTED = Path(__file__).with_name("accuracy_check.json")
VERSION = 1
MOST_BOXES = 40  # a frame. Those past it score almost nothing, and lifting them took a third of the time
Figures = dict[str, dict[str, float]]  # by set, then by the key of the evaluation report


class Subset(NamedTuple):
    stride: int = 1  # every stride-th frame of val.json
    mode: str = "general"
    slack: float = 1.0  # multiplies the tolerances: on a small set, one object moves a figure further


SUBSETS = {
    "indoor": Subset(),
    "kitti": Subset(stride=3),
    "nuscenes": Subset(),
    "tabletop": Subset(slack=2),
    "rgbd": Subset(slack=2.5),
    "dair_v2x_i": Subset(stride=2, mode="roadside"),
}


class Tolerance(NamedTuple):
    """How far a figure may worsen. These cover the gap in INT8 between CPUs with and without AVX-512."""

    higher_is_better: bool
    absolute: float
    relative: float = 0.0


TOLERANCES = {
    "ap3d_min10": Tolerance(True, 0.5, 0.07),
    "ap2d_min10": Tolerance(True, 2.0),
    "found": Tolerance(True, 4.0),
    "center_error": Tolerance(False, 0.2, 0.1),
    "false_per_frame": Tolerance(False, 0.2, 0.15),
    "inside_ellipsoid": Tolerance(True, 4.0),
}
# Rounding averages out over the sets and a real loss does not, so their mean is held more tightly.
MEAN_SLACK = 0.5


def measure(data: Path, names: list[str], settings: DetectorSettings) -> Figures:
    figures, options = {}, EvalSettings()
    for mode in dict.fromkeys(SUBSETS[name].mode for name in names):
        chosen = settings.replace(mode=mode, max_detections=MOST_BOXES)
        with closing(Detector(**dict(for_average_precision(chosen)))) as detector:
            for name in (name for name in names if SUBSETS[name].mode == mode):
                dataset = open_dataset(data / name / "val.json")
                frames = list(dataset.frames)[:: SUBSETS[name].stride]
                dataset = replace(dataset, frames=frames, length=len(frames))
                run = Run(
                    dataset, Live(detector, categories_to_score(dataset, chosen), options), chosen, options
                )
                run.go()
                report = run.report()
                figures[name] = {key: round(report[key] or 0.0, 2) for key in TOLERANCES}
    return figures


def compare(measured: Figures, committed: Figures) -> tuple[list[list[str]], list[str]]:
    """The rows of a table of changes, and a line for each figure that is worse than allowed."""
    pairs = {name: (measured[name], committed[name], SUBSETS[name].slack) for name in measured}
    if measured.keys() == committed.keys():
        pairs["mean"] = _mean(measured), _mean(committed), MEAN_SLACK
    rows, failures = [], []
    for name, (now, before, slack) in pairs.items():
        rows.append([name, *(f"{now[key]:.1f} ({now[key] - before[key]:+.1f})" for key in TOLERANCES)])
        for key, tolerance in TOLERANCES.items():
            loss = (before[key] - now[key]) * (1 if tolerance.higher_is_better else -1)
            allowed = slack * (tolerance.absolute + tolerance.relative * before[key])
            if loss > allowed:
                failures.append(
                    f"{name}: {key} went from {before[key]:.2f} to {now[key]:.2f} (over {allowed:.2f})"
                )
    return rows, failures


def _mean(figures: Figures) -> dict[str, float]:
    return {key: mean(row[key] for row in figures.values()) for key in TOLERANCES}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder that holds the datasets")
    parser.add_argument("--sets", nargs="+", choices=SUBSETS, default=list(SUBSETS), help="only these")
    parser.add_argument("--update", action="store_true", help=f"write the figures to {COMMITTED.name}")
    add_settings(parser, DetectorSettings, "detector")
    arguments = parser.parse_args()
    committed = json.loads(COMMITTED.read_text())["figures"]
    measured = measure(arguments.data, arguments.sets, read_settings(arguments, DetectorSettings))
    rows, failures = compare(measured, measured | committed)
    print(tabulate(rows, ["Set", *TOLERANCES], "github"))
    if arguments.update:
        document = {"version": VERSION, "figures": committed | measured}
        COMMITTED.write_text(json.dumps(document, indent=1) + "\n")
    elif failures:
        sys.exit("\n".join(["Accuracy has fallen:", *failures]))


if __name__ == "__main__":
    try:
        main()
    except (InputError, OSError) as error:
        sys.exit(str(error))
