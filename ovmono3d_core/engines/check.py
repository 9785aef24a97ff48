"""Compares an engine with stored FP32 results. Low precision fails silently, and differently on each chip."""

import pkgutil
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ovmono3d_core.engines.gpu import RUNS_BEFORE_RECORDING
from ovmono3d_core.engines.spec import Signature

_MAX_ERROR = 0.35  # of the outputs' standard deviation over the examples; a sound INT8 engine has about 0.15
_ROUNDING = 0.01  # of their size, for outputs that hardly vary


def disagreement(network: Callable[..., list[np.ndarray]], graphs: Path, gpu: bool) -> str:
    """How a network departs from FP32 on the examples in `graphs`; empty if it agrees.

    A GPU is checked twice. The second time it replays a CUDA graph that it recorded on other values.
    """
    signature = Signature.read(graphs)
    with np.load(graphs / "examples.npz") as examples:
        inputs = [examples[name] for name in signature.inputs(gpu)]
        expected = [examples[name] for name in signature.stages[-1].outputs]
    for rehearsals in (0, RUNS_BEFORE_RECORDING) if gpu else (0,):
        for _ in range(rehearsals):
            network(*(np.zeros_like(values) + values[:1] for values in inputs))
        for actual, wanted in zip(network(*inputs), expected, strict=True):
            if not np.isfinite(actual).all():
                return "its results are not finite"
            if reason := pkgutil.resolve_name(signature.compare)(actual, wanted):
                return reason
    return ""


def relative_error(actual: np.ndarray, expected: np.ndarray) -> str:
    """The default comparison of one output: the reason to refuse it, or nothing."""
    error, variation = np.linalg.norm(actual - expected), np.linalg.norm(expected - expected.mean(axis=0))
    if error > _MAX_ERROR * variation + _ROUNDING * np.linalg.norm(expected):
        return f"its results are {error:.3g} from FP32's, which vary by {variation:.3g}"
    return ""
