"""The crops that a GPU cuts inside the lifter's graph, run here by torch on the CPU."""

import cv2
import numpy as np
import pytest
import torch

from ovmono3d_core import Camera, samples
from ovmono3d_core.geometry.windows import Windows
from ovmono3d_core.lift.cropping import HALVINGS, as_frame, sampler_inputs
from ovmono3d_core.lift.learned import LearnedLifter
from ovmono3d_core.lift.lifter import LiftInput
from ovmono3d_core.networks.crop_sampler import CropSampler
from ovmono3d_core.settings import DetectorSettings

PICTURE, _ = samples.demo_frame()


def scene(width, height, count, seed=0):
    """Boxes from a pixel to the whole frame, seen by a tilted camera whose lens distorts."""
    rng = np.random.default_rng(seed)
    matrix = [[width, 0, width / 2], [0, width, height / 2], [0, 0, 1]]
    camera = Camera(matrix, width, height, distortion=[-0.1, 0, 0, 0]).mounted(None, *rng.uniform(-30, 30, 2))
    middles, halves = rng.uniform(0, 1, (count, 2)), np.geomspace(1, 0.002, count)[:, None]
    boxes = np.hstack([middles - halves, middles + halves]).clip(0, 1) * (2 * [width, height])
    return cv2.resize(PICTURE, (width, height)), camera, boxes


def sample(inputs, side):
    return CropSampler(side, HALVINGS)(*map(torch.from_numpy, inputs.values())).numpy()


@pytest.mark.parametrize(
    ("width", "height", "side"), [(640, 480, 84), (64, 64, 28), (1243, 375, 168), (4096, 2160, 84)]
)
def test_crops_are_cut_as_on_the_cpu(width, height, side):
    rgb, camera, boxes = scene(width, height, 20, seed=width)
    windows = Windows.around(camera, boxes)
    differences = np.abs(
        sample(sampler_inputs(rgb, camera, windows, side), side) - windows.crops(rgb, camera, side)
    )
    # OpenCV rounds each level, and may drop the last line of one whose size is odd.
    assert differences.mean() < 0.4 and (differences > 3).mean(axis=(1, 2, 3)).max() < 0.02


@pytest.mark.parametrize(("count", "side"), [(1, 28), (48, 84)])
def test_crops_that_are_already_cut_pass_unchanged(count, side):
    crops = np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)
    np.testing.assert_array_equal(sample(as_frame(crops), side), crops)


def test_the_lifter_gives_the_same_wherever_its_crops_are_cut(monkeypatch):
    lifter = LearnedLifter(DetectorSettings(backend="torch", precision="fp32"), "torch")
    rgb, camera, boxes = scene(640, 480, 3)
    seen = LiftInput(rgb, camera, None, 3 * ["box"], np.ones(3), boxes, None)
    _, in_graph, _ = lifter.estimate(seen)
    monkeypatch.setattr("ovmono3d_core.lift.cropping.MAX_FRAME_SIDE", 200)  # with room for two crops
    _, by_opencv, _ = lifter.estimate(seen)
    assert 0 < np.abs(in_graph.states - by_opencv.states).max() < 0.03
