"""What the trainer needs of a model, and the table of those that it can train."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.datasets import Dataset, Frame
from ovmono3d_core.training.recipe import TrainingRecipe

if TYPE_CHECKING:
    import torch

TASKS = {
    "crop": "ovmono3d_core.training.crop_task:CropTask",
    "paper": "ovmono3d_core.training.paper_task:PaperTask",
    "gdino3d": "ovmono3d_core.training.gdino_task:GroundingDinoTask",
    "scene": "ovmono3d_core.training.scene_task:SceneTask",
}


class Task(Protocol):
    # Its `forward(batch)` gives named scalar losses, each a mean over the rows of the batch's first array.
    # The trainer sums them, and trains and checkpoints the parameters that require gradients.
    model: "torch.nn.Module"

    def __init__(
        self, recipe: TrainingRecipe, frames: list[list[Frame]], cache: Path, device: "torch.device"
    ) -> None:
        """`frames` has a list for each source. The task checks `recipe.options` and loads `recipe.init`."""

    def example(self, source: int, index: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Made in a forked worker. A batch is its examples' arrays, concatenated along the first axis."""

    def save(self, path: Path) -> None:
        """Writes the weights that the `weights` setting loads."""

    def evaluate(self, dataset: Dataset) -> dict[str, float]: ...


def task_class(name: str) -> type[Task]:
    if name not in TASKS:
        raise InputError(f"model: must be one of {', '.join(TASKS)} (got {name!r:.60})")
    module, _, kind = TASKS[name].partition(":")
    return getattr(import_module(module), kind)
