"""Joins a network's stages into the one graph that TensorRT builds, with the onnx library alone."""

from collections.abc import Sequence
from pathlib import Path

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, compose, helper

from ovmono3d_core.engines.spec import Signature

_FP16, _FP32 = TensorProto.FLOAT16, TensorProto.FLOAT
_PRODUCTS = ("MatMul", "Conv")
_ARITHMETIC = ("Add", "Mul", "Div", "Erf", "Sigmoid")
_REARRANGEMENTS = ("Reshape", "Transpose", "Slice", "Split", "Shape")  # only their first input is data


def network_graph(graphs: Path, precision: str) -> ModelProto:
    """Its outputs are those of every stage that also runs on the CPU."""
    signature, joined = Signature.read(graphs), GraphProto(name="network")
    inputs = signature.inputs(gpu=True)
    # TensorRT 10 can do nothing with uint8 but cast it. FP16 holds it exactly.
    pixels = {name: f"{name}/pixels" for name in inputs if signature.dtypes[name] == "uint8"}
    joined.node.extend(_cast(name, result, _FP16) for name, result in pixels.items())
    declared: dict[str, ValueInfoProto] = {}
    for stage in signature.stages:
        model = onnx.load(graphs / f"{stage.name}.onnx")
        graph = compose.add_prefix_graph(
            model.graph, f"{stage.name}/", rename_inputs=False, rename_outputs=False, inplace=True
        )
        for node in graph.node:
            node.input[:] = [pixels.get(name, name) for name in node.input]
        halved = precision == "fp16" and not stage.exact
        joined.node.extend(_in_fp16(graph, stage is signature.stages[-1]) if halved else graph.node)
        joined.initializer.extend(graph.initializer)
        declared |= {value.name: value for value in graph.input}
        if not stage.gpu_only:  # with no shapes: the tracer declares those of its example
            joined.output.extend(helper.make_tensor_value_info(name, _FP32, None) for name in stage.outputs)
    joined.input.extend(declared[name] for name in inputs)
    return helper.make_model(joined, ir_version=model.ir_version, opset_imports=model.opset_import)


def _in_fp16(graph: GraphProto, has_heads: bool) -> list[NodeProto]:
    """As torch's autocast does it: products are FP16, and so is what only combines them with weights.

    Norms, softmax and the residual sums stay FP32. So do the heads after the last norm, for coordinates.
    """
    norms = [index for index, node in enumerate(graph.node) if node.op_type == "LayerNormalization"]
    end = max(norms, default=0) if has_heads else len(graph.node)
    constants = {weights.name for weights in graph.initializer}
    halves: set[str] = set()
    nodes = []
    for index, node in enumerate(graph.node):
        data = _data_inputs(node)
        if node.op_type == "Constant" or (node.op_type == "Identity" and data[0] in constants):
            constants.add(node.output[0])
        varying = set(data) - constants
        follows = node.op_type in _ARITHMETIC + _REARRANGEMENTS and bool(varying) and varying <= halves
        in_half = index < end and (node.op_type in _PRODUCTS or follows)
        for place, name in enumerate(data):
            if (name in halves) != in_half:
                node.input[place] = f"{node.output[0]}/in{place}"
                nodes.append(_cast(name, node.input[place], _FP16 if in_half else _FP32))
        nodes.append(node)
        if in_half and node.op_type != "Shape":
            halves.update(node.output)
    for name in (output.name for output in graph.output if output.name in halves):
        for node in nodes:
            for names in (node.input, node.output):
                names[:] = [f"{name}/half" if other == name else other for other in names]
        nodes.append(_cast(f"{name}/half", name, _FP32))
    return nodes


def _data_inputs(node: NodeProto) -> Sequence[str]:
    return list(node.input)[: 1 if node.op_type in _REARRANGEMENTS else None]


def _cast(source: str, result: str, to: int) -> NodeProto:
    return helper.make_node("Cast", [source], [result], name=f"cast/{result}", to=to)
