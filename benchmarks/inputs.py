"""Time and peak memory over the range of inputs, through the API.

Each row is a process of its own, and differs in one way from 640x480 with 5 prompts and 10 objects.

    python benchmarks/inputs.py [--seconds S] [--only WORD] [detector options]
"""

import argparse
import json
import time
from typing import NamedTuple

import cv2
import numpy as np
from processes import COMMAND, run
from tabulate import tabulate

from ovmono3d_core import Camera, Detector, samples
from ovmono3d_core.cli.options import add_settings, read_settings
from ovmono3d_core.io.images import read_rgb
from ovmono3d_core.lift.size_table import read_table
from ovmono3d_core.settings import DetectorSettings


class Case(NamedTuple):
    width: int = 640
    height: int = 480
    prompts: int = 5
    objects: int = 10

    def __str__(self) -> str:
        return f"{self.width}x{self.height}, {self.prompts} prompts, {self.objects} objects"

    def pictures(self) -> list[np.ndarray]:
        return [cv2.resize(read_rgb(path), self[:2]) for path in sorted(samples.FOLDER.glob("*.jpg"))]

    def settings(self) -> dict:
        names = read_table()[0]
        names = dict.fromkeys([*samples.BENCH_PROMPTS, *names, *(f"small {name}" for name in names)])
        return {
            "prompts": list(names)[: self.prompts],
            "score_threshold": 0 if self.objects else 1,
            "max_detections": max(self.objects, 1),
        }


CASES = [
    Case(),
    *(Case(*size) for size in [(320, 240), (480, 640), (1280, 720), (1242, 375), (3840, 2160)]),
    *(Case(prompts=count) for count in (1, 1000)),
    *(Case(objects=count) for count in (0, 200)),
]


def through_the_api(case: Case, seconds: float, settings: dict) -> None:
    """Prints the seconds of each frame, and of adding a prompt."""
    detector, pictures = Detector(**settings | case.settings()), case.pictures()
    matrix = [[case.width, 0, case.width / 2], [0, case.width, case.height / 2], [0, 0, 1]]
    camera, frames, prompts = Camera(matrix, *case[:2]).mounted(*samples.BENCH_MOUNT), [], []
    detector(pictures[0], camera)
    while sum(frames) < seconds or len(frames) < 3:
        started = time.perf_counter()
        detector(pictures[len(frames) % len(pictures)], camera)
        frames.append(time.perf_counter() - started)
    for name in ("red forklift", "wooden pallet", "my keys"):
        started = time.perf_counter()
        detector.prompts = [*detector.prompts, name]
        prompts.append(time.perf_counter() - started)
    print(json.dumps({"frames": frames, "prompts": prompts}))


def api_row(case: Case, seconds: float, options: list[str]) -> list:
    printed, _, megabytes = run(__file__, "--case", CASES.index(case), "--seconds", seconds, *options)
    times = json.loads(printed)
    milliseconds = 1000 * np.percentile(times["frames"], [50, 99])
    return [case, len(times["frames"]), *milliseconds, 1000 * np.median(times["prompts"]), megabytes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0], allow_abbrev=False)
    parser.add_argument("--seconds", type=float, default=3, help="of frames, for each row")
    parser.add_argument("--only", default="", help="run only the rows whose name has this in it")
    parser.add_argument("--case", type=int, help=argparse.SUPPRESS)
    _, options = parser.parse_known_args()
    add_settings(parser, DetectorSettings, "detector")
    arguments = parser.parse_args()
    if arguments.case is not None:
        settings = dict(read_settings(arguments, DetectorSettings))
        return through_the_api(CASES[arguments.case], arguments.seconds, settings)

    rows = [api_row(case, arguments.seconds, options) for case in CASES if arguments.only in str(case)]
    headers = "", "Frames", "Median ms", "p99 ms", "New prompt, ms", "Peak MB"
    print(tabulate(rows, headers, "github", floatfmt=".1f"))
    helps = [run(*COMMAND, "--help")[1] for _ in range(5)]
    print(f"ovmono3d --help: {np.median(helps):.2f} s")


if __name__ == "__main__":
    main()
