"""`ovmono3d teach`: prompts by example, from a COCO or YOLO data set."""

import argparse
import shlex
from collections import Counter
from pathlib import Path

import numpy as np
from tabulate import tabulate

from ovmono3d_core.cli.options import (
    NETWORK_SETTINGS,
    add_overwrite,
    add_settings,
    claim_outputs,
    read_settings,
)
from ovmono3d_core.detect.detector2d import open_detector2d
from ovmono3d_core.errors import InputError
from ovmono3d_core.evaluation.teaching import FOLDS, cross_validate
from ovmono3d_core.io.progress import progress_bar
from ovmono3d_core.prompts import singular_key
from ovmono3d_core.settings import DetectorSettings
from ovmono3d_core.teaching.examples import write_taught
from ovmono3d_core.teaching.pictures import Picture, read_data_set
from ovmono3d_core.teaching.teacher import Teacher, collect_examples

_USELESS = 1.0  # AP50 of text under which examples are used, even if too few to be judged


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("labels", type=Path, help="a COCO file, YOLO's data.yaml, or the folder of either")
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("taught.safetensors"), help="Default: %(default)s"
    )
    parser.add_argument("--prompts", metavar='"A, B"', default="", help="the classes to teach. Default: all")
    parser.add_argument(
        "--pictures",
        type=int,
        default=100,
        help="the most that are picked for each class. Default: %(default)s",
    )
    add_overwrite(parser)
    add_settings(parser, DetectorSettings, "detector", NETWORK_SETTINGS)


def run(arguments: argparse.Namespace) -> None:
    settings = read_settings(arguments, DetectorSettings)
    if arguments.pictures < 1:
        raise InputError("--pictures must be at least 1")
    claim_outputs(arguments, arguments.output)
    pictures = read_data_set(arguments.labels)
    names = _classes(pictures, settings.prompts, arguments.labels)
    pictures = [each._replace(labels=list(map(singular_key, each.labels))) for each in pictures]
    teacher, keys = Teacher(open_detector2d(settings)), list(names)
    progress = progress_bar(_picked(pictures, keys, arguments.pictures), unit="picture")
    encoded = [teacher.encode_picture(picture, settings.max_tiles, keys) for picture in progress]

    results = dict(zip(keys, cross_validate(encoded, keys, teacher.matcher), strict=True))
    better = {
        key: collect_examples(encoded, key, teacher.matcher)._replace(calibration=result.calibration)
        for key, result in results.items()
        if result.after > result.before or result.before < _USELESS
    }
    write_taught(arguments.output, better)

    counts = Counter(label for each in encoded for label in each.picture.labels)
    rows = [
        (names[key], counts[key], *results[key][:2], "examples" if key in better else "text") for key in keys
    ]
    print(f"AP50 on {len(encoded)} pictures, each held out once in {FOLDS} folds:")
    print(tabulate(rows, ("Class", "Boxes", "Before", "After", "Uses"), floatfmt=".1f", disable_numparse=[0]))
    if not better:
        print(f"Text did better on every class, so {arguments.output} teaches nothing.")
    else:
        options = ["--prompts", ", ".join(names.values()), "--taught-file", str(arguments.output)]
        print(f"Taught {len(better)} of {len(keys)} classes. Use them with: {shlex.join(options)}")


def _classes(pictures: list[Picture], wanted: tuple[str, ...], path: Path) -> dict[str, str]:
    """The name of each class to teach, by its `singular_key`."""
    labels = (
        label for each in pictures for label, crowd in zip(each.labels, each.crowds, strict=True) if not crowd
    )
    names = {singular_key(label): label for label in sorted(set(labels))}
    for prompt in wanted:
        if singular_key(prompt) not in names:
            raise InputError(f"{path} has no box of {prompt!r}; it has {', '.join(names.values()):.200}")
    if not names or not all(names):
        raise InputError(f"{path} has only crowds, or a class with no name")
    return {singular_key(prompt): prompt for prompt in wanted} or names


def _picked(pictures: list[Picture], keys: list[str], most: int) -> list[Picture]:
    """Evenly spaced pictures of each class, and as many again that have none of the classes."""
    groups: dict[str | None, list[int]] = {key: [] for key in (*keys, None)}
    for number, picture in enumerate(pictures):
        for key in groups.keys() & picture.labels or [None]:
            groups[key].append(number)
    rows = {
        group[place]
        for group in groups.values()
        for place in np.linspace(0, len(group) - 1, min(len(group), most)).astype(int)
    }
    return [pictures[number] for number in sorted(rows)]
