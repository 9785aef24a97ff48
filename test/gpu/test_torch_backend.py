import numpy as np
import pytest
import torch

from ovmono3d_core import Detector
from ovmono3d_core.detect.owl import pixel_inputs
from ovmono3d_core.detect.tiling import plan_views
from ovmono3d_core.detect.views import Layout
from ovmono3d_core.engines.network import Network
from ovmono3d_core.networks.resample import Resample


@pytest.fixture(scope="module")
def torch_detector():
    return Detector(backend="torch", precision="fp32", lifter="prior")


def test_fp32_agrees_with_openvino(torch_detector, assert_agrees_with_fp32):
    assert (torch_detector.backend, torch_detector.precision) == ("torch", "fp32")
    assert_agrees_with_fp32(torch_detector, "coffee", "panorama")


def test_fp16_modules_find_what_fp32_does(torch_detector, frames, specs):
    """On the CPU where there is no GPU, which is too slow to be offered but converts the same way."""
    exact, rgb = torch_detector.models.detector2d, frames["coffee"]
    queries = np.load(exact.folder.with_name("examples") / "examples.npz")["queries"]
    (pixels,) = pixel_inputs(rgb, plan_views(rgb.shape[1], rgb.shape[0], Layout(192, 32, 16), 1), gpu=True)
    halved = Network(specs["image"], exact.folder, "torch", "fp16")
    expected, actual = (network(*pixels.values(), queries)[0][0] for network in (exact.network, halved))
    best = expected[:, 4].argmax()
    assert actual[best, 5] == expected[best, 5] and actual.dtype == np.float32
    np.testing.assert_allclose(actual[best, :4], expected[best, :4], atol=1)
    assert 0 < np.abs(actual[:, 4] - expected[:, 4]).max() < 0.01


@pytest.mark.parametrize(
    "size", [(640, 480), (320, 240), (1536, 1024), (3301, 1703), (7, 901), (3, 2), (1, 1)]
)
def test_views_are_cut_as_on_the_cpu(size):
    rgb = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8)
    views = plan_views(*size, Layout(768, 32, 16), 5)
    batches = [
        Resample()(*map(torch.from_numpy, call.values())) for call in pixel_inputs(rgb, views, gpu=True)
    ]
    for view, pixels in zip(views, (pixels for batch in batches for pixels in batch), strict=True):
        difference = np.abs(pixels.numpy() - view.pixels(rgb))
        assert difference.max() <= 2 and difference.mean() < 0.5  # OpenCV rounds in fixed point
