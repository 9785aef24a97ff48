"""A small random transformer, through each backend."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from torch import nn

from ovmono3d_core.engines import check, child, network
from ovmono3d_core.engines.gpu import BackendError, Plans, has_gpu
from ovmono3d_core.engines.network import Network, obtain_graphs, open_network
from ovmono3d_core.engines.openvino import backend as openvino_backend
from ovmono3d_core.engines.openvino import int8 as openvino_int8
from ovmono3d_core.engines.spec import Model, NetworkSpec, Stage
from ovmono3d_core.engines.tensorrt.graph import network_graph
from ovmono3d_core.errors import EngineError
from ovmono3d_core.settings import DetectorSettings

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.blocks = nn.Sequential(
            nn.LayerNorm(48), nn.Linear(48, 32), nn.GELU(), nn.Linear(32, 32), nn.LayerNorm(32)
        )
        self.head = nn.Linear(32, 5)

    def forward(self, pixels, places):
        tokens = self.blocks(pixels.reshape(-1, 4, 48).float() / 64 - 2)
        with torch.autocast(pixels.device.type, enabled=False):
            seen = self.head(tokens.float())
        return seen + places[:, None, :1], places * 1000


def inputs(count, shared=0, seed=1):
    random = np.random.default_rng(seed)
    pixels = random.integers(0, 256, (1 if shared else count, 8, 8, 3), np.uint8)
    return pixels, random.random((count, 2), np.float32)


def make(shared):
    examples = dict(zip(("pixels", "places"), inputs(24, int(shared), seed=0), strict=True))
    stage = Stage("small", tuple(examples), ("seen", "coordinates"))
    return Model({stage: Small()}, examples, shared=["pixels"] * int(shared))


def recipe(shared=0, identity=1):
    return NetworkSpec("small", f"{__name__}:make", (str(shared),), (identity, shared), int8=not shared)


def assert_agrees(run, count, tolerance, shared=0):
    given = inputs(count, shared)
    with torch.no_grad():
        seen, places = Small()(*map(torch.from_numpy, given))
    actual = run(*given)
    np.testing.assert_allclose(actual[0], seen.numpy(), atol=tolerance)
    np.testing.assert_allclose(actual[1], places.numpy(), rtol=1e-6)  # coordinates are never rounded
    assert actual[0].dtype == np.float32
    return np.abs(actual[0] - seen.numpy()).max(initial=0)


@pytest.fixture
def builds(monkeypatch):
    """The child processes' work, done here."""
    done = []

    def run_here(doing, *call, here):
        done.append(doing)
        child.run_in_child(doing, *call, here=True)

    monkeypatch.setattr(network, "run_in_child", run_here)
    return done


@pytest.fixture
def settings(tmp_path, builds):
    return DetectorSettings(cache_dir=str(tmp_path))


@pytest.mark.parametrize(
    ("backend", "precision", "shared"),
    [("openvino", "int8", 0), ("openvino", "fp32", 0), ("openvino", "fp32", 1), ("torch", "fp32", 0)],
)
def test_any_number_of_rows(backend, precision, shared, settings):
    opened = open_network(recipe(shared), settings.replace(precision=precision), backend)
    assert (opened.backend, opened.precision, opened.warnings) == (backend, precision, [])
    errors = [assert_agrees(opened, n, 0.2 if precision == "int8" else 1e-4, shared) for n in (3, 1, 200, 5)]
    assert (max(errors) > 1e-3) == (precision == "int8")
    assert [output.shape for output in opened(*inputs(0, shared))] == [(0, 4, 5), (0, 2)]
    with pytest.raises(EngineError, match="takes"):
        opened(np.zeros((2, 9, 8, 3), np.uint8), np.zeros((2, 2)))


def test_it_is_built_once_for_each_identity(settings, builds):
    assert [open_network(recipe(0, i), settings, "openvino").precision for i in (1, 1, 2)] == ["int8"] * 3
    assert len(builds) == 4  # an export and an engine each


def test_a_wrong_int8_engine_gives_way_to_fp32_unless_it_was_named(settings, builds, monkeypatch):
    monkeypatch.setattr(openvino_int8, "_LARGEST_WEIGHT", 0.6)
    opened = open_network(recipe(), settings, "openvino")
    assert opened.precision == "fp32" and "from FP32's" in opened.warnings[0]
    assert_agrees(opened, 4, 1e-4)
    with pytest.raises(EngineError, match="small in int8 on openvino: it is wrong"):
        open_network(recipe(), settings.replace(precision="int8"), "openvino")
    assert len(builds) == 3


def fail_int8_builds(monkeypatch, fail):
    real = openvino_backend.build
    monkeypatch.setattr(openvino_backend, "build", lambda *call: fail() if "int8" in call else real(*call))


def raising(error):
    def fail():
        raise error

    return fail


@pytest.mark.parametrize(
    ("fail", "cause", "remembered"),
    [
        (lambda: child.run_in_child("building", "signal:raise_signal", signal.SIGSEGV), "signal 11", True),
        (lambda: child.run_in_child("building", "signal:raise_signal", signal.SIGKILL), "signal 9", False),
        (raising(BackendError("no kernel for Erf")), "no kernel for Erf", True),
        (raising(BackendError("CUDA_ERROR_OUT_OF_MEMORY")), "OUT_OF_MEMORY", False),
    ],
)
def test_a_failed_build_falls_back(fail, cause, remembered, settings, builds, monkeypatch, tmp_path):
    """It is not tried again, unless it only lacked memory."""
    monkeypatch.chdir(tmp_path)  # for a core dump
    fail_int8_builds(monkeypatch, fail)
    for _ in range(2):
        opened = open_network(recipe(), settings, "openvino")
        assert opened.precision == "fp32" and cause in opened.warnings[0]
    assert sum("int8" in doing for doing in builds) == (1 if remembered else 2)


