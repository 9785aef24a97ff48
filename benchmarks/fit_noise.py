"""Fits the solver's noise model, and writes ovmono3d_core/lift/fusion/noise.yaml.

    python benchmarks/fit_noise.py DATA/kitti/train.json DATA/indoor/train.json [MORE ...]

Each file is one camera, and all count alike. The fit makes the true centres of detected objects likeliest,
with the ground as given and with it withheld. The table shows each camera under a fit that left it out.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import yaml
from tabulate import tabulate

from ovmono3d_core import Detector
from ovmono3d_core.geometry.boxes2d import box_iou
from ovmono3d_core.io.datasets import open_dataset
from ovmono3d_core.io.outputs import write_file
from ovmono3d_core.lift.fusion.guesses import fuse, placed_together, widened
from ovmono3d_core.lift.fusion.noise import FILE, NoiseModel
from ovmono3d_core.lift.lifter import Cuboids, LiftInput

# The first three need the solver to be run. The others only widen its result.
SOLVED = list(product((1.2, 1.7, 2.4), (1.5, 2.2, 3.3), (1.4, 2.0, 3.0)))
WIDENED = list(product((0.8, 0.9, 1.0, 1.1, 1.2, 1.35, 1.5), (0.03, 0.045, 0.06, 0.08, 0.1)))
LEAST_INSIDE = 93  # percent, on every camera: filters take the covariance for a Gaussian's
FREEDOM, CHI2_95 = 10, 7.815  # Student's t keeps a few wrong labels from deciding the fit


def observations(detector: Detector, path: Path, count: int) -> Iterator[tuple]:
    """For each frame: the solver's arguments, the boxes that match a truth, and those truths' centres."""
    dataset = open_dataset(path)
    for frame in list(dataset.frames)[:: max(round(dataset.length / count), 1)]:
        rgb, camera, truths = frame.load_rgb(), frame.camera, frame.truths.boxes
        found = detector.detect2d(rgb, camera, [name for name in dataset.categories if name in truths.labels])
        if not len(found):
            continue
        priors = detector.models.size_table.priors(found.labels, {})
        seen = LiftInput(rgb, camera, None, found.labels, found.scores, found.boxes2d, priors)
        estimated = detector.models.lifter.estimate(seen)
        alike = np.array(truths.labels)[:, None] == np.array(found.labels)
        overlaps = box_iou(truths.boxes2d, found.boxes2d) * alike
        matched = (overlaps.max(axis=1) > 0.5) & truths.sizes.all(axis=1)
        rows, centers = overlaps.argmax(axis=1)[matched], truths.centers[matched]
        for view in [camera] if camera.ground is None else [camera, replace(camera, ground=None)]:
            yield (seen._replace(rgb=None, camera=view), *estimated), rows, centers


def figures(frames: list[tuple]) -> Iterator[tuple[float, float, float]]:
    """For each noise model: the loss, the median centre error, and the share in the 95% ellipsoid."""
    truths = np.concatenate([centers for _, _, centers in frames])
    for factors in SOLVED:
        noise, parts = NoiseModel(*factors, result=1, center=0), []
        for inputs, rows, _ in frames:
            parts.append([part[rows] for part in placed_together(fuse(*inputs, noise), inputs[0])])
        cuboids = Cuboids(*map(np.concatenate, zip(*parts, strict=True)))
        offsets = (cuboids.centers - truths)[..., None]
        error = np.median(np.linalg.norm(offsets[..., 0], axis=1) / np.linalg.norm(truths, axis=1))
        for rest in WIDENED:
            covariances = widened(cuboids, NoiseModel(*factors, *rest)).covariances
            squares = (offsets * np.linalg.solve(covariances, offsets)).sum(axis=(1, 2))
            losses = (FREEDOM + 3) * np.log1p(squares / FREEDOM) + np.linalg.slogdet(covariances)[1]
            yield losses.mean() / 2, 100 * error, 100 * np.mean(squares < CHI2_95)


def best(table: np.ndarray) -> int:
    """The likeliest model, then widened until each camera has enough inside. `table` has their `figures`."""
    losses = table[..., 0].sum(axis=0)
    first = losses.argmin() // len(WIDENED) * len(WIDENED)
    shortfalls = np.maximum(LEAST_INSIDE - table[..., 2], 0).sum(axis=0)
    return int(first + (losses + shortfalls)[first : first + len(WIDENED)].argmin())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cameras", type=Path, nargs="+")
    parser.add_argument("--frames", type=int, default=125, help="about how many of each to use")
    arguments, detector = parser.parse_args(), Detector()
    models = [NoiseModel(*first, *rest) for first, rest in product(SOLVED, WIDENED)]
    table = np.array(
        [list(figures(list(observations(detector, path, arguments.frames)))) for path in arguments.cameras]
    )
    rows = []
    for number, path in enumerate(arguments.cameras):
        for name, fitted in ("all", table), ("the others", np.delete(table, number, axis=0)):
            rows.append([path, name, *models[best(fitted)], *table[number, best(fitted)]])
    print(tabulate(rows, ["Camera", "Fitted on", *NoiseModel._fields, "Loss", "Error, %", "Inside, %"]))
    model = {"version": 1, "factors": models[best(table)]._asdict()}
    write_file(FILE, "# From benchmarks/fit_noise.py.\n" + yaml.safe_dump(model, sort_keys=False))


if __name__ == "__main__":
    main()
