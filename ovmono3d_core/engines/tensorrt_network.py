"""A further network on TensorRT."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ovmono3d_core.engines.child import run_in_child
from ovmono3d_core.engines.gpu_cache import entry_for
from ovmono3d_core.engines.network import GPU_ROWS, Engine, Examples, NetworkSpec
from ovmono3d_core.engines.refusal import obtain_engine
from ovmono3d_core.engines.tensorrt_library import describe
from ovmono3d_core.engines.tensorrt_plan import plan_network
from ovmono3d_core.engines.tensorrt_runner import Runner
from ovmono3d_core.settings import DetectorSettings

PRECISIONS = ("fp16", "fp32")


def load(folder: Path) -> Engine:
    examples, runner = Examples.read(folder), Runner(folder, "network")
    plans = {rows: plan_network(examples, rows) for rows in GPU_ROWS}

    def run(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return runner.run(plans[len(inputs[-1])], *inputs)

    return partial(examples.in_batches, run, True)


def open_engine(recipe: NetworkSpec, home: Path, precision: str, _: DetectorSettings) -> tuple[Engine, Path]:
    def build(folder: Path) -> None:
        doing = f"building and checking {recipe.name} in {precision} for TensorRT"
        builder = "ovmono3d_core.engines.tensorrt_build:build_network"
        run_in_child(doing, builder, recipe.obtain_graph(home), folder, precision)

    entry = obtain_engine(entry_for(home, f"tensorrt-{precision}", describe()), build)
    return load(entry), entry
