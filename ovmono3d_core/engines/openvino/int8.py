"""Puts a transformer's linear layers into INT8. All that is between them stays in floating point."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ovmono3d_core.engines.openvino.library import EXACT, compile_model, ops, ov

_LARGEST_WEIGHT = 127
_SMOOTHINGS = (0.35, 0.5, 0.65, 0.8)  # how much of the channels' unequal ranges moves into the weights
# Other pictures reach further than the examples, most of all in neurons for things that those do not show.
_HEADROOM, _LEAST_REACH_QUANTILE = 1.15, 0.9
_TINY, _LARGE = 1e-5, 100_000

Inputs = Sequence[np.ndarray]


class _Channels(NamedTuple):
    """What the examples put into a linear layer."""

    least: np.ndarray
    most: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


def quantize(model: Any, examples: Sequence[Inputs], any_shape: bool = False) -> Any:
    """The form that is the faster here: for the examples' shapes and, if `any_shape`, with shapes left open.

    On AVX2, OpenVINO's INT8 matrix product is no faster than FP32's, while its convolution is twice as fast.
    With VNNI the two are level, and only the convolution is slowed by open shapes.
    """
    seen = _observe(model, examples)
    return _fastest([_quantized(model, seen, convolve) for convolve in (False, True)], examples[0], any_shape)


def compress_weights(model: Any) -> None:
    """Store large matrices in INT8. The arithmetic stays in FP32."""
    for layer in model.get_ordered_ops():
        if layer.get_type_name() not in ("MatMul", "Gather"):
            continue
        is_product = layer.get_type_name() == "MatMul"
        source = layer.input_value(int(is_product)).get_node()
        if source.get_type_name() == "Constant" and source.data.ndim == 2 and source.data.size > _LARGE:
            along = 0 if is_product and not layer.get_attributes()["transpose_b"] else 1
            scales = np.abs(source.data).max(axis=along, keepdims=True).clip(_TINY**2) / _LARGEST_WEIGHT
            integers = ops.constant(np.rint(source.data / scales).astype(np.int8))
            source.output(0).replace(ops.multiply(ops.convert(integers, np.float32), scales).output(0))


def _linear_layers(model: Any) -> dict[Any, list[Any]]:
    """The products of tokens with weights, by their input, from the first norm of tokens to the last.

    Before those comes the patch embedding, whose rounding would be a quarter of the error; after them, heads.
    """
    layers, found = model.get_ordered_ops(), defaultdict(list)
    of_tokens = [layer for layer in layers if layer.inputs() and _rank(layer.input_value(0)) == 3]
    norms = [index for index, layer in enumerate(of_tokens) if layer.get_type_name() == "MVN"]
    for layer in of_tokens[norms[0] : norms[-1]]:
        if (
            layer.get_type_name() == "MatMul"
            and layer.input_value(1).get_node().get_type_name() == "Constant"
        ):
            found[layer.input_value(0)].append(layer)
    return found


def _rank(output: Any) -> int:
    rank = output.get_partial_shape().rank
    return rank.get_length() if rank.is_static else -1


def _observe(model: Any, examples: Sequence[Inputs]) -> list[_Channels]:
    model, probes = model.clone(), []
    reductions = ops.reduce_min, ops.reduce_max, ops.reduce_mean, ops.reduce_mean
    for tokens in _linear_layers(model):
        pairs = zip(reductions, [tokens, tokens, tokens, ops.multiply(tokens, tokens)], strict=True)
        probes.append(ops.concat([reduce(values, np.array([0, 1]), True) for reduce, values in pairs], 0))
    compiled = compile_model(ov.Model(probes, model.get_parameters()), EXACT)
    runs, seen = [compiled(list(inputs)).to_tuple() for inputs in examples], []
    for values in zip(*runs, strict=True):
        least, most, means, squares = np.concatenate(values, axis=1)
        mean = means.mean(axis=0)
        seen.append(_Channels(least.min(axis=0), most.max(axis=0), mean, squares.mean(axis=0) - mean**2))
    return seen


def _levels(seen: _Channels, matrix: np.ndarray) -> tuple[np.ndarray, np.floating]:
    """Each channel's step from level to level, and the level of their means, that round the result least."""
    sample = np.abs(matrix[::8])
    gains, options = (sample**2).sum(axis=0), []
    below, above = (
        np.maximum(reach, np.quantile(reach, _LEAST_REACH_QUANTILE)) + _TINY
        for reach in (seen.mean - seen.least, seen.most - seen.mean)
    )
    for share in _SMOOTHINGS:
        step = (below + above) ** share / (sample.max(axis=0) + _TINY) ** (1 - share)
        low, high = -(below / step).max(), (above / step).max()
        step = step * _HEADROOM * (high - low) / 255
        error = gains @ step**2 + (_scales(matrix[::8] * step) ** 2).sum() * (seen.variance / step**2).sum()
        options.append((error, step, np.round(255 * low / (low - high))))
    return min(options, key=lambda option: option[0])[1:]


