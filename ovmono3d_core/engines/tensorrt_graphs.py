"""The graphs that TensorRT builds, made from the exported ones with the onnx library alone."""

from pathlib import Path

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, compose, helper, numpy_helper, parser

from ovmono3d_core.engines.gpu_views import TOP_K

_HEADER = '<ir_version: 10, opset_import: ["" : 18]>'
_KEPT_IN_FP32 = ("LayerNormalization", "Softmax")
_LARGE_PRODUCTS = ("MatMul", "Conv")

# Where to sample is an input, so one engine crops and resizes frames of any size. TensorRT 10 can do
# nothing with uint8 but cast it; FP16 holds it exactly.
_RESIZE = """
resize (uint8[height, width, 3] source, float[rows] ys, float[columns] xs)
    => (uint8[rows, columns, 3] resized)
<int64[1] channel = {1}, int64[2] column_and_channel = {1, 2}, float half = {0.5}>
{
    pixels = Cast <to = 10> (source)
    y0 = Floor (ys)
    y1 = Ceil (ys)
    row0 = Cast <to = 6> (y0)
    row1 = Cast <to = 6> (y1)
    above16 = Gather <axis = 0> (pixels, row0)
    below16 = Gather <axis = 0> (pixels, row1)
    above = Cast <to = 1> (above16)
    below = Cast <to = 1> (below16)
    dy = Sub (ys, y0)
    share_below = Unsqueeze (dy, column_and_channel)
    rise = Sub (below, above)
    partial_rise = Mul (rise, share_below)
    lines = Add (above, partial_rise)

    x0 = Floor (xs)
    x1 = Ceil (xs)
    column0 = Cast <to = 6> (x0)
    column1 = Cast <to = 6> (x1)
    left = Gather <axis = 1> (lines, column0)
    right = Gather <axis = 1> (lines, column1)
    dx = Sub (xs, x0)
    share_right = Unsqueeze (dx, channel)
    run = Sub (right, left)
    partial_run = Mul (run, share_right)
    blended = Add (left, partial_run)

    raised = Add (blended, half)
    rounded = Floor (raised)
    resized = Cast <to = 2> (rounded)
}
"""

# Padding keeps k fixed for views of few patches, so that no output's shape is decided on the GPU.
_TOP_K = f"""
top (float[batch, count, 4] boxes, float[batch, count] scores, int64[batch, count] best)
    => (float[batch, {TOP_K}, 6] found)
<int64[1] last = {{2}}, int64[1] k = {{{TOP_K}}}, int64 score = {{4}}, int64[3] row = {{1, 1, 6}},
 int64[6] pads = {{0, 0, 0, 0, {TOP_K}, 0}}, float never = {{-1}}>
{{
    query = Cast <to = 1> (best)
    score_column = Unsqueeze (scores, last)
    query_column = Unsqueeze (query, last)
    table = Concat <axis = 2> (boxes, score_column, query_column)
    padded = Pad (table, pads, never)
    ranked = Gather <axis = 2> (padded, score)
    top_scores, order = TopK <axis = 1> (ranked, k)
    order_column = Unsqueeze (order, last)
    picks = Expand (order_column, row)
    found = GatherElements <axis = 1> (padded, picks)
}}
"""


def engine_graph(name: str, graphs: Path, precision: str) -> ModelProto:
    """One of `tensorrt_plan.ENGINES`. Only the image side of "find" takes the precision."""
    if name == "resize":
        return parser.parse_model(_HEADER + _RESIZE)
    if name == "text":
        return onnx.load(graphs / "text.onnx")
    decoder = _join(onnx.load(graphs / "decoder.onnx"), parser.parse_model(_HEADER + _TOP_K), "top/")
    return _join(_image_side(graphs, precision), decoder, "decoder/")


def _join(first: ModelProto, second: ModelProto, prefix: str) -> ModelProto:
    """Feed the outputs of `first` to the inputs of `second` that have their names."""
    shared = [output.name for output in first.graph.output]
    second = compose.add_prefix(second, prefix, rename_inputs=False, rename_outputs=False)
    graph = compose.merge_graphs(first.graph, second.graph, [(name, name) for name in shared])
    # TensorRT takes equally named axes to be equal, and each export named its own.
    graph.ClearField("value_info")
    for value in [*graph.input, *graph.output]:
        for axis in value.type.tensor_type.shape.dim:
            axis.ClearField("dim_param")
    return helper.make_model(graph, ir_version=first.ir_version, opset_imports=first.opset_import)


def _image_side(graphs: Path, precision: str) -> ModelProto:
    """Still uint8 in and FP32 out, with the pixels cast before anything else is done to them."""
    model = onnx.load(graphs / "image.onnx")
    graph, working = model.graph, TensorProto.FLOAT16 if precision == "fp16" else TensorProto.FLOAT
    views, patches = graph.input[0].name, graph.output[0].name
    nodes = [_cast(views, "pixels", working)]
    for node in graph.node:
        node.input[:] = ["pixels" if name == views else name for name in node.input]
        node.output[:] = ["heads" if name == patches else name for name in node.output]
        if node.op_type == "Cast" and node.attribute[0].i == TensorProto.FLOAT:
            node.attribute[0].i = working
        nodes += (
            _run_in(TensorProto.FLOAT, node)
            if precision == "fp16" and node.op_type in _KEPT_IN_FP32
            else [node]
        )
    nodes.append(_cast("heads", patches, TensorProto.FLOAT))
    graph.ClearField("node")
    graph.node.extend(nodes)

    if precision == "fp16":
        constants = [part.t for node in graph.node for part in node.attribute if part.HasField("t")]
        for weights in [*graph.initializer, *constants]:
            if weights.data_type == TensorProto.FLOAT:
                halved = numpy_helper.to_array(weights).astype(np.float16)
                weights.CopyFrom(numpy_helper.from_array(halved, weights.name))
    return model


def network_graph(folder: Path, precision: str) -> ModelProto:
    """A further network. In FP16 only its backbone's products are: after its last norm come coordinates."""
    model = onnx.load(folder / "network.onnx")
    graph = model.graph
    pictures = [value.name for value in graph.input if value.type.tensor_type.elem_type == TensorProto.UINT8]
    nodes = [_cast(name, f"{name}/float", TensorProto.FLOAT) for name in pictures]
    norms = [index for index, node in enumerate(graph.node) if node.op_type == "LayerNormalization"]
    for index, node in enumerate(graph.node):
        node.input[:] = [f"{name}/float" if name in pictures else name for name in node.input]
        halved = precision == "fp16" and node.op_type in _LARGE_PRODUCTS and index < max(norms, default=0)
        nodes += _run_in(TensorProto.FLOAT16, node) if halved else [node]
    graph.ClearField("node")
    graph.node.extend(nodes)
    return model


def _run_in(kind: int, node: NodeProto) -> list[NodeProto]:
    """The node between casts of its inputs and of its result, in a graph of the other precision."""
    sources, result = list(node.input), node.output[0]
    node.input[:] = [f"{result}/in{index}" for index in range(len(sources))]
    node.output[0] = f"{result}/out"
    around = TensorProto.FLOAT16 if kind == TensorProto.FLOAT else TensorProto.FLOAT
    casts = [_cast(source, name, kind) for source, name in zip(sources, node.input, strict=True)]
    return [*casts, node, _cast(node.output[0], result, around)]


def _cast(source: str, result: str, to: int) -> NodeProto:
    return helper.make_node("Cast", [source], [result], name=f"cast/{result}", to=to)
