"""The graphs and plans that TensorRT is given, run by ONNX's own evaluator. This says nothing of TensorRT.

That evaluator really rounds each FP16 tensor, where OpenVINO and ONNX Runtime would compute in FP32.
"""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from scipy import special

from ovmono3d_core import Detector
from ovmono3d_core.detect.tiling import plan_views
from ovmono3d_core.engines import check
from ovmono3d_core.engines.graphs import Layout
from ovmono3d_core.engines.interface import View
from ovmono3d_core.engines.tensorrt_graphs import engine_graph
from ovmono3d_core.engines.tensorrt_plan import ALIGNMENT, ENGINES, MAX_FRAME_SIDE, plan_frame, profiles
from ovmono3d_core.geometry.boxes2d import box_iou
from ovmono3d_core.limits import MAX_PROMPTS


def in_fp32(name, function):
    """NumPy takes minutes over these in FP16. The result is rounded back, as a tensor core's is."""

    def run(self, *values):
        return (function(*(value.astype(np.float32) for value in values)).astype(values[0].dtype),)

    return type(name, (OpRun,), {"op_domain": "", "_run": run})


OPERATORS = [in_fp32("MatMul", np.matmul), in_fp32("Sigmoid", special.expit), in_fp32("Erf", special.erf)]


class PlanEvaluator:
    def __init__(self, models):
        self.evaluators = {
            name: ReferenceEvaluator(model, new_ops=OPERATORS) for name, model in models.items()
        }

    def fill(self, plan, *arguments):
        """Every area's bytes, after the steps whose graphs it has."""
        memory = {area: np.full(size, 0xFF, np.uint8) for area, size in plan.sizes.items()}
        for tensor, values in [*plan.constants.items(), *zip(plan.arguments, arguments, strict=True)]:
            tensor.within(memory[tensor.area])[...] = values
        for step in (step for step in plan.steps if step.engine in self.evaluators):
            feeds = {name: tensor.within(memory[tensor.area]) for name, tensor in step.inputs.items()}
            outputs = self.evaluators[step.engine].run(list(step.outputs), feeds)
            for tensor, values in zip(step.outputs.values(), outputs, strict=True):
                assert (values.shape, values.dtype) == (tensor.shape, tensor.dtype)
                tensor.within(memory[tensor.area])[...] = values
        return memory

    def run(self, plan, *arguments):
        memory = self.fill(plan, *arguments)
        return [tensor.within(memory["download"]) for tensor in plan.results]


@pytest.fixture(scope="module")
def models(graphs):
    return {name: engine_graph(name, graphs, "fp16") for name in ENGINES}


@pytest.fixture(scope="module")
def evaluator(models):
    return PlanEvaluator(models)


@pytest.fixture
def backend(tensorrt, graphs, evaluator, monkeypatch):
    from ovmono3d_core.engines import tensorrt_backend

    monkeypatch.setattr(tensorrt_backend, "Runner", lambda *_: evaluator)
    return tensorrt_backend.TensorRtBackend(graphs, "fp16")


def test_fp16_gives_the_detections_of_fp32(assert_agrees_with_fp32, backend, monkeypatch):
    monkeypatch.setattr("ovmono3d_core.detect.detector2d.open_backend", lambda _: backend)
    assert_agrees_with_fp32(Detector(lifter="prior"), "motorcycle", "coffee", "panorama")


def run_within_range(evaluator, views, queries):
    """The candidates, having checked that no FP16 tensor on the way came within a tenth of overflowing."""
    tensors = evaluator.evaluators["find"].run(None, {"views": views, "queries": queries}, intermediate=True)
    halves = [value for value in tensors.values() if getattr(value, "dtype", None) == np.float16]
    largest = np.max([np.abs(value.astype(np.float32)).max() for value in halves])
    print(f"largest activation {largest}")
    assert len(halves) > 500 and largest < np.finfo(np.float16).max / 10
    return tensors["found"]


def test_extreme_pixels_stay_far_from_the_range_of_fp16(evaluator, graphs):
    checkers = np.indices((192, 256, 3)).sum(axis=0) % 2 * 255
    views = np.stack([np.zeros_like(checkers), np.full_like(checkers, 255), checkers]).astype(np.uint8)
    run_within_range(evaluator, views, np.load(graphs / "reference.npz")["queries"])


