"""Accuracy and speed of prompts by example.

    python benchmarks/teaching.py products DATA/tabletop/val.json
    python benchmarks/teaching.py classes DATA/coco
    python benchmarks/teaching.py speed DATA/tabletop/val.json

products: each scene is searched for every product, taught from three crops of the other scenes.
classes: of those with five truths or more in both splits, the ten that text finds worst in val.json go
through `ovmono3d teach` on train.json. val.json is searched as in coco.py.
"""

import json
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
from coco import MOST_BOXES, Photo, figures, photos

from ovmono3d_core import Camera, Detector
from ovmono3d_core.cli.main import main as ovmono3d
from ovmono3d_core.evaluation.teaching import average_precision
from ovmono3d_core.io.images import read_rgb, write_rgb


def searched(detector: Detector, chosen: list[Photo]) -> list[tuple]:
    rows = []
    for photo in chosen:
        found = detector.detect2d(read_rgb(photo.path), photo.camera, photo.prompts)
        verdicts = photo.judge(found.boxes2d, np.array(found.labels, str), photo.ignored)
        rows += zip(found.labels, found.scores, verdicts, strict=True)
    return rows


def summary(rows: list[tuple], truths: Counter, names: list[str]) -> str:
    _, scores, verdicts = map(np.array, zip(*(row for row in rows if row[0] in names), strict=True))
    pooled = figures(scores, verdicts, sum(truths[name] for name in names), 0.3)
    return f"mean AP50 {np.mean([precision(rows, truths, name) for name in names]):.1f}; pooled {pooled}"


def precision(rows: list[tuple], truths: Counter, name: str) -> float:
    ranked = sorted((row for row in rows if row[0] == name and not np.isnan(row[2])), key=lambda row: -row[1])
    return average_precision(np.array([row[2] for row in ranked]), truths[name])


def count_truths(chosen: list[Photo]) -> Counter:
    return Counter(label for photo in chosen for label in photo.labels[~photo.ignored].tolist())


def product_scenes(path: Path) -> dict[int, list[Photo]]:
    document, scenes = json.loads(path.read_bytes()), {}
    names = sorted({row["product"] for row in document["annotations"]})
    for image in document["images"]:
        rows = [row for row in document["annotations"] if row["image_id"] == image["id"]]
        boxes, labels = (np.array([row[key] for row in rows]) for key in ("bbox2D_trunc", "product"))
        camera = Camera(image["K"], image["width"], image["height"])
        cut = [row["truncation"] > 1 / 3 for row in rows]
        photo = Photo(path.parent / image["file_path"], 0, camera, names, boxes, labels, np.array(cut))
        scenes.setdefault(image["scene"], []).append(photo)
    return scenes


def write_crops(chosen: list[Photo], folder: Path) -> dict[str, Path]:
    """Three random crops of each product."""
    crops: dict[str, list[np.ndarray]] = {}
    for photo in chosen:
        rgb = read_rgb(photo.path)
        for (x1, y1, x2, y2), name in zip(
            photo.boxes[~photo.ignored].astype(int), photo.labels[~photo.ignored], strict=True
        ):
            crops.setdefault(str(name), []).append(rgb[y1:y2, x1:x2])
    rng = np.random.default_rng(0)
    for name, own in crops.items():
        for row in rng.permutation(len(own))[:3]:
            write_rgb(folder / name / f"{row}.png", own[row])
    return {name: folder / name for name in crops}


def products(path: Path, scratch: Path) -> None:
    scenes = product_scenes(path)
    every = [photo for scene in scenes.values() for photo in scene]
    detector = Detector(every[0].prompts, lifter="prior", score_threshold=0)
    truths = count_truths(every)
    rows = []
    for number, scene in scenes.items():
        others = [photo for other in scenes.values() if other is not scene for photo in other]
        detector.configure(examples=write_crops(others, scratch / str(number)))
        rows += searched(detector, scene)
    print(f"{len(truths)} products, from examples: {summary(rows, truths, list(truths))}")


def classes(folder: Path, scratch: Path) -> None:
    detector = Detector(lifter="prior", score_threshold=0, max_detections=MOST_BOXES)
    val = list(photos(folder / "val.json"))
    truths, examples = count_truths(val), count_truths(list(photos(folder / "train.json")))
    before = searched(detector, val)
    common = [name for name in truths if min(truths[name], examples[name]) >= 5]
    worst = sorted(common, key=lambda name: precision(before, truths, name))[:10]
    ovmono3d(
        ["teach", str(folder / "train.json"), "--prompts", ", ".join(worst), "-o", str(scratch / "taught")]
    )
    detector.configure(prompts=worst, taught_file=scratch / "taught")
    after = searched(detector, val)
    print(
        ", ".join(
            f"{n} {precision(before, truths, n):.0f} to {precision(after, truths, n):.0f}" for n in worst
        )
    )
    print(f"From text: {summary(before, truths, worst)}\nTaught: {summary(after, truths, worst)}")


def speed(path: Path, scratch: Path) -> None:
    """Text and examples take turns, on one frame, and each lifts the same number of boxes."""
    every = [photo for scene in product_scenes(path).values() for photo in scene]
    folders = list(write_crops(every, scratch).values())
    examples = {f"product {number}": folders[number % len(folders)] for number in range(30)}
    text, taught = (Detector(list(examples), score_threshold=0, max_detections=15) for _ in range(2))
    seconds = []
    for count in range(1, len(examples) + 1):
        started = time.perf_counter(), time.process_time()
        taught.configure(examples=dict(list(examples.items())[:count]))
        seconds.append(np.subtract((time.perf_counter(), time.process_time()), started))
    print("Adding an object: {:.2f} s, and {:.2f} s of CPU time".format(*np.median(seconds, axis=0)))
    for width, height in (640, 480), (1920, 1080):
        rgb = cv2.resize(read_rgb(every[0].path), (width, height))
        camera = Camera([[width, 0, width / 2], [0, width, height / 2], [0, 0, 1]], width, height)
        clocks = []
        for detector in (text, taught) * 8:
            detector(rgb, camera)
            clocks.append((time.perf_counter(), time.process_time()))
        spans = np.diff(clocks, axis=0)[1:]
        wall, cpu = np.median(spans[1::2] / spans[::2], axis=0) - 1
        print(f"A {width}x{height} frame with 30 taught objects: {wall:+.1%}, and {cpu:+.1%} in CPU time")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (products, classes, speed)}
    if len(sys.argv) != 3 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as temporary:
        parts[sys.argv[1]](Path(sys.argv[2]), Path(temporary))
