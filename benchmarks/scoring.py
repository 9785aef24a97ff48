"""Time and peak memory of `ovmono3d eval --predictions`, on synthetic datasets of growing size.

Each frame has 10 truths of 5 categories and 100 predictions, half of them scattered closely round a truth.
Every box is turned at random about all three axes. Reading both files is part of the time.

    python benchmarks/scoring.py [FRAMES ...]
"""

import argparse
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from processes import COMMAND, run
from scipy.spatial.transform import Rotation

from ovmono3d_core import Camera, Detections
from ovmono3d_core.geometry.cuboid import outlines
from ovmono3d_core.io.datasets import Dataset, Frame, Truths
from ovmono3d_core.io.datasets.omni3d import to_omni3d
from ovmono3d_core.io.datasets.predictions import omni3d_writer

CAMERA = Camera([[700, 0, 640], [0, 700, 360], [0, 0, 1]], 1280, 720)
CATEGORIES = ("car", "chair", "cup", "pallet", "tram")


def random_boxes(rng: np.random.Generator, count: int) -> Detections:
    centers = rng.uniform((-0.7, -0.3, 1), (0.7, 0.3, 1), (count, 3)) * rng.uniform(5, 50, (count, 1))
    rotations = Rotation.from_quat(rng.normal(size=(count, 4))).as_matrix()
    labels, sizes = rng.choice(CATEGORIES, count).tolist(), rng.uniform(1, 4, (count, 3))
    return Detections.without_covariance(
        labels, rng.random(count), np.zeros((count, 4)), centers, sizes, rotations
    )


def predictions(rng: np.random.Generator, truths: Detections) -> Detections:
    near, boxes = truths[rng.integers(len(truths), size=50)], random_boxes(rng, 100)
    boxes.labels[:50] = near.labels
    boxes.centers[:50] = near.centers * rng.normal(1, 0.03, (50, 1)) + rng.normal(0, 0.2, (50, 3))
    boxes.sizes[:50] = near.sizes * rng.uniform(0.8, 1.2, (50, 3))
    boxes.rotations[:50] = near.rotations @ Rotation.from_rotvec(rng.normal(0, 0.2, (50, 3))).as_matrix()
    spread = rng.normal(0, 0.5, (100, 3, 3))
    return replace(
        boxes, boxes2d=outlines(CAMERA, boxes.corners)[0], covariances=spread @ spread.swapaxes(1, 2)
    )


def write_files(folder: Path, frames: int) -> None:
    rng, images, annotations = np.random.default_rng(0), [], []
    with omni3d_writer(folder / "results.json", Dataset("", "", CATEGORIES, [], frames)) as write:
        for number in range(frames):
            truths = Truths.seen_by(CAMERA, random_boxes(rng, 10))
            write(Frame(number, CAMERA, lambda: np.empty(0)), predictions(rng, truths.boxes))
            size = {"width": CAMERA.width, "height": CAMERA.height}
            images.append({"id": number, "file_path": f"{number}.png", "K": CAMERA.K, **size})
            boxes = truths.boxes
            columns = (
                boxes.labels,
                boxes.boxes2d,
                boxes.corners,
                boxes.centers,
                *to_omni3d(boxes),
                truths.truncation,
            )
            keys = (
                "category_name",
                "bbox2D_trunc",
                "bbox3D_cam",
                "center_cam",
                "dimensions",
                "R_cam",
                "truncation",
            )
            for row in zip(*columns, strict=True):
                annotations.append({"image_id": number, **dict(zip(keys, row, strict=True))})
    document = {"images": images, "annotations": annotations, "categories": []}
    (folder / "val.json").write_text(json.dumps(document, default=np.ndarray.tolist))


def measure(folder: Path) -> str:
    results = folder / "results.json"
    _, seconds, megabytes = run(*COMMAND, "eval", folder / "val.json", "--predictions", results)
    return f"{results.stat().st_size / 1e6:.0f} | {seconds:.1f} | {megabytes:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("frames", type=int, nargs="*", default=[1000, 10_000])
    print("| Frames | File, MB | Seconds | Peak memory, MB |\n|---:|---:|---:|---:|")
    for frames in parser.parse_args().frames:
        with tempfile.TemporaryDirectory() as folder:
            write_files(Path(folder), frames)
            print(f"| {frames:,} | {measure(Path(folder))} |", flush=True)


if __name__ == "__main__":
    main()
