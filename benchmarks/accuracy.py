"""The accuracy tables, in Markdown, for every Omni3D file named */val.json under a folder.

python benchmarks/accuracy.py DATA [--true-boxes] [--reports FOLDER] [scoring and detector options]
"""

import argparse
import json
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from tabulate import tabulate

from ovmono3d_core import Detector
from ovmono3d_core.cli.options import add_settings, read_settings
from ovmono3d_core.errors import InputError
from ovmono3d_core.evaluation.run import Run, categories_to_score, for_average_precision
from ovmono3d_core.evaluation.sources import EvalSettings, Live, Recorded, TrueBoxes
from ovmono3d_core.evaluation.text import number
from ovmono3d_core.io.datasets import open_dataset
from ovmono3d_core.settings import DetectorSettings

COLUMNS = {
    "ap3d": "AP3D",
    "ap3d_min10": "AP3D, 10+ truths",
    "car": "AP3D, car",
    "ap2d_min10": "AP2D, 10+ truths",
    "found": "Found, %",
    "center_error": "Centre error, %",
    "false_per_frame": "False boxes a frame",
    "inside_ellipsoid": "In 95% ellipsoid, %",
    "ellipsoid_reach": "Its reach, % of range",
}


def has_intrinsics(path: Path) -> bool:
    """False for a file in COCO's own format, which has only 2D boxes."""
    return any("K" in image for image in json.loads(path.read_bytes()).get("images", ()))


def summary_row(name: str, report: dict) -> list[str]:
    figures = report | {"car": report["per_category"].get("car", {}).get("ap3d")}
    given = report["source"]["cues"] + ["true 2D boxes"] * (report["protocol"] == "given 2D boxes")
    cells = [number(figures[key]) for key in COLUMNS]
    return [name, str(report["data"]["frames_scored"]), ", ".join(given) or "-", *cells]


def native_rows(folder: Path, run: Run) -> list[list[str]]:
    """The benchmark's own metric needs the native labels. The same boxes are scored against them."""
    native = open_dataset(folder)
    if native.format == "Omni3D":
        return []
    found = {
        frame.name: outcome.found
        for frame, outcome in zip(run.dataset.frames, run.outcomes.values(), strict=False)
    }
    frames = [replace(frame, recorded=found.get(frame.name)) for frame in native.frames]
    rescored = Run(replace(native, frames=frames), Recorded(""), run.settings, run.options)
    rescored.go()
    keys = "truths", "ap3d", "apbev", "rope"
    return [
        [
            folder.name,
            f"{row['iou']:g}",
            *(" / ".join(map(number, row.get(key, {}).values())) or "-" for key in keys),
        ]
        for row in rescored.report()["kitti"]
        if row["class"] == "car"
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder that holds the datasets")
    parser.add_argument("--sets", nargs="+", default=["*"], help="only these datasets")
    parser.add_argument("--true-boxes", action="store_true", help="add rows that lift the true 2D boxes")
    parser.add_argument("--reports", type=Path, help="a new folder for each row's whole report")
    add_settings(parser, EvalSettings, "scoring")
    add_settings(parser, DetectorSettings, "detector")
    arguments = parser.parse_args()
    settings, options = read_settings(arguments, DetectorSettings), read_settings(arguments, EvalSettings)
    paths = [path for name in arguments.sets for path in sorted(arguments.data.glob(f"{name}/val.json"))]
    paths = [path for path in paths if has_intrinsics(path)]
    if not paths:
        raise InputError(f"{arguments.data} holds no */val.json with 3D labels")
    if arguments.reports:
        arguments.reports.mkdir(parents=True)

    summary, native = [], []
    with closing(Detector(**dict(for_average_precision(settings)))) as detector:
        for path in paths:
            name, dataset = path.parent.name, open_dataset(path)
            variants: dict[str, tuple[EvalSettings, TrueBoxes | None]] = {name: (options, None)}
            if options.use_depth and any(frame.load_depth for frame in dataset.frames):
                variants[f"{name}_no_depth"] = options.replace(use_depth=False), None
            if arguments.true_boxes:
                variants[f"{name}_true_boxes"] = options, TrueBoxes()
            for variant, (chosen, boxes2d) in variants.items():
                source = Live(detector, categories_to_score(dataset, settings), chosen, boxes2d)
                run = Run(dataset, source, settings, chosen)
                run.go()
                report = run.report()
                summary.append(summary_row(name, report))
                native += native_rows(path.parent, run) if variant == name else []
                if arguments.reports:
                    (arguments.reports / f"{variant}.json").write_text(json.dumps(report, indent=1))
        print(
            f"{settings.detector} with the {settings.lifter} lifter, on {detector.backend} in "
            f"{detector.precision}; {options.protocol}; score threshold {settings.score_threshold:g}.\n"
        )
    print(tabulate(summary, ["Set", "Frames", "Given", *COLUMNS.values()], "github", disable_numparse=True))
    if native:
        print("\nCars under KITTI's rules, easy / moderate / hard:\n")
        print(tabulate(native, ["Set", "IoU", "Truths", "AP3D R40", "APBEV R40", "Rope"], "github"))


if __name__ == "__main__":
    try:
        main()
    except (InputError, OSError) as error:
        sys.exit(str(error))
