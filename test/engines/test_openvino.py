import os
import subprocess
import sys

import numpy as np
import pytest

from ovmono3d_core import samples
from ovmono3d_core.detect.views import View
from ovmono3d_core.engines import check
from ovmono3d_core.engines.openvino.library import core

# Any connection or name look-up, in this process or a fork of it, is written down and stopped.
WATCH_THE_NETWORK = """
import sys
def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "urllib.Request", "os.fork"):
        print("NETWORK", event, flush=True)
        raise RuntimeError(event)
sys.addaudithook(watch)
"""


def run_watched(code, home, cache_root):
    # Telemetry turns itself off in CI and for users who opted out, which would hide it here.
    environment = {name: value for name, value in os.environ.items() if name != "CI"}
    environment |= {"HOME": str(home), "OVMONO3D_CACHE": str(cache_root)}
    command = [sys.executable, "-c", WATCH_THE_NETWORK + code]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout


def test_a_warm_start_needs_no_network_and_no_torch_and_sends_nothing(detector, tmp_path):
    code = """
from ovmono3d_core import Detector, samples
detector = Detector(["motorcycle", "a prompt never seen before"], backend="openvino")
print(detector(*samples.demo_frame()).labels[0])
print({"torch", "transformers", "huggingface_hub"} & set(sys.modules))

import gc, signal
detector.close()
gc.collect()
signal.signal(signal.SIGINT, lambda *_: print("a signal is still safe"))
signal.raise_signal(signal.SIGINT)
"""
    printed = run_watched(code, tmp_path, detector.models.detector2d.folder.parents[2])
    assert printed == "motorcycle\nset()\na signal is still safe\n"
    assert not (tmp_path / "intel").exists()  # where the telemetry keeps its client id and the user's choice


@pytest.mark.parametrize(
    ("factors", "offsets", "cause"),
    [
        ([1, 1, 1, 1, 0.5, 1], 0, "scores"),
        (1, [12, 12, 12, 12, 0, 0], "overlap"),
        ([np.nan, 1, 1, 1, 1, 1], 0, "not finite"),
    ],
)
def test_the_check_catches_a_faulty_engine(detector, replaying, factors, offsets, cause):
    network = detector.models.detector2d.network

    def spoiled(*inputs):
        return [network(*inputs)[0][..., :6] * factors + offsets]

    assert cause in check.disagreement(spoiled, network.folder.with_name("graphs"), network.gpu)


def test_scores_are_not_biased(detector, replaying):
    """On a processor with BF16, a class head in it made them 8% low."""
    network = detector.models.detector2d.network
    examples = np.load(network.folder.with_name("graphs") / "examples.npz")
    (found,) = network(*(examples[name] for name in network.signature.inputs(network.gpu)))
    actual, expected = (np.sort(table[..., 4], axis=None)[-60:] for table in (found, examples["found"]))
    assert abs(np.log(actual / expected).mean()) < 0.04


def test_no_picture_size_is_compiled_while_running(detector, monkeypatch):
    detector2d, (rgb, _) = detector.models.detector2d, samples.demo_frame()
    monkeypatch.delattr(type(core()), "compile_model")
    views = [View(0, 0, 741, 500, *size) for size in [(672, 512), (672, 480), (448, 320), (768, 448)]]
    for found in detector2d.find(rgb, views, detector2d.queries(["cat", "motorcycle"], [])):
        assert found.queries[found.scores.argmax()] == 1
