"""Four figures that `accuracy.py` does not give.

    python benchmarks/unseen.py DATA [--only range facing cut steady] [detector options]

range   On the frames of kitchen/video.json that have depth, which the detector is not given: the median
        relative error of the z of each mug and book that is wholly in view.
facing  The share of found cars whose front is within 45 degrees of the truth.
cut     A third of each clearly seen object is left in view, by cutting the image beside or below it, or by
        hiding its lower part behind a plain slab. The share of those found whose range is off by over half.
steady  How far an indoor object's range moves when the picture is mirrored, or loses a tenth at each border.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from ovmono3d_core import Camera, Detector
from ovmono3d_core.cli.options import add_settings, read_settings
from ovmono3d_core.geometry.boxes2d import box_iou
from ovmono3d_core.io.datasets import Frame, open_dataset
from ovmono3d_core.settings import DetectorSettings

SLAB = 150, 110, 70
HALF_DEPTHS = {"mug": 0.035, "book": 0.01}  # metres from the surface to the centre


def kitchen_range(detector: Detector, data: Path) -> None:
    errors = []
    for frame in open_dataset(data / "kitchen/video.json").frames:
        if not frame.load_depth:
            continue
        camera, depth = frame.camera, frame.load_depth()
        found = detector(frame.load_rgb(), camera, prompts="mug, book, chair, television")
        for label, box, center in zip(found.labels, found.tight_boxes2d, found.centers, strict=True):
            if label in HALF_DEPTHS and min(*box[:2], camera.width - box[2], camera.height - box[3]) > 3:
                (_, _), (left, top), (right, bottom), _ = np.linspace(box[:2], box[2:], 4).astype(int)
                middle = depth[top : bottom + 1, left : right + 1]
                if (middle > 0).any():
                    errors.append(abs(center[2] / (np.median(middle[middle > 0]) + HALF_DEPTHS[label]) - 1))
    print(f"kitchen: range error {np.median(errors):.1%} over {len(errors)} boxes")


def facing(detector: Detector, data: Path) -> None:
    for name, stride in ("nuscenes", 1), ("sustech", 1), ("kitti", 3):
        cosines, dataset = [], open_dataset(data / name / "val.json")
        for frame in islice(dataset.frames, 0, None, stride):
            truths = frame.truths.boxes
            if not len(cars := truths[np.array(truths.labels, str) == "car"]):
                continue
            prompts = [category for category in dataset.categories if category in truths.labels]
            found = detector(frame.load_rgb(), frame.camera, prompts=prompts)
            if len(found := found[np.array(found.labels, str) == "car"]):
                overlaps = box_iou(cars.boxes2d, found.boxes2d)
                fronts = found.rotations[overlaps.argmax(axis=1), :, 0]
                cosines.extend((fronts * cars.rotations[..., 0]).sum(axis=1)[overlaps.max(axis=1) > 0.5])
        print(f"{name}: {np.mean(np.array(cosines) > np.sqrt(0.5)):.1%} of {len(cosines)} cars face right")


def thirds(frame: Frame) -> Iterator[tuple[str, int, np.ndarray, Camera, np.ndarray]]:
    """How it was made, a truth's row, the new image and camera, and what is left of the truth's box."""
    truths, camera, rgb = frame.truths, frame.camera, frame.load_rgb()
    sides = (truths.boxes.boxes2d[:, 2:] - truths.boxes.boxes2d[:, :2]).min(axis=1)
    for row in np.flatnonzero(~truths.ignored & (truths.truncation < 0.05) & (sides > 40))[:2]:
        x1, y1, x2, y2 = box = truths.boxes.boxes2d[row].astype(int)
        across, down, waist = (x2 - x1) // 3, (y2 - y1) // 3, y1 + (y2 - y1) // 3
        middle = np.clip((x1 + x2 - 640) // 2, 0, camera.width - 640)
        hidden = rgb.copy()
        hidden[waist : y2 + down, max(x1 - across, 0) : x2 + across] = SLAB
        # Few sizes of image, since an engine is compiled for each.
        for kind, image, (left, top, width, height) in (
            ("cut", rgb, (x2 - across, 0, 320, 368)),
            ("cut", rgb, (x1 + across - 320, 0, 320, 368)),
            ("cut", rgb, (middle, waist - 192, 640, 192)),
            ("hidden", hidden, (middle, 0, 640, 368)),
        ):
            top = top if height == 192 else np.clip((y1 + y2 - height) // 2, 0, camera.height - height)
            if min(left, top) >= 0 and left + width <= camera.width:
                moved = camera.K - [[0, 0, left], [0, 0, top], [0, 0, 0]]
                narrow = replace(camera, K=moved, width=width, height=height, cropped=True)
                shown = np.array([x1, y1, x2, waist]) if kind == "hidden" else box
                shown = (shown - [left, top] * 2).clip(0, [width, height] * 2)
                yield kind, row, image[top : top + height, left : left + width], narrow, shown


def cut_off(detector: Detector, data: Path) -> None:
    ratios: dict[str, list[float]] = {"cut": [], "hidden": []}
    for name, stride in ("indoor", 2), ("kitti", 8):
        for frame in islice(open_dataset(data / name / "val.json").frames, 0, None, stride):
            for kind, row, rgb, camera, box in thirds(frame):
                truth = frame.truths.boxes[row]
                found = detector(rgb, camera, prompts=truth.labels)
                found = found[box_iou(found.tight_boxes2d, box[None])[:, 0] > 0.4]
                distance = np.linalg.norm(found.centers[0]) if len(found) else np.nan
                ratios[kind].append(distance / np.linalg.norm(truth.centers))
    for kind, values in ratios.items():
        errors = np.abs(np.array(values)[~np.isnan(values)] - 1)
        print(f"{kind}: {len(errors)} of {len(values)} found, {np.mean(errors > 0.5):.1%} off by over half")


def steady(detector: Detector, data: Path) -> None:
    moves: dict[str, list[float]] = {"mirrored": [], "cropped": []}
    for frame in islice(open_dataset(data / "indoor/val.json").frames, 0, None, 3):
        rgb, camera, prompts = frame.load_rgb(), frame.camera, sorted(set(frame.truths.boxes.labels))
        width, height, x, y = camera.width, camera.height, camera.width // 10, camera.height // 10
        found, flipped = detector(rgb, camera, prompts=prompts), camera.K.copy()
        flipped[0, 2] = width - 1 - flipped[0, 2]
        mirrored = replace(camera, K=flipped, up=camera.up * (-1, 1, 1))
        moved = camera.K - [[0, 0, x], [0, 0, y], [0, 0, 0]]
        cropped = replace(camera, K=moved, width=width - 2 * x, height=height - 2 * y, cropped=True)
        boxes = found.tight_boxes2d
        for kind, image, seen_by, expected in (
            ("mirrored", rgb[:, ::-1], mirrored, boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (width, 0) * 2),
            ("cropped", rgb[y:-y, x:-x], cropped, boxes - (x, y) * 2),
        ):
            again = detector(np.ascontiguousarray(image), seen_by, prompts=prompts)
            alike = np.array(found.labels, str)[:, None] == np.array(again.labels, str)
            first, second = np.nonzero(alike & (box_iou(expected, again.tight_boxes2d) > 0.8))
            ranges = (
                np.linalg.norm(centers, axis=1) for centers in (again.centers[second], found.centers[first])
            )
            moves[kind].extend(np.abs(np.divide(*ranges) - 1))
    for kind, values in moves.items():
        print(f"{kind}: {len(values)} ranges move by {np.percentile(values, 90):.1%} at the 90th percentile")


def main() -> None:
    measures = {"range": kitchen_range, "facing": facing, "cut": cut_off, "steady": steady}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=measures, default=measures)
    add_settings(parser, DetectorSettings, "detector")
    arguments = parser.parse_args()
    detector = Detector(**dict(read_settings(arguments, DetectorSettings)))
    for name in arguments.only:
        measures[name](detector, arguments.data)


if __name__ == "__main__":
    main()
