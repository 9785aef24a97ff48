"""The paper's model on each backend."""

import platform
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from ovmono3d_core import samples
from ovmono3d_core.errors import InputError
from ovmono3d_core.lift.lifter import LiftInput
from ovmono3d_core.lift.paper import as_detections
from ovmono3d_core.lift.registry import open_lifter
from ovmono3d_core.networks import paper_weights
from ovmono3d_core.networks.paper_input import Fit, Shape
from ovmono3d_core.settings import DetectorSettings

RGB, CAMERA = samples.demo_frame()
BOXES = np.array(
    [[10, 20, 700, 480], [300, 100, 420, 300], [5, 5, 12, 9], [100, 50, 600, 400], [0, 0, 741, 9]]
)


@pytest.fixture(scope="module")
def stored(backbone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    shape = Shape(size=256, short_side=170, channels=4, head_width=16)
    model = paper_weights.from_backbone(backbone("dinov2")[0], shape)
    torch.nn.init.normal_(model.head.output.weight, std=0.2)
    model.head.output.bias.data[2] = 10
    paper_weights.save(model, path := folder / "weights.safetensors", "paper", model.shape.model_dump_json())
    return model, DetectorSettings(lifter="lift", weights=str(path), cache_dir=str(folder), precision="fp32")


def lift_input(boxes):
    return LiftInput(RGB, CAMERA, None, ["thing"] * len(boxes), np.full(len(boxes), 0.5), boxes, None)


@pytest.mark.parametrize("backend", ["openvino", "torch"])
def test_its_boxes_are_the_networks_own(stored, backend):
    (model, settings), fit = stored, Fit.of(741, 500, 170, 256)
    inputs = fit.pixels(RGB), fit.boxes(BOXES), fit.intrinsics(CAMERA.K, 5)
    with torch.no_grad():
        rays, depths, sizes, rotations, log_stds = model(*map(torch.from_numpy, inputs))
    lifter = open_lifter(settings, backend)
    found = lifter(lift_input(BOXES))
    np.testing.assert_allclose(found.centers, rays * depths[:, None], atol=1e-3)
    np.testing.assert_allclose(found.sizes, sizes, rtol=1e-3)
    np.testing.assert_allclose(found.rotations, rotations, atol=1e-3)
    np.testing.assert_allclose(found.scores, (0.5 / log_stds.exp()).sqrt(), rtol=1e-3)
    np.testing.assert_allclose(lifter(lift_input(BOXES[1:2])).centers, found.centers[1:2], atol=1e-3)
    assert not lifter(lift_input(BOXES[:0]))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only TensorRT for RTX builds with no GPU")
def test_tensorrt_builds_it(stored):
    from ovmono3d_core.engines.tensorrt.backend import serialized_engine

    open_lifter(stored[1], "openvino")
    (graphs,) = Path(stored[1].cache_dir).rglob("graphs")
    assert serialized_engine(graphs, "fp16", "SM86").nbytes


def test_a_distorted_lens_and_a_depth_behind_the_camera():
    lens = replace(CAMERA, distortion=(-0.3, 0.1, 0, 0))
    outputs = [[[0.3, 0.2, 1]] * 2, [4, -1], np.ones((2, 3)), [np.eye(3)] * 2, [np.log(2)] * 2]
    found = as_detections(lens, ["a", "b"], np.ones(2), BOXES[:2], list(map(np.array, outputs)))
    np.testing.assert_allclose(lens.project(found.centers), CAMERA.project(np.array(outputs[0])), atol=1e-3)
    np.testing.assert_allclose(found.centers[:, 2], [4, 0.01])
    np.testing.assert_allclose(found.covariances[:, 2, 2], [1, 1e6])


def test_another_models_weights_are_refused(stored, tmp_path):
    paper_weights.save(torch.nn.Linear(1, 1), path := tmp_path / "other.safetensors", "other", "{}")
    with pytest.raises(InputError, match="holds a 'other' model"):
        open_lifter(stored[1].replace(weights=str(path)), "torch")
