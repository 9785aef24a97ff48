"""A recipe: which model to train, on what, and how."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import Field, field_validator

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.label_files import explained
from ovmono3d_core.settings import Prompts, Settings


class Data(Settings):
    path: str = Field(min_length=1, description="A dataset or a labelled bag.")
    bag: dict[str, Any] = Field({}, description="For a bag: truth_topic and the other bag settings of eval.")


class Source(Data):
    weight: float | None = Field(
        None, gt=0, description="Its share of each batch. If no source has one, all frames count alike."
    )
    fraction: float = Field(1.0, gt=0, le=1, description="The share of its frames that is used.")


class Evaluation(Settings):
    data: tuple[Data, ...] = Field((), description="Scored while training, and at the end.")
    every: int = Field(0, ge=0, description="Steps between evaluations. 0 evaluates only at the end.")
    limit: int | None = Field(None, ge=1, description="Only this many frames of each dataset.")


class TrainingRecipe(Settings):
    version: Literal[1] = Field(1, description="Of this format.")
    model: str = Field(description="A key of `task.TASKS`.")
    options: dict[str, Any] = Field({}, description="The model's own settings.")
    data: tuple[Source, ...] = Field(description="What to train on.")
    fraction: float = Field(1.0, gt=0, le=1, description="Multiplies the fraction of every source.")
    only: Prompts = Field((), description="The categories to train on; base is the paper's 50. Empty: all.")
    without: Prompts = Field((), description="Categories whose labels are left out of training.")
    init: str = Field("", description="Weights to fine-tune from.")
    hold_out: float = Field(
        0.25,
        ge=0,
        le=0.5,
        description="With init, the share of frames that judge the checkpoints. 0 keeps the last one.",
    )
    steps: int = Field(ge=1, le=10**8)
    batch: int = Field(16, ge=1, le=65536, description="Frames in a step, over all processes.")
    optimizer: Literal["sgd", "adamw"] = "adamw"
    learning_rate: float = Field(1e-3, gt=0)
    warmup: int = Field(0, ge=0, description="Steps over which the learning rate rises.")
    schedule: Literal["cosine", "drops"] = "cosine"
    drops: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = Field(
        (0.6, 0.8), description="Shares of the run after which the rate falls to a tenth."
    )
    weight_decay: float = Field(1e-4, ge=0, description="Not applied to biases and norms.")
    clip: float = Field(0.0, ge=0, description="Largest norm of the gradient. 0 does not clip.")
    repeat_threshold: float = Field(
        0.0, ge=0, le=1, description="Draw frames more often if they have a category in less than this share."
    )
    mixed_precision: bool = Field(True, description="BF16 on a GPU that has it.")
    workers: int = Field(2, ge=0, le=256, description="Processes that make examples, for each trainer.")
    compile: bool = Field(False, description="Use torch.compile.")
    seed: int = Field(0, ge=0, lt=2**32)
    log_every: int = Field(50, ge=1)
    checkpoint_every: int = Field(1000, ge=1)
    evaluate: Evaluation = Evaluation()

    @field_validator("data")
    @classmethod
    def _has_some(cls, data: tuple[Source, ...]) -> tuple[Source, ...]:
        if not data:
            raise ValueError("needs at least one source")
        return data

    def rate_at(self, step: int) -> float:
        """The learning rate, for steps counted from 0."""
        rate, done = self.learning_rate * min(1, (step + 1) / (self.warmup + 1)), step / self.steps
        if self.schedule == "drops":
            return rate * 0.1 ** sum(done >= drop for drop in self.drops)
        return rate * (1 + math.cos(math.pi * done)) / 2

    def essence(self) -> dict[str, Any]:
        """The settings that decide the weights. A run is resumed only if they have not changed."""
        return self.model_dump(
            mode="json", exclude={"workers", "compile", "log_every", "checkpoint_every", "evaluate"}
        )


def read_recipe(path: Path, overrides: Sequence[str] = ()) -> TrainingRecipe:
    """An override is KEY=VALUE, with YAML for the value and dots in the key: data.0.fraction=0.1."""
    values = _read(path, ())
    for override in overrides:
        with explained(f"--set {override}"):
            _override(values, override)
    with explained(str(path)):
        return TrainingRecipe(**values)


def _read(path: Path, extending: tuple[Path, ...]) -> dict[str, Any]:
    """`extends` names a recipe, relative to this one, whose keys and options this one changes."""
    with explained(str(path)):
        if path.resolve() in extending:
            raise ValueError("it extends itself")
        values = _parse(path.read_bytes())
        if not isinstance(values, dict):
            raise ValueError("a recipe is a YAML mapping, with at least model, data and steps")
        if "extends" not in values:
            return values
        base = _read(path.parent / str(values.pop("extends")), (*extending, path.resolve()))
        return base | values | {"options": (base.get("options") or {}) | (values.get("options") or {})}


def _parse(text: str | bytes) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise InputError(f"not YAML: {' '.join(str(error).split())}") from None


def _override(values: Any, override: str) -> None:
    key, separator, text = override.partition("=")
    if not separator:
        raise ValueError("expected KEY=VALUE")
    *parents, last = key.split(".")
    for name in parents:
        values = values[int(name)] if isinstance(values, list) else values.setdefault(name, {})
    values[int(last) if isinstance(values, list) else last] = _parse(text)
