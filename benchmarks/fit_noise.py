"""Fits the solver's noise model, and writes ovmono3d_core/lift/fusion/noise.yaml.

    python benchmarks/fit_noise.py DATA/kitti/train.json DATA/indoor/train.json [MORE ...]

Each file is one camera, and all count alike. The fit makes the true centres of detected objects likeliest,
both as they are given and with the ground withheld and some sizes made vague: datasets label only things of
well known size, and users name others too. The table shows each camera under a fit that left it out.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import yaml
from tabulate import tabulate

from ovmono3d_core import Detector
from ovmono3d_core.geometry.boxes2d import box_iou
from ovmono3d_core.io.datasets import open_dataset
from ovmono3d_core.io.outputs import write_file
from ovmono3d_core.lift.fusion.guesses import fuse
from ovmono3d_core.lift.fusion.noise import FILE, NoiseModel
from ovmono3d_core.lift.fusion.pipeline import placed_together, widened
from ovmono3d_core.lift.lifter import Cuboids, LiftInput

# These need the solver to be run, and are fitted one at a time. The other two only widen its result.
SOLVED = {
    "scene": (1.0, 1.4, 2.0, 2.8, 4.0),
    "scene_scale": (1.0, 1.4, 2.0, 2.8, 4.0),
    "network_scale": (1.0, 1.5, 2.2, 3.3, 5.0),
    "network_shape": (0.85, 1.2, 1.7, 2.4, 3.4),
    "table_shape": (1.0, 1.4, 2.0, 3.0, 4.0),
}
WIDENED = list(product((0.8, 0.9, 1.0, 1.1, 1.2, 1.35, 1.5), (0.03, 0.045, 0.06, 0.08, 0.1)))
VAGUE_STD = 0.5  # of the log of a size
LEAST_INSIDE = 93  # percent, on every camera: filters take the covariance for a Gaussian's
FREEDOM, CHI2_95 = 10, 7.815  # Student's t keeps a few wrong labels from deciding the fit
Factors = tuple[float, ...]  # in the order of `SOLVED`


def observations(detector: Detector, path: Path, count: int) -> Iterator[tuple]:
    """For each frame: the networks' outputs, the boxes that match a truth, and those truths' centres."""
    dataset, rng = open_dataset(path), np.random.default_rng(0)
    for frame in list(dataset.frames)[:: max(round(dataset.length / count), 1)]:
        rgb, camera, truths = frame.load_rgb(), frame.camera, frame.truths.boxes
        found = detector.detect2d(rgb, camera, [name for name in dataset.categories if name in truths.labels])
        if not len(found):
            continue
        priors = detector.models.size_table.priors(found.labels, {})
        seen = LiftInput(rgb, camera, None, found.labels, found.scores, found.boxes2d, priors)
        *estimated, scene = detector.models.lifter.estimate(seen)
        alike = np.array(truths.labels)[:, None] == np.array(found.labels)
        overlaps = box_iou(truths.boxes2d, found.boxes2d) * alike
        matched = (overlaps.max(axis=1) > 0.5) & truths.sizes.all(axis=1)
        rows, centers = overlaps.argmax(axis=1)[matched], truths.centers[matched]
        seen = seen._replace(rgb=None)
        groundless = seen._replace(camera=replace(camera, ground=None))
        for view in seen, with_vague_sizes(groundless, rng):
            yield (view, *estimated), scene, rows, centers


def with_vague_sizes(seen: LiftInput, rng: np.random.Generator) -> LiftInput:
    """Half of the objects become like a "box": of any size, and as often off the floor as on it."""
    priors, vague = seen.priors, rng.random(len(seen.labels)) < 0.5
    return seen._replace(
        priors=priors._replace(
            log_size=priors.log_size + (vague * rng.normal(0, VAGUE_STD, len(vague)))[:, None],
            scale_std=np.hypot(priors.scale_std, vague * VAGUE_STD),
            on_ground=np.where(vague, 0.5, priors.on_ground),
        )
    )


def figures(frames: list[tuple], factors: Factors) -> np.ndarray:
    """For each of `WIDENED`: the loss, the median centre error, and the share in the 95% ellipsoid."""
    noise, parts, rows = model_of(factors, 0), [], []
    for (seen, *estimated), scene, matched, _ in frames:
        parts.append(
            [part[matched] for part in placed_together(fuse(seen, *estimated, noise), seen, scene, noise)]
        )
    cuboids = Cuboids(*map(np.concatenate, zip(*parts, strict=True)))
    truths = np.concatenate([centers for *_, centers in frames])
    offsets = (cuboids.centers - truths)[..., None]
    error = np.median(np.linalg.norm(offsets[..., 0], axis=1) / np.linalg.norm(truths, axis=1))
    for number in range(len(WIDENED)):
        covariances = widened(cuboids, model_of(factors, number)).covariances
        squares = (offsets * np.linalg.solve(covariances, offsets)).sum(axis=(1, 2))
        losses = (FREEDOM + 3) * np.log1p(squares / FREEDOM) + np.linalg.slogdet(covariances)[1]
        rows.append((losses.mean() / 2, 100 * error, 100 * np.mean(squares < CHI2_95)))
    return np.array(rows)


def model_of(factors: Factors, widening: int) -> NoiseModel:
    result, center = WIDENED[widening]
    return NoiseModel(**dict(zip(SOLVED, factors, strict=True)), result=result, center=center)


def fit(cameras: Sequence[Callable[[Factors], np.ndarray]]) -> tuple[Factors, int]:
    """The likeliest model by coordinate descent, then widened until each camera has enough inside."""

    def loss(factors: Factors) -> float:
        return np.sum([camera(factors)[:, 0] for camera in cameras], axis=0).min()

    factors, before = tuple(values[len(values) // 2] for values in SOLVED.values()), None
    while factors != before:
        before = factors
        for place, values in enumerate(SOLVED.values()):
            factors = min(((*factors[:place], value, *factors[place + 1 :]) for value in values), key=loss)
    table = np.array([camera(factors) for camera in cameras])
    return factors, int((table[..., 0] + np.maximum(LEAST_INSIDE - table[..., 2], 0)).sum(axis=0).argmin())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cameras", type=Path, nargs="+")
    parser.add_argument("--frames", type=int, default=125, help="about how many of each to use")
    arguments, detector = parser.parse_args(), Detector()
    cameras = {
        path: cache(partial(figures, list(observations(detector, path, arguments.frames))))
        for path in arguments.cameras
    }
    everywhere, rows = fit(list(cameras.values())), []
    for path, camera in cameras.items():
        elsewhere = fit([other for other in cameras.values() if other is not camera])
        for name, (factors, widening) in ("all", everywhere), ("the others", elsewhere):
            rows.append([path, name, *model_of(factors, widening), *camera(factors)[widening]])
    print(tabulate(rows, ["Camera", "Fitted on", *NoiseModel._fields, "Loss", "Error, %", "Inside, %"]))
    model = {"version": 1, "factors": model_of(*everywhere)._asdict()}
    write_file(FILE, "# From benchmarks/fit_noise.py.\n" + yaml.safe_dump(model, sort_keys=False))


if __name__ == "__main__":
    main()