def _scales(matrix: np.ndarray) -> np.ndarray:
    """Of each row. Processors without VNNI add each two neighbouring products in 16 bits, which saturate."""
    pairs = np.abs(matrix[:, :-1:2] + matrix[:, 1::2])
    return np.maximum(np.abs(matrix).max(axis=1), pairs.max(axis=1)).clip(_TINY**2) / _LARGEST_WEIGHT


def _quantized(model: Any, inputs: list[_Channels], convolve: bool) -> Any:
    model = model.clone()
    for layers, seen in zip(_linear_layers(model).values(), inputs, strict=True):
        matrices = [_weights(layer) for layer in layers]
        step, mean_level = _levels(seen, np.concatenate(matrices))
        levels = ops.add(ops.multiply(layers[0].input_value(0), 1 / step), mean_level - seen.mean / step)
        levels = ops.fake_quantize(levels, *np.array([0, 255, 0, 255], np.float32), 256)
        for layer, matrix in zip(layers, matrices, strict=True):
            scales = _scales(scaled := matrix * step)
            integers = np.rint(scaled / scales[:, None]).astype(np.int8)
            # It makes the result exact at the mean input, whatever rounding did to the weights.
            offset = matrix @ seen.mean - mean_level * scales * integers.sum(axis=1, dtype=np.float32)
            layer.output(0).replace(_product(levels, integers, scales, offset, convolve).output(0))
    model.validate_nodes_and_infer_types()
    return model


def _weights(layer: Any) -> np.ndarray:
    """Outputs x inputs."""
    matrix = layer.input_value(1).get_node().data
    return np.ascontiguousarray(matrix if layer.get_attributes()["transpose_b"] else matrix.T)


def _product(
    tokens: Any, integers: np.ndarray, scales: np.ndarray, offset: np.ndarray, convolve: bool
) -> Any:
    """The offset follows at once, so that it is fused: it cancels large values that BF16 would round."""
    pad = (..., None, None) if convolve else ...
    kernel = ops.multiply(ops.convert(ops.constant(integers[pad]), np.float32), scales[:, None][pad])
    if not convolve:
        return ops.add(ops.matmul(tokens, kernel, False, True), offset)
    planes = ops.transpose(ops.unsqueeze(tokens, 1), [0, 3, 1, 2])
    planes = ops.add(ops.convolution(planes, kernel, [1, 1], [0, 0], [0, 0], [1, 1]), offset[None][pad])
    return ops.squeeze(ops.transpose(planes, [0, 2, 3, 1]), 1)


def _fastest(models: list[Any], inputs: Inputs, any_shape: bool) -> Any:
    variants = [[values.shape for values in inputs], []][: 1 + any_shape]
    requests = [[compile_model(m, {}, shapes).create_infer_request() for shapes in variants] for m in models]
    # Processor time, in turns, so that other work on the machine does not decide it.
    seconds = np.zeros((3, len(models), len(variants)))
    for turn, model, variant in np.ndindex(seconds.shape):
        started = time.process_time()
        requests[model][variant].infer(list(inputs))
        seconds[turn, model, variant] = time.process_time() - started
    return models[int(seconds.min(axis=0).sum(axis=1).argmin())]
