import numpy as np
import pytest

from ovmono3d_core import Camera, Detections
from ovmono3d_core.evaluation.run import Run
from ovmono3d_core.evaluation.sources import EvalSettings, Recorded
from ovmono3d_core.geometry.cuboid import corners, outlines, upright_rotations
from ovmono3d_core.geometry.ground import UPRIGHT
from ovmono3d_core.io.datasets import Dataset, Frame, Truths
from ovmono3d_core.settings import DetectorSettings

CAMERA = Camera([[500, 0, 320], [0, 500, 240], [0, 0, 1]], 640, 480)


@pytest.fixture
def boxes():
    """Upright boxes whose 2D boxes are their outlines."""

    def make(centers, labels="car", scores=1.0, sizes=(4, 2, 2), yaws=0.0):
        centers = np.reshape(centers, (-1, 3)).astype(float)
        count = len(centers)
        sizes, scores = np.broadcast_to(sizes, (count, 3)), np.broadcast_to(scores, count)
        rotations = upright_rotations(UPRIGHT, np.broadcast_to(yaws, count))
        boxes2d = outlines(CAMERA, corners(centers, sizes, rotations))[0]
        labels = [labels] * count if isinstance(labels, str) else labels
        return Detections.without_covariance(labels, scores, boxes2d, centers, sizes, rotations)

    return make


@pytest.fixture
def frame():
    def make(truths, found, ignored=False, **fields):
        return Frame(0, CAMERA, None, Truths.seen_by(CAMERA, truths, ignored), recorded=found, **fields)

    return make


@pytest.fixture
def score():
    def report(*frames, categories=None, **settings):
        if categories is None:
            categories = sorted({label for frame in frames for label in frame.truths.boxes.labels})
        dataset = Dataset("made up", "test", tuple(categories), frames, len(frames))
        run = Run(dataset, Recorded("test"), DetectorSettings(**settings), EvalSettings())
        run.go()
        return run.report()

    return report
