"""`pytest -m gpu` on a machine with an NVIDIA GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ovmono3d_core import Camera, Detector, samples
from ovmono3d_core.engines.backends import survey
from ovmono3d_core.engines.gpu import RUNS_BEFORE_RECORDING

pytestmark = pytest.mark.gpu
CHOICES = [(name, precision) for name in ("tensorrt", "torch") for precision in ("fp16", "fp32")]


@pytest.fixture(scope="module", params=CHOICES, ids="-".join)
def on_gpu(request):
    name, precision = request.param
    (line,) = (line for line in survey() if line.startswith(name))
    if "not usable" in line or "on the CPU" in line:
        pytest.skip(line)
    detector = Detector(backend=name, precision=precision, lifter="prior")
    yield detector
    detector.close()


def test_agrees_with_fp32_as_sizes_change(on_gpu, assert_agrees_with_fp32):
    assert_agrees_with_fp32(on_gpu, "coffee", "panorama", "motorcycle", "chelsea", "coffee")


def test_agrees_with_fp32_once_replayed(on_gpu, assert_agrees_with_fp32, caplog):
    assert_agrees_with_fp32(on_gpu, *["panorama"] * (RUNS_BEFORE_RECORDING + 3))
    assert "without a CUDA graph" not in caplog.text


def test_prompts_change_from_another_thread_and_build_nothing(on_gpu, frames, graphs):
    rgb, entries = frames["chelsea"], set(graphs["image"].parent.iterdir())
    camera = Camera(np.array([[400, 0, 200], [0, 400, 150], [0, 0, 1]]), *rgb.shape[1::-1])
    on_gpu.configure(prompts=["cat"], score_threshold=0)
    with ThreadPoolExecutor(1) as pool:
        best = pool.submit(lambda: {on_gpu(rgb, camera).labels[0] for _ in range(200)})
        for count in (1, 2, 30, 300, 3):
            on_gpu.prompts = [*(f"spanner {number}" for number in range(count)), "cat"]
        assert best.result() == {"cat"}
    assert set(graphs["image"].parent.iterdir()) == entries


def test_auto_takes_the_gpu():
    detector = Detector()
    assert detector.backend != "openvino", detector.warnings
    rgb, camera = samples.demo_frame()
    on_cpu = Detector(backend="openvino", precision="fp32")
    actual, expected = (
        d.lift(rgb, camera, [[115, 60, 685, 450]], ["motorcycle"]) for d in (detector, on_cpu)
    )
    assert actual.centers == pytest.approx(expected.centers, abs=0.1)
