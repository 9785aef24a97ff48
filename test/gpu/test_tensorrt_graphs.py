"""The graphs and batches that TensorRT is given, run by ONNX's own evaluator. This says nothing of TensorRT.

That evaluator really rounds each FP16 tensor, where OpenVINO and ONNX Runtime would compute in FP32.
"""

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from scipy import special
from torch.nn import functional

from ovmono3d_core import Detector
from ovmono3d_core.detect import owl
from ovmono3d_core.detect.tiling import plan_views
from ovmono3d_core.detect.views import Layout, View
from ovmono3d_core.engines import check
from ovmono3d_core.engines.network import Network
from ovmono3d_core.engines.tensorrt.graph import network_graph
from ovmono3d_core.geometry.boxes2d import box_iou
from ovmono3d_core.limits import MAX_PROMPTS
from ovmono3d_core.settings import DetectorSettings


def in_fp32(name, function):
    """NumPy takes minutes over these in FP16. The result is rounded back, as a tensor core's is."""

    def run(self, *values):
        return (function(*(value.astype(np.float32) for value in values)).astype(values[0].dtype),)

    return type(name, (OpRun,), {"op_domain": "", "_run": run})


class GridSample(OpRun):
    """The evaluator's own takes this, and the next, one pixel at a time."""

    def _run(self, image, grid, align_corners, mode, padding_mode):
        arguments = mode, padding_mode, bool(align_corners)
        return (functional.grid_sample(torch.tensor(image), torch.tensor(grid), *arguments).numpy(),)


class AveragePool(OpRun):
    def _run(self, image, kernel_shape, strides, pads, ceil_mode, count_include_pad, **_):
        arguments = kernel_shape, strides, pads[:2], bool(ceil_mode), bool(count_include_pad)
        return (functional.avg_pool2d(torch.tensor(image), *arguments).numpy(),)


OPERATORS = [in_fp32("MatMul", np.matmul), in_fp32("Sigmoid", special.expit), in_fp32("Erf", special.erf)]
OPERATORS += [GridSample, AveragePool]


@pytest.fixture(scope="module")
def models(graphs):
    return {name: network_graph(folder, "fp16") for name, folder in graphs.items()}


@pytest.fixture(scope="module")
def evaluators(models):
    return {name: ReferenceEvaluator(model, new_ops=OPERATORS) for name, model in models.items()}


@pytest.fixture(scope="module")
def stored(graphs):
    return dict(np.load(graphs["image"] / "examples.npz"))


@pytest.fixture
def networks(tensorrt, specs, graphs, evaluators, monkeypatch):
    """Each takes the place of the one that a detector would open."""
    networks = {}
    for name, evaluator in evaluators.items():

        def engine(batches, outputs, evaluator=evaluator):
            return [evaluator.run(outputs, batch) for batch in batches]

        monkeypatch.setattr("ovmono3d_core.engines.tensorrt.backend.load", lambda *_, engine=engine: engine)
        networks[name] = Network(specs[name], graphs[name], "tensorrt", "fp16")
    by_spec = {specs[name].name: network for name, network in networks.items()}
    monkeypatch.setattr(owl, "open_network", lambda spec, *_: by_spec[spec.name])
    return networks


def test_fp16_gives_the_detections_of_fp32(assert_agrees_with_fp32, networks):
    assert_agrees_with_fp32(Detector(lifter="prior"), "motorcycle", "coffee", "panorama")


def test_the_lifter_passes_its_check_in_fp16(networks, graphs, monkeypatch):
    monkeypatch.setattr(check, "RUNS_BEFORE_RECORDING", 0)  # there is no CUDA graph to record
    assert not check.disagreement(networks["lift"], graphs["lift"], gpu=True)


def run_within_range(evaluators, pixels, queries):
    """The candidates, having checked that no FP16 tensor on the way came within a tenth of overflowing."""
    height, width = pixels.shape[:2]
    feeds = {"frame": pixels, "queries": queries, **owl.taps((View(0, 0, width, height, width, height),))}
    tensors = evaluators["image"].run(None, feeds, intermediate=True)
    halves = [value for value in tensors.values() if getattr(value, "dtype", None) == np.float16]
    # Without its sign, a float's bits order as its size does, with NaN last.
    largest = max((value.view(np.uint16) & 0x7FFF).max() for value in halves).view(np.float16)
    print(f"largest activation {largest}")
    assert len(halves) > 500 and largest < np.finfo(np.float16).max / 10
    return tensors["found"][0]


def test_extreme_pixels_stay_far_from_the_range_of_fp16(evaluators, stored):
    checkers = np.indices((192, 256, 3)).sum(axis=0) % 2 * 255
    for pixels in (np.zeros_like(checkers), np.full_like(checkers, 255), checkers):
        run_within_range(evaluators, pixels.astype(np.uint8), stored["queries"])


