"""A further network on torch, which needs no export."""

from collections import defaultdict
from functools import partial
from pathlib import Path

from torch import Tensor, nn

from ovmono3d_core.engines.gpu_cache import REHEARSALS, entry_for
from ovmono3d_core.engines.network import Engine, Examples, NetworkSpec
from ovmono3d_core.engines.refusal import obtain_engine, refuse
from ovmono3d_core.engines.torch_export import examples_of, make, outputs_of
from ovmono3d_core.engines.torch_replay import DEVICE, Replay, autocast, describe, ready_for
from ovmono3d_core.settings import DetectorSettings

PRECISIONS = ("fp16", "fp32") if DEVICE == "cuda" else ("fp32",)


def engine_of(module: nn.Module, examples: Examples, precision: str) -> Engine:
    ready_for(precision, module)

    def forward(*inputs: Tensor) -> list[Tensor]:
        with autocast(precision):
            return [output.float() for output in outputs_of(module, *inputs)]

    replays: dict[int, Replay] = defaultdict(lambda: Replay(forward))
    return partial(examples.in_batches, lambda inputs: replays[len(inputs[-1])](*inputs), DEVICE == "cuda")


def open_engine(recipe: NetworkSpec, home: Path, precision: str, _: DetectorSettings) -> tuple[Engine, Path]:
    module, inputs = make(recipe.maker, recipe.arguments)

    def check(folder: Path) -> None:
        examples = examples_of(module, inputs, recipe.shared)
        examples.write(folder)
        rehearsals = REHEARSALS if DEVICE == "cuda" else 0
        refuse(folder, examples.disagreement(engine_of(module, examples, precision), rehearsals))

    entry = obtain_engine(entry_for(home, f"torch-{precision}", describe()), check)
    return engine_of(module, Examples.read(entry), precision), entry
