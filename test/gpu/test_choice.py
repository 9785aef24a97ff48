"""Which backend is opened, and what the user is told."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from ovmono3d_core.detect.owl import network_specs
from ovmono3d_core.engines import backends, network
from ovmono3d_core.engines.gpu import BackendError, has_gpu
from ovmono3d_core.errors import EngineError, InputError
from ovmono3d_core.settings import DetectorSettings

without_gpu = pytest.mark.skipif(has_gpu(), reason="is about machines with no GPU")


def open_detector(settings):
    return network.open_network(network_specs(settings.detector)[0], settings)


@pytest.mark.parametrize("gpu", [False, True])
@pytest.mark.parametrize("precision", ["auto", "int8", "fp16", "fp32"])
@pytest.mark.parametrize("backend", ["auto", "openvino", "tensorrt", "torch"])
def test_what_is_named_is_never_swapped(backend, precision, gpu):
    settings = DetectorSettings(backend=backend, precision=precision)
    if (backend, precision) in [("openvino", "fp16"), ("tensorrt", "int8"), ("torch", "int8")]:
        with pytest.raises(InputError, match=f"{backend} has no precision {precision}"):
            open_detector(settings)
    else:
        names, precisions = zip(*backends.choices(settings, gpu), strict=True)
        assert backend == "auto" or set(names) == {backend}
        assert precision == "auto" or set(precisions) == {precision}


@without_gpu
@pytest.mark.parametrize(
    "asked", [{"backend": "tensorrt"}, {"precision": "fp16"}, {"backend": "torch", "precision": "fp16"}]
)
def test_a_gpu_that_is_not_there_is_refused_with_the_reason(asked, tensorrt):
    with pytest.raises(EngineError, match=r"is not usable: .*NVIDIA driver"):
        open_detector(DetectorSettings(**asked))


@without_gpu
def test_auto_imports_nothing_for_a_gpu(detector):
    script = "import sys, ovmono3d_core as o; d = o.Detector(); print(d.backend, d.warnings, *sys.modules)"
    words = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    assert words[:2] == ["openvino", "[]"]
    assert not {"torch", "onnx", "cuda", "tensorrt", "tensorrt_rtx"} & set(words)


@without_gpu
def test_a_gpu_without_a_driver_ends_on_the_cpu_with_a_warning(tensorrt, monkeypatch):
    monkeypatch.setattr(network, "has_gpu", lambda: True)
    backend = open_detector(DetectorSettings())
    assert backend.backend == "openvino"
    (warning,) = backend.warnings
    assert "runs on the CPU" in warning and warning.count("NVIDIA driver") == 2
    assert open_detector(DetectorSettings(backend="openvino")).warnings == []


def test_auto_passes_over_an_engine_that_is_wrong_and_says_so(tensorrt, monkeypatch):
    def open_only_fp32(spec, folder, name, precision, threads):
        if precision == "fp16":
            raise BackendError("its results are not finite")
        return SimpleNamespace(name=name, precision=precision)

    monkeypatch.setattr(network, "has_gpu", lambda: True)
    monkeypatch.setattr(network, "_obtain_engine", lambda *_: None)
    monkeypatch.setattr(network, "Network", open_only_fp32)
    backend = open_detector(DetectorSettings())
    assert (backend.name, backend.precision) == ("tensorrt", "fp32")
    assert backend.warnings == [
        f"google/owlvit-base-patch32 in fp16 on {n}: its results are not finite; using fp32 on tensorrt"
        for n in ("tensorrt", "torch")
    ]
    with pytest.raises(EngineError, match="not finite"):
        open_detector(DetectorSettings(precision="fp16"))


@without_gpu
@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"etc/nv_tegra_release": "# R36"}, True),
        ({"sys/bus/pci/devices/a/vendor": "0x10de\n", "sys/bus/pci/devices/a/class": "0x030200\n"}, True),
        ({"sys/bus/pci/devices/a/vendor": "0x10de\n", "sys/bus/pci/devices/a/class": "0x040300\n"}, False),
        ({"sys/bus/pci/devices/a/vendor": "0x8086\n", "sys/bus/pci/devices/a/class": "0x030000\n"}, False),
    ],
)
def test_a_gpu_is_noticed_without_its_driver(files, expected, tmp_path):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert has_gpu(tmp_path) == expected


@without_gpu
def test_survey(tensorrt):
    first, second, third = backends.survey()
    assert first.startswith("tensorrt: not usable") and "NVIDIA driver" in first
    assert second.startswith("torch: usable") and second.endswith("on the CPU")
    assert third.startswith("openvino: usable")