def test_on_the_same_pixels_fp16_moves_no_candidate(evaluators, stored):
    for pixels, expected in zip(stored["views"], stored["found"], strict=True):
        found, likely = (
            run_within_range(evaluators, pixels, stored["queries"]),
            expected[expected[:, 4] > 0.05],
        )
        overlaps = box_iou(likely[:, :4], found[:, :4])
        twins = found[overlaps.argmax(axis=1)]
        overlap, score_error = overlaps.max(axis=1).min(), np.abs(twins[:, 4] - likely[:, 4]).max()
        print(f"{len(likely)} candidates, least IoU {overlap:.3f}, scores within {score_error:.3f}")
        assert overlap > 0.95 and score_error < 0.03 and np.array_equal(twins[:, 5], likely[:, 5])


def test_only_the_image_stage_is_fp16_and_never_its_norms_or_softmax(models):
    light = onnx.ModelProto()
    light.CopyFrom(models["image"])
    for weights in light.graph.initializer:
        if len(weights.raw_data) > 1000:
            weights.ClearField("raw_data")
    graph = onnx.shape_inference.infer_shapes(light, check_type=True, strict_mode=True).graph
    types = {value.name: value.type.tensor_type.elem_type for value in [*graph.value_info, *graph.output]}
    for node in graph.node:
        in_half = types[node.output[0]] == onnx.TensorProto.FLOAT16
        if node.op_type in ("LayerNormalization", "Softmax") or node.name.startswith("decoder/"):
            assert not in_half, node.name
        elif node.op_type == "MatMul":
            assert in_half, node.name


def test_uint8_meets_only_casts(models):
    """TensorRT 10 allows nothing else, though TensorRT for RTX builds more."""
    for model in models.values():
        ends = [*model.graph.input, *model.graph.output]
        pixels = {value.name for value in ends if value.type.tensor_type.elem_type == onnx.TensorProto.UINT8}
        assert {node.op_type for node in model.graph.node if pixels & {*node.input, *node.output}} <= {"Cast"}
        casts = [node for node in model.graph.node if node.op_type == "Cast"]
        assert onnx.TensorProto.UINT8 not in {node.attribute[0].i for node in casts}


def test_a_frame_past_the_profile_is_cut_on_the_cpu(networks, stored, frames):
    detector2d, strip = owl.OwlDetector(DetectorSettings()), np.tile(frames["coffee"], (1, 8, 1))
    width, queries = frames["coffee"].shape[1], stored["queries"]
    assert strip.shape[1] > owl.MAX_FRAME_SIDE
    (far,) = detector2d.find(strip, [View(7 * width, 0, 8 * width, 400, 192, 128)], queries)
    (near,) = detector2d.find(frames["coffee"], [View(0, 0, width, 400, 192, 128)], queries)
    assert len(near.scores) == 24
    np.testing.assert_allclose(*(found.boxes[near.scores.argmax()] for found in (far, near)), atol=1)


def test_text_of_any_batch_size(networks, graphs):
    reference = np.load(graphs["text"] / "examples.npz")
    (embeddings,) = networks["text"](np.tile(reference["ids"], (7, 1)))
    np.testing.assert_allclose(embeddings, np.tile(reference["embeddings"], (7, 1)), atol=1e-4)


@pytest.mark.parametrize("size", [(640, 480), (320, 240), (1242, 375), (3301, 1703), (7, 901), (1, 1)])
def test_views_are_cut_as_on_the_cpu(size, graphs):
    rgb = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8)
    views, evaluator = (
        plan_views(*size, Layout(768, 32, 16), 5),
        ReferenceEvaluator(str(graphs["image"] / "resample.onnx")),
    )
    batches = [evaluator.run(None, call)[0] for call in owl.pixel_inputs(rgb, views, gpu=True)]
    for view, pixels in zip(views, (pixels for batch in batches for pixels in batch), strict=True):
        difference = np.abs(pixels - view.pixels(rgb))
        assert difference.max() <= 2 and difference.mean() < 0.5  # OpenCV rounds in fixed point


def test_every_frame_fits_the_profile_and_goes_up_once(networks):
    network, random, most = networks["image"], np.random.default_rng(0), owl.MAX_FRAME_SIDE
    signature, layout = network.signature, owl.read_layout(network.folder)

    def engine(batches, outputs):
        assert len({id(batch["frame"]) for batch in batches}) == 1
        assert {len(batch["rows"]) for batch in batches} <= set(signature.batches)
        return [[batch["rows"][:, :1]] for batch in batches]

    network._engine = engine  # `run` itself refuses a shape outside the profile
    sizes = (most ** random.uniform(0, 1, (30, 2)) ** 0.4).clip(1).astype(int).tolist()
    for width, height in [
        *sizes,
        *random.integers(1, most, (30, 2)).tolist(),
        (1, 1),
        (most, 1),
        (most, most),
    ]:
        views = plan_views(width, height, layout, int(random.choice([1, 5, 64])))
        queries = {"queries": np.zeros((int(random.choice([1, 2 * MAX_PROMPTS])), 512), np.float32)}
        calls = owl.pixel_inputs(np.zeros((height, width, 3), np.uint8), views, gpu=True)
        assert sum(len(found) for (found,) in network.run([call | queries for call in calls])) == len(views)