def test_on_the_same_pixels_fp16_moves_no_candidate(evaluator, graphs):
    stored = np.load(graphs / "reference.npz")
    for index, (rgb, view) in enumerate(check.pictures(Layout.read(graphs))):
        (found,) = run_within_range(evaluator, view.pixels(rgb)[None], stored["queries"])
        likely = stored["scores"][index] > 0.05
        boxes, scores, queries = (stored[name][index][likely] for name in ("boxes", "scores", "best"))
        overlaps = box_iou(boxes, found[:, :4])
        twins = found[overlaps.argmax(axis=1)]
        overlap, score_error = overlaps.max(axis=1).min(), np.abs(twins[:, 4] - scores).max()
        print(f"{len(boxes)} candidates, least IoU {overlap:.3f}, scores within {score_error:.3f}")
        assert overlap > 0.95 and score_error < 0.03 and np.array_equal(twins[:, 5], queries)


def test_only_the_image_side_is_fp16_and_never_its_norms_or_softmax(models):
    light = onnx.ModelProto()
    light.CopyFrom(models["find"])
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


def test_a_view_of_fewer_patches_than_are_kept_has_no_padding(backend, graphs, frames):
    queries = np.load(graphs / "reference.npz")["queries"]
    (found,) = backend.find(frames["coffee"], [View(0, 0, 300, 200, 96, 64)], queries)
    assert len(found.scores) == 6 and found.scores.min() >= 0 and found.queries.min() >= 0


def test_a_frame_past_the_profile_is_cut_on_the_cpu(backend, graphs, frames):
    queries = np.load(graphs / "reference.npz")["queries"]
    strip = np.tile(frames["coffee"], (1, 8, 1))
    assert strip.shape[1] > MAX_FRAME_SIDE
    (far,) = backend.find(strip, [View(strip.shape[1] * 7 // 8, 0, strip.shape[1], 400, 192, 128)], queries)
    (near,) = backend.find(frames["coffee"], [View(0, 0, strip.shape[1] // 8, 400, 192, 128)], queries)
    np.testing.assert_allclose(far.boxes[0], near.boxes[0], atol=1)


def test_text_of_any_batch_size(backend, graphs):
    reference = np.load(graphs / "reference.npz")
    embeddings = backend.embed(np.tile(reference["ids"], (7, 1)))
    np.testing.assert_allclose(embeddings, np.tile(reference["queries"], (7, 1)), atol=1e-4)
    assert len(embeddings) == 7 * len(check.PROMPTS)


@pytest.mark.parametrize("size", [(640, 480), (1242, 375), (1536, 1024), (3301, 1703), (7, 901), (1, 1)])
def test_views_are_cut_as_on_the_cpu(size, graphs):
    rgb = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8)
    views, queries = plan_views(*size, Layout.read(graphs), 5), np.zeros((1, 512), np.float32)
    plan = plan_frame(rgb.shape, views, queries.shape)
    memory = PlanEvaluator({"resize": engine_graph("resize", graphs, "fp16")}).fill(plan, rgb, queries)
    batches = [step.inputs["views"].within(memory["work"]) for step in plan.steps if step.engine == "find"]
    for view, pixels in zip(views, (pixels for batch in batches for pixels in batch), strict=True):
        difference = np.abs(pixels.astype(int) - view.pixels(rgb))
        assert difference.max() <= 2 and difference.mean() < 0.5  # OpenCV rounds in fixed point


@pytest.mark.parametrize("layout", [Layout(768, 32, 16), Layout(768, 16, 16), Layout(840, 14, 16)])
def test_every_frame_fits_the_profiles_and_is_aligned(layout):
    random, limits = np.random.default_rng(0), profiles(layout, 512)
    sizes = (MAX_FRAME_SIDE ** random.uniform(0, 1, (100, 2)) ** 0.4).clip(1).astype(int).tolist()
    sizes += random.integers(1, MAX_FRAME_SIDE, (100, 2)).tolist()
    for width, height in [*sizes, (1, 1), (MAX_FRAME_SIDE, 1), (MAX_FRAME_SIDE, MAX_FRAME_SIDE)]:
        views = plan_views(width, height, layout, int(random.choice([1, 5, 64])))
        plan = plan_frame((height, width, 3), views, (int(random.choice([1, 2 * MAX_PROMPTS])), 512))
        assert sum(result.shape[0] for result in plan.results) == len(views)
        for step in plan.steps:
            for name, tensor in step.inputs.items():
                least, _, greatest = limits[step.engine][name]
                assert np.array_equal(np.clip(tensor.shape, least, greatest), tensor.shape)
            for tensor in (step.inputs | step.outputs).values():
                assert (
                    tensor.offset % ALIGNMENT == 0 and tensor.offset + tensor.size <= plan.sizes[tensor.area]
                )
