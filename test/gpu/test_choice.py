"""Which backend is opened, and what the user is told."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from ovmono3d_core.engines import backends, check, gpu_cache, refusal
from ovmono3d_core.engines.gpu import has_gpu
from ovmono3d_core.engines.graphs import Layout, copy_companions
from ovmono3d_core.engines.interface import Candidates
from ovmono3d_core.errors import EngineError, InputError
from ovmono3d_core.settings import DetectorSettings

without_gpu = pytest.mark.skipif(has_gpu(), reason="is about machines with no GPU")


@pytest.mark.parametrize("gpu", [False, True])
@pytest.mark.parametrize("precision", ["auto", "int8", "fp16", "fp32"])
@pytest.mark.parametrize("backend", ["auto", "openvino", "tensorrt", "torch"])
def test_what_is_named_is_never_swapped(backend, precision, gpu):
    settings = DetectorSettings(backend=backend, precision=precision)
    if (backend, precision) in [("openvino", "fp16"), ("tensorrt", "int8"), ("torch", "int8")]:
        with pytest.raises(InputError, match=f"{backend} has no precision {precision}"):
            backends.open_backend(settings)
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
        backends.open_backend(DetectorSettings(**asked))


@without_gpu
def test_auto_imports_nothing_for_a_gpu(detector):
    script = "import sys, ovmono3d_core as o; d = o.Detector(); print(d.backend, d.warnings, *sys.modules)"
    words = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    assert words[:2] == ["openvino", "[]"]
    assert not {"torch", "onnx", "cuda", "tensorrt", "tensorrt_rtx"} & set(words)


@without_gpu
def test_a_gpu_without_a_driver_ends_on_the_cpu_with_a_warning(tensorrt, monkeypatch):
    monkeypatch.setattr(backends, "has_gpu", lambda: True)
    backend = backends.open_backend(DetectorSettings())
    assert backend.name == "openvino"
    (warning,) = backend.warnings
    assert "runs on the CPU" in warning and warning.count("NVIDIA driver") == 2
    assert backends.open_backend(DetectorSettings(backend="openvino")).warnings == []


def test_auto_passes_over_an_engine_that_is_wrong_and_says_so(monkeypatch):
    def open_only_fp32(name, precision, *_):
        if precision == "fp16":
            raise EngineError("its results are not finite")
        return SimpleNamespace(name=name, precision=precision, warnings=[])

    monkeypatch.setattr(backends, "has_gpu", lambda: True)
    monkeypatch.setattr(backends, "_open", open_only_fp32)
    backend = backends.open_backend(DetectorSettings())
    assert (backend.name, backend.precision) == ("tensorrt", "fp32")
    assert backend.warnings == [
        f"{n} in fp16 failed: its results are not finite" for n in ("tensorrt", "torch")
    ]
    with pytest.raises(EngineError, match="not finite"):
        backends.open_backend(DetectorSettings(precision="fp16"))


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


class Reciter:
    """Answers with the stored FP32 results, for a picture that it recognises."""

    name, precision, warnings = "reciter", "fp32", ()

    def __init__(self, folder, stale_replay):
        self.folder, self.stale_replay, self.previous = folder, stale_replay, None
        self.stored = dict(np.load(folder / "reference.npz"))
        self.pictures = [rgb for rgb, _ in check.pictures(Layout.read(folder))]

    def embed(self, ids):
        return self.stored["queries"]

    def find(self, rgb, views, queries):
        if self.stale_replay and self.previous is not None and self.previous.shape == rgb.shape:
            rgb = self.previous
        self.previous = rgb
        for index, picture in enumerate(self.pictures):
            if np.array_equal(picture, rgb):
                return [Candidates(*(self.stored[k][index] for k in ("boxes", "scores", "best")))] * len(
                    views
                )
        return [Candidates(np.array([[0.0, 0, 9, 9]]), np.zeros(1), np.zeros(1, int))] * len(views)


@pytest.mark.parametrize("stale_replay", [False, True])
def test_an_engine_that_replays_old_pixels_is_refused_for_good(stale_replay, graphs, tmp_path, monkeypatch):
    builds = []

    def build(folder):
        builds.append(folder)
        copy_companions(graphs, folder)
        gpu_cache.refuse_if_wrong(Reciter(folder, stale_replay))

    for identity in ("one GPU", "one GPU", "another"):
        entry = gpu_cache.entry_for(tmp_path, "label", identity)
        if stale_replay:
            with pytest.raises(EngineError, match=r"wrong on this machine .*: its boxes"):
                refusal.obtain_engine(entry, build)
        else:
            assert (refusal.obtain_engine(entry, build) / "layout.json").exists()
    assert len(builds) == 2
