import numpy as np
import pytest

from ovmono3d_core import Detector
from ovmono3d_core.detect.tiling import plan_views
from ovmono3d_core.engines.graphs import Layout


@pytest.fixture(scope="module")
def torch_detector():
    return Detector(backend="torch", precision="fp32", lifter="prior")


def test_fp32_agrees_with_openvino(torch_detector, assert_agrees_with_fp32):
    assert (torch_detector.backend, torch_detector.precision) == ("torch", "fp32")
    assert_agrees_with_fp32(torch_detector, "coffee", "panorama")


def test_fp16_modules_find_what_fp32_does(torch_detector, frames):
    """On the CPU where there is no GPU, which is too slow to be offered but converts the same way."""
    from ovmono3d_core.engines.torch_backend import TorchBackend

    exact = torch_detector._models.finder.find.__self__
    queries, rgb = np.load(exact.folder / "reference.npz")["queries"], frames["coffee"]
    views = plan_views(rgb.shape[1], rgb.shape[0], Layout(192, 32, 16), 1)
    (expected,), (actual,) = (
        b.find(rgb, views, queries) for b in (exact, TorchBackend(exact.folder, "fp16"))
    )
    assert actual.queries[0] == expected.queries[0] and actual.boxes.dtype == np.float32
    np.testing.assert_allclose(actual.boxes[0], expected.boxes[0], atol=1)
    assert 0 < np.abs(actual.scores - expected.scores).max() < 0.01


@pytest.mark.parametrize("size", [(640, 480), (1536, 1024), (3301, 1703), (7, 901), (1, 1)])
def test_views_are_cut_as_on_the_cpu(size):
    import torch

    from ovmono3d_core.engines.torch_backend import view_pixels

    rgb = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8)
    for view in plan_views(*size, Layout(768, 32, 16), 5):
        difference = np.abs(view_pixels(torch.from_numpy(rgb), view).numpy().astype(int) - view.pixels(rgb))
        assert difference.max() <= 2 and difference.mean() < 0.5  # OpenCV rounds in fixed point