def test_a_network_whose_gpu_builds_crash_runs_on_the_cpu(settings, monkeypatch):
    pytest.importorskip("tensorrt_rtx")
    from ovmono3d_core.engines.tensorrt import backend

    monkeypatch.setattr("ovmono3d_core.engines.backends.describe_gpu", lambda: "a GPU")
    monkeypatch.setattr(backend, "describe", lambda: "a GPU")
    monkeypatch.setattr(backend, "build", lambda *_: raising(child.CrashError("it crashed"))())
    opened = open_network(recipe(), settings, "tensorrt")
    assert (opened.backend, opened.precision) == ("openvino", "int8")
    assert ["it crashed; using int8" in warning for warning in opened.warnings] == [True, True]
    with pytest.raises(EngineError, match="it crashed"):
        open_network(recipe(), settings.replace(backend="tensorrt"), "tensorrt")


def test_an_engine_is_built_again_for_another_device(settings, builds, monkeypatch):
    for device in ("one", "one", "another"):
        monkeypatch.setattr(openvino_backend, "describe", lambda device=device: device)
        open_network(recipe(), settings.replace(precision="fp32"), "openvino")
    assert len(builds) == 3


@pytest.mark.parametrize("backend", ["openvino", "torch"])
def test_threads_share_a_network(backend, settings):
    opened, batches = open_network(recipe(), settings, backend), [inputs(n, seed=n) for n in range(1, 40)]
    alone = [opened(*batch)[0] for batch in batches]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda batch: opened(*batch)[0], batches))
    np.testing.assert_array_equal(np.concatenate(alone), np.concatenate(together))


def test_an_engine_that_replays_old_inputs_is_caught(settings):
    opened, recorded = open_network(recipe(), settings, "torch"), []

    def stale(*given):
        recorded.append(given)
        return opened(*recorded[min(len(recorded), 3) - 1])

    graphs = obtain_graphs(recipe(), settings.cache_dir, onnx=False)
    assert not check.disagreement(opened, graphs, gpu=True)
    assert "from FP32's" in check.disagreement(stale, graphs, gpu=True)


def test_each_shape_keeps_its_plan_and_a_shared_input_goes_up_once():
    planned = []
    engine = Plans(lambda work: planned.append(work) or (lambda *arrays: arrays))
    for height in (480, 720, 480, 720):
        frame, rows = np.zeros((height, 3)), np.zeros(2)
        uploaded = engine([{"frame": frame, "rows": rows}, {"frame": frame, "rows": rows + 1}], ("found",))
        assert [values.shape for values in uploaded] == [(height, 3), (2,), (2,)]
    assert [work.batches for work in planned] == 2 * [
        ((("frame", 0), ("rows", 1)), (("frame", 0), ("rows", 2)))
    ]


def test_int8_leaves_room_for_neurons_that_the_examples_never_woke():
    random = np.random.default_rng(0)
    most = np.where(np.arange(200) < 100, 0.01, random.uniform(2, 4, 200))
    seen = openvino_int8._Channels(np.full(200, -0.17), most, np.zeros(200), most**2 / 16)
    step, mean_level = openvino_int8._levels(seen, random.normal(size=(64, 200)))
    assert ((255 - mean_level) * step).min() > 3


def test_no_two_neighbouring_weights_can_saturate_16_bits():
    weights = np.random.default_rng(0).normal(size=(50, 64))
    pairs = np.rint(weights / openvino_int8._scales(weights)[:, None]).reshape(50, 32, 2)
    assert 255 * max(pairs.clip(min=0).sum(axis=2).max(), -pairs.clip(max=0).sum(axis=2).min()) < 2**15
    assert np.abs(pairs).max() > 63


def test_torch_in_fp16_leaves_the_head_alone(settings, monkeypatch):
    model, folder = make(0), obtain_graphs(recipe(), settings.cache_dir, onnx=False)
    monkeypatch.setattr(NetworkSpec, "make", lambda _: model)
    assert assert_agrees(Network(recipe(), folder, "torch", "fp16"), 5, 0.01) > 1e-5
    (module,) = model.stages.values()
    assert (module.blocks[1].weight.dtype, module.head.weight.dtype) == (torch.float16, torch.float32)


@pytest.mark.parametrize("shared", [0, 1])
def test_tensorrts_graph_and_batches(shared, settings, monkeypatch):
    """ONNX's evaluator runs the graph, and NVIDIA's library builds it."""
    pytest.importorskip("tensorrt_rtx")
    from ovmono3d_core.engines.tensorrt import backend

    folder = obtain_graphs(recipe(shared), settings.cache_dir)
    evaluator = ReferenceEvaluator(network_graph(folder, "fp16"))

    def engine(batches, outputs):
        assert {len(batch["places"]) for batch in batches} <= {16, 32, 64, 128}
        return [evaluator.run(outputs, batch) for batch in batches]

    monkeypatch.setattr(backend, "load", lambda *_: engine)
    for count in (1, 16, 17, 130):
        assert assert_agrees(Network(recipe(shared), folder, "tensorrt", "fp16"), count, 0.01, shared) > 1e-5
    assert backend.serialized_engine(folder, "fp16", "SM86").nbytes


@pytest.mark.gpu
@pytest.mark.skipif(not has_gpu(), reason="needs a GPU")
def test_replays_on_the_gpu_follow_their_inputs(settings):
    opened = open_network(recipe(), settings, "torch")
    assert opened.precision == "fp16"
    for count in (3, 9, 1, 16, 200, 200, 200, 200, 7):
        assert_agrees(opened, count, 0.01)
