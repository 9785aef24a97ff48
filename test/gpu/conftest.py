import platform

import numpy as np
import pytest

from ovmono3d_core import Camera, Detector, samples
from ovmono3d_core.detect.owl import network_specs
from ovmono3d_core.engines.gpu import UnavailableError, describe_gpu
from ovmono3d_core.engines.network import obtain_graphs
from ovmono3d_core.geometry.boxes2d import box_iou
from ovmono3d_core.io.images import read_rgb
from ovmono3d_core.lift import registry
from ovmono3d_core.settings import DetectorSettings

PROMPTS = ["motorcycle", "bench", "cardboard box", "cup", "spoon", "saucer", "human face", "flag", "cat"]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            describe_gpu()
        except UnavailableError as error:
            pytest.skip(f"needs a GPU: {error}")


@pytest.fixture(scope="session")
def specs():
    settings = DetectorSettings()
    found = [*network_specs(settings.detector), *registry.network_specs(settings)]
    return dict(zip(("image", "text", "lift", "scene"), found, strict=True))


@pytest.fixture(scope="session")
def graphs(specs):
    return {name: obtain_graphs(spec, "") for name, spec in specs.items()}


@pytest.fixture(scope="session")
def tensorrt():
    """The installed library. On x86-64 the development requirements bring one, so its absence fails."""
    if platform.machine() != "x86_64":
        pytest.importorskip("tensorrt")
    from ovmono3d_core.engines.tensorrt import library

    return library


@pytest.fixture(scope="session")
def frames():
    """Three photographs, and a panorama of two that is wide enough to be tiled."""
    found = {name: read_rgb(samples.FOLDER / f"{name}.jpg") for name in ("motorcycle", "coffee", "chelsea")}
    found["panorama"] = np.hstack([found[name][:400] for name in ("motorcycle", "coffee")])
    return found


@pytest.fixture(scope="session")
def assert_agrees_with_fp32(frames):
    """Checks a detector on the named frames against OpenVINO in FP32: labels, 2D boxes and 3D centres."""
    # The prior lifter adds no noise of its own. A lifter's network is checked as its engine is built.
    reference = Detector(PROMPTS, backend="openvino", precision="fp32", lifter="prior", score_threshold=0.25)
    known = {}

    def check(detector, *names):
        detector.configure(prompts=PROMPTS, score_threshold=0.25)
        for name in names:
            rgb = frames[name]
            height, width = rgb.shape[:2]
            camera = Camera([[width, 0, width / 2], [0, width, height / 2], [0, 0, 1]], width, height)
            if name not in known:
                known[name] = reference(rgb, camera)
            expected, actual = known[name], detector(rgb, camera)
            for these, those in ((expected, actual), (actual, expected)):
                these = these[these.scores > 0.4]  # rounding may take a box across the threshold
                assert len(these), name
                overlaps = box_iou(these.boxes2d, those.boxes2d)
                twins = those[overlaps.argmax(axis=1)]
                assert list(twins.labels) == list(these.labels), name
                shifts = np.linalg.norm(twins.centers - these.centers, axis=1)
                overlap = overlaps.max(axis=1).min()
                shift = max(shifts / np.linalg.norm(these.centers, axis=1))
                print(f"{name}: {len(these)} boxes, least IoU {overlap:.3f}, centres within {shift:.2%}")
                assert overlap > 0.95 and shift < 0.01, name

    return check
