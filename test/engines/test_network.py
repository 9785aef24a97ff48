"""A small random transformer, through each backend."""

import pkgutil

import numpy as np
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from torch import nn

from ovmono3d_core.engines import network, openvino_int8, openvino_network, torch_network
from ovmono3d_core.engines.gpu import has_gpu
from ovmono3d_core.engines.network import Examples, NetworkSpec, open_network
from ovmono3d_core.engines.tensorrt_graphs import network_graph
from ovmono3d_core.engines.tensorrt_plan import network_profile, plan_network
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
    return Small(), tuple(map(torch.from_numpy, inputs(24, int(shared), seed=0)))


def recipe(shared=0, identity=1):
    return NetworkSpec("small", f"{__name__}:make", (str(shared),), identity, shared, int8=not shared)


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

    def run_here(doing, function, *arguments):
        done.append(doing)
        pkgutil.resolve_name(function)(*map(str, arguments))

    for module in (network, openvino_network):
        monkeypatch.setattr(module, "run_in_child", run_here)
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


def test_torch_in_fp16_leaves_the_head_alone():
    module, (pixels, places) = make(0)
    engine = torch_network.engine_of(module, Examples([pixels, places], [], 0), "fp16")
    assert assert_agrees(lambda *given: engine(given), 5, 0.01) > 1e-5
    assert (module.blocks[1].weight.dtype, module.head.weight.dtype) == (torch.float16, torch.float32)


@pytest.mark.parametrize("shared", [0, 1])
def test_tensorrts_graph_and_plan(shared, settings):
    """ONNX's evaluator runs the graph, and NVIDIA's library builds it."""
    folder = recipe(shared).obtain_graph(recipe(shared).home(settings.cache_dir))
    examples, graph = Examples.read(folder), network_graph(folder, "fp16")

    def run(batch):
        (step,) = plan_network(examples, len(batch[-1])).steps
        outputs = ReferenceEvaluator(graph).run(
            list(step.outputs), dict(zip(step.inputs, batch, strict=True))
        )
        tensors = [*step.inputs.values(), *step.outputs.values()]
        assert [(t.shape, t.dtype) for t in tensors] == [(a.shape, a.dtype) for a in [*batch, *outputs]]
        assert len(batch[-1]) in network.GPU_ROWS
        return outputs

    for count in (1, 17, 130):
        assert assert_agrees(lambda *given: examples.in_batches(run, True, given), count, 0.01, shared) > 1e-5

    pytest.importorskip("tensorrt_rtx")
    from ovmono3d_core.engines.tensorrt_build import build_engine

    assert build_engine(graph, network_profile(examples), "SM86").nbytes


@pytest.mark.gpu
@pytest.mark.skipif(not has_gpu(), reason="needs a GPU")
def test_replays_on_the_gpu_follow_their_inputs(settings):
    opened = open_network(recipe(), settings, "torch")
    assert opened.precision == "fp16"
    for count in (3, 9, 1, 16, 200, 200, 200, 200, 7):
        assert_agrees(opened, count, 0.01)
