import json

import pytest

from ovmono3d_core.cli import check
from ovmono3d_core.cli.main import main
from ovmono3d_core.engines.gpu import has_gpu


@pytest.mark.skipif(has_gpu(), reason="is about machines with no GPU")
def test_without_a_gpu_the_report_says_why_nothing_ran(tmp_path):
    assert main(["check", str(tmp_path / "report.json")]) == 1
    trials = json.loads((tmp_path / "report.json").read_bytes())["trials"]
    assert list(trials) == ["tensorrt fp16", "torch fp16", "tensorrt fp32", "torch fp32"]
    assert all(t["verdict"] == "not usable" and "NVIDIA driver" in t["reason"] for t in trials.values())


def test_a_named_backend_is_checked_and_timed(tmp_path, monkeypatch):
    monkeypatch.setattr(check, "_SIZES", [(640, 480)])
    named = ["--backend", "openvino", "--precision", "int8", "--frames", "1"]
    assert main(["check", str(tmp_path / "report.json"), *named]) == 0
    (trial,) = json.loads((tmp_path / "report.json").read_bytes())["trials"].values()
    times = trial["median_ms"]["640x480"]
    assert trial["verdict"] == "passed" and 0 < times["networks"] < times["frame"]
