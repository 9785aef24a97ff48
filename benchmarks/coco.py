"""AP50 and calibration error of the scores, on photos with 2D boxes in COCO's format.

    python benchmarks/coco.py DATA/coco/val.json [detector options]

Each photo is prompted with the classes in it and five that are not, and its best 30 boxes are kept. A box is
right at IoU 0.5; crowds and truths under 32x32 pixels are neither right nor missed. AP50 is pooled over all
classes. Calibration error is the mean gap between score and precision over ten bins, above the threshold.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ovmono3d_core import Camera, Detector
from ovmono3d_core.cli.options import add_settings, read_settings
from ovmono3d_core.geometry.boxes2d import box_areas, box_intersections, box_iou
from ovmono3d_core.io.images import read_rgb
from ovmono3d_core.settings import DetectorSettings

MOST_BOXES = 30


class Photo(NamedTuple):
    path: Path
    licence: int
    camera: Camera
    prompts: list[str]
    boxes: np.ndarray
    labels: np.ndarray
    crowds: np.ndarray

    @property
    def ignored(self) -> np.ndarray:
        return self.crowds | (box_areas(self.boxes) < 32**2)

    def judge(self, boxes: np.ndarray, labels: np.ndarray, ignored: np.ndarray) -> np.ndarray:
        """For boxes that come best first: 1 if right, 0 if wrong, NaN if on an ignored truth."""
        in_crowd = box_intersections(boxes, self.boxes) / np.maximum(box_areas(boxes), 1e-9)[:, None]
        overlaps = np.where(self.crowds, in_crowd, box_iou(boxes, self.boxes))
        verdicts, free = np.zeros(len(boxes)), ~ignored
        for row, overlap in enumerate(overlaps * (labels[:, None] == self.labels)):
            if (overlap * free).max(initial=0) >= 0.5:
                verdicts[row], free[(overlap * free).argmax()] = 1, False
            elif (overlap * ignored).max(initial=0) >= 0.5:
                verdicts[row] = np.nan
        return verdicts


def photos(path: Path, seed: int = 0) -> Iterator[Photo]:
    """`seed` draws the absent classes."""
    document = json.loads(path.read_bytes())
    names = {category["id"]: category["name"] for category in document["categories"]}
    for image in document["images"]:
        truths = [row for row in document["annotations"] if row["image_id"] == image["id"]]
        labels = [names[row["category_id"]] for row in truths]
        rng = np.random.default_rng([seed, image["id"]])
        absent = rng.choice(sorted(set(names.values()) - set(labels)), 5, replace=False).tolist()
        boxes = np.reshape([row["bbox"] for row in truths], (-1, 4))
        width, height = image["width"], image["height"]
        focal = max(width, height)
        yield Photo(
            path.parent / image["file_name"],
            image["license"],
            Camera([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]], width, height),
            sorted(set(labels)) + absent,
            np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]),
            np.array(labels, dtype=str),
            np.array([row["iscrowd"] for row in truths], dtype=bool),
        )


def figures(scores: np.ndarray, verdicts: np.ndarray, truths: int, threshold: float) -> str:
    order = np.argsort(-scores, kind="stable")
    order = order[~np.isnan(verdicts[order])]
    scores, right = scores[order], verdicts[order]
    precisions = np.maximum.accumulate((right.cumsum() / np.arange(1, len(right) + 1))[::-1])[::-1]
    kept = scores >= threshold
    gaps = np.bincount((10 * scores[kept]).astype(int).clip(max=9), (scores - right)[kept])
    return (
        f"AP50 {100 * precisions @ right / truths:.1f}, "
        f"calibration error {abs(gaps).sum() / kept.sum():.3f}; "
        f"at {threshold:g}, precision {right[kept].mean():.1%} and recall {right[kept].sum() / truths:.1%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("labels", type=Path)
    add_settings(parser, DetectorSettings, "detector")
    arguments = parser.parse_args()
    settings = read_settings(arguments, DetectorSettings)
    detector = Detector(**dict(settings, score_threshold=0, max_detections=MOST_BOXES))
    scores, verdicts, truths = [], [], 0
    for photo in photos(arguments.labels):
        found = detector(read_rgb(photo.path), photo.camera, prompts=photo.prompts)
        scores.append(found.scores)
        verdicts.append(photo.judge(found.tight_boxes2d, np.array(found.labels, dtype=str), photo.ignored))
        truths += np.count_nonzero(~photo.ignored)
    print(figures(np.concatenate(scores), np.concatenate(verdicts), truths, settings.score_threshold))


if __name__ == "__main__":
    main()
