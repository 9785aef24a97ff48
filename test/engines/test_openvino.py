import os
import shutil
import subprocess
import sys

import pytest

from ovmono3d_core.engines import check, openvino_backend
from ovmono3d_core.engines.refusal import refuse
from ovmono3d_core.errors import EngineError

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
    printed = run_watched(code, tmp_path, detector._models.finder.folder.parents[2])
    assert printed == "motorcycle\nset()\na signal is still safe\n"
    assert not (tmp_path / "intel").exists()  # where the telemetry keeps its client id and the user's choice


class Spoiled:
    """The real backend, with its results changed as a faulty engine might change them."""

    def __init__(self, backend, spoil):
        self.folder, self.embed = backend.folder, backend.embed
        self.find = lambda *arguments: [spoil(found) for found in backend.find(*arguments)]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda found: found._replace(scores=found.scores / 2), "scores"),
        (lambda found: found._replace(boxes=found.boxes + 12), "overlap"),
        (lambda found: found._replace(boxes=found.boxes * float("nan")), "not finite"),
    ],
)
def test_the_check_catches_a_faulty_engine(detector, spoil, cause):
    assert cause in check.disagreement(Spoiled(detector._models.finder.find.__self__, spoil))


def test_a_precision_that_failed_its_check_is_stepped_over_or_refused(detector, tmp_path, monkeypatch):
    working = detector._models.finder.folder

    def build(doing, function, graphs, folder, precision):
        if precision == "int8":
            refuse(folder, "it saturates")
        else:
            shutil.copytree(
                working, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("manifest.json")
            )

    monkeypatch.setattr(openvino_backend, "run_in_child", build)
    monkeypatch.setattr(openvino_backend, "obtain_graphs", lambda *_: None)
    backend = openvino_backend.open_openvino("model", tmp_path, "auto", 0)
    assert backend.precision == "fp32"
    assert "it saturates; using fp32" in backend.warnings[0]
    with pytest.raises(EngineError, match=r"int8.*it saturates"):
        openvino_backend.open_openvino("model", tmp_path, "int8", 0)
