"""How a network is described. To add one, write a function that returns a `Model`, and a `NetworkSpec`."""

import json
import pkgutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ovmono3d_core import cache

Shape = Sequence[int]
Arrays = Mapping[str, np.ndarray]


class Stage(NamedTuple):
    """One torch module of a network. Tensors pass from stage to stage by name.

    Attributes:
        exact: It computes in FP32, whatever the engine's precision.
        gpu_only: It prepares inputs. On the CPU backend the caller supplies its outputs instead.
    """

    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    exact: bool = False
    gpu_only: bool = False


class Model(NamedTuple):
    """A network in torch. Its outputs are float32, with a row for each row of its inputs.

    Attributes:
        stages: Each stage and its module, in the order in which they run.
        examples: Real values of every input, with varied rows. Each engine is checked on them.
        shared: The inputs that serve all rows, and so have no axis of rows.
        shapes: The least, the usual and the greatest shape, without the rows, of each tensor that goes
            into a stage and whose shape may change. There may be several usual shapes.
        batches: The numbers of rows that a GPU runs. Others are padded, so that a few CUDA graphs serve.
        calibration: Inputs on which INT8 is calibrated, in place of the examples.
        compare: "module:function" that says how outputs depart from FP32's. See `check.relative_error`.
        files: Text files that every engine keeps a copy of, by name.
    """

    stages: Mapping[Stage, Any]
    examples: Mapping[str, Any]
    shared: Sequence[str] = ()
    shapes: Mapping[str, Sequence[Shape]] = {}
    batches: Sequence[int] = (16, 32, 64, 128)
    calibration: Mapping[str, Any] = {}
    compare: str = "ovmono3d_core.engines.check:relative_error"
    files: Mapping[str, str] = {}


class NetworkSpec(NamedTuple):
    """Names a network without importing torch.

    Attributes:
        maker: "module:function" that returns the `Model`, given `arguments`.
        identity: Anything whose repr changes whenever the modules or their weights do.
        int8: The CPU may use INT8: for the linear layers between a stage's first and last norms of
            tokens or, if every stage is exact, only to store large matrices.
    """

    name: str
    maker: str
    arguments: tuple[str, ...]
    identity: object
    int8: bool = False

    def make(self) -> Model:
        model = pkgutil.resolve_name(self.maker)(*self.arguments)
        for module in model.stages.values():
            module.eval().requires_grad_(False)
        return model

    def home(self, cache_dir: str) -> Path:
        """The folder of its graphs and of all its engines."""
        name = cache.entry_name(self.name, self.maker, self.identity)
        return cache.cache_root(cache_dir) / f"v{cache.FORMAT}" / name


class Signature(NamedTuple):
    """What is stored of a `Model`. `shapes` and `dtypes` cover every tensor."""

    stages: Sequence[Stage]
    shared: Sequence[str]
    shapes: Mapping[str, Sequence[Shape]]
    dtypes: Mapping[str, str]
    batches: Sequence[int]
    compare: str

    def stages_on(self, gpu: bool) -> list[Stage]:
        return [stage for stage in self.stages if gpu or not stage.gpu_only]

    def inputs(self, gpu: bool) -> list[str]:
        stages = self.stages_on(gpu)
        made = {name for stage in stages for name in stage.outputs}
        return list(dict.fromkeys(name for stage in stages for name in stage.inputs if name not in made))

    def with_rows(self, name: str, shape: Shape, rows: int) -> list[int]:
        return list(shape) if name in self.shared else [rows, *shape]

    def take(self, arrays: Arrays, rows: slice | np.ndarray) -> dict[str, np.ndarray]:
        return {name: values if name in self.shared else values[rows] for name, values in arrays.items()}

    def write(self, folder: Path) -> None:
        (folder / "signature.json").write_text(json.dumps(self._asdict()))

    @classmethod
    def read(cls, folder: Path) -> "Signature":
        stored = json.loads((folder / "signature.json").read_bytes())
        return cls(**stored | {"stages": [Stage(*stage) for stage in stored["stages"]]})
