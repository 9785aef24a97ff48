"""Fits the model that makes a score a probability, and writes ovmono3d_core/detect/score_model.yaml.

    python benchmarks/fit_scores.py DATA/coco/train.json

Only photos whose licence allows commercial use are fitted on. The others are held out, and are also scored
with each class's boxes judged by a model that was fitted without that class.
"""

import argparse
import zlib
from pathlib import Path

import numpy as np
import yaml
from coco import MOST_BOXES, Photo, figures, photos
from scipy.optimize import minimize
from scipy.special import expit

from ovmono3d_core import Detector
from ovmono3d_core.detect.scoring import FEATURES, MODEL
from ovmono3d_core.detect.selection import suppress
from ovmono3d_core.detect.tiling import plan_views
from ovmono3d_core.io.images import read_rgb
from ovmono3d_core.io.outputs import write_file
from ovmono3d_core.prompts import singular_key

COMMERCIAL = (4, 5, 6, 7, 8)  # COCO's numbers for CC BY, BY-SA, BY-ND and the public domain
DRAWS, FOLDS, RIDGE = 2, 4, 0.15


def examples(detector: Detector, chosen: list[Photo], count_small: bool) -> tuple[np.ndarray, ...]:
    """Each box's features, verdict, and the fold of its class."""
    detector2d, parts = detector.models.detector2d, []
    for photo in sorted(chosen, key=lambda photo: (photo.camera.width, photo.camera.height)):
        views = plan_views(photo.camera.width, photo.camera.height, detector2d.layout, 1)
        queries = detector2d.queries(list(map(singular_key, photo.prompts)), [])
        candidates = detector2d.find(read_rgb(photo.path), views, queries)
        found, features = suppress(views, candidates, 0, 2 * MOST_BOXES)
        labels = np.array(photo.prompts)[found.queries]
        verdicts = photo.judge(found.boxes, labels, photo.crowds if count_small else photo.ignored)
        parts.append((features, verdicts, [zlib.crc32(label.encode()) % FOLDS for label in labels]))
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def fit(features: np.ndarray, verdicts: np.ndarray) -> np.ndarray:
    features, right = features[~np.isnan(verdicts)], verdicts[~np.isnan(verdicts)]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = features @ weights
        value = (np.logaddexp(0, logits) - right * logits).sum() + RIDGE * weights @ weights
        return value, (expit(logits) - right) @ features + 2 * RIDGE * weights

    return minimize(loss, np.zeros(features.shape[1]), jac=True).x


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("labels", type=Path)
    path, detector = parser.parse_args().labels, Detector(lifter="prior")
    usable = [photo for seed in range(DRAWS) for photo in photos(path, seed) if photo.licence in COMMERCIAL]
    # Small truths count here. Ignoring them would teach the model that a small box is never right.
    features, verdicts, folds = examples(detector, usable, count_small=True)
    weights = fit(features, verdicts)
    model = {"version": 1, "weights": dict(zip(FEATURES, weights.round(3).tolist(), strict=True))}
    credit = f"# From benchmarks/fit_scores.py, on {len(usable) // DRAWS} COCO photos (labels CC BY 4.0).\n"
    write_file(MODEL, credit + yaml.safe_dump(model, sort_keys=False))

    held = [photo for photo in photos(path) if photo.licence not in COMMERCIAL]
    held_features, held_verdicts, held_folds = examples(detector, held, count_small=False)
    without = np.array([fit(features[folds != fold], verdicts[folds != fold]) for fold in range(FOLDS)])
    truths = sum(np.count_nonzero(~photo.ignored) for photo in held)
    for name, used in ("Other photos", weights), ("Other photos and classes", without[held_folds]):
        scores = expit((held_features * used).sum(axis=1))
        print(f"{name}: {figures(scores, held_verdicts, truths, detector.settings.score_threshold)}")


if __name__ == "__main__":
    main()
