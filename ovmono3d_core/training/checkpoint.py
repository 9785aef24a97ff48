"""A run's state on disk: whole or absent, whenever the run is killed."""

import pickle
from pathlib import Path

import torch

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.outputs import atomic_output
from ovmono3d_core.training.fine_tuning import Best
from ovmono3d_core.training.recipe import TrainingRecipe

FORMAT = 1


def save_checkpoint(
    path: Path,
    recipe: TrainingRecipe,
    step: int,
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    best: Best | None,
) -> None:
    frozen = {name for name, value in model.named_parameters() if not value.requires_grad}
    state = {
        "format": FORMAT,
        "recipe": recipe.essence(),
        "step": step,
        "model": {name: value for name, value in model.state_dict().items() if name not in frozen},
        "optimizer": optimizer.state_dict(),
        "best": best and best._asdict(),
    }
    with atomic_output(path, (RuntimeError,)) as partial:
        torch.save(state, partial)


def read_checkpoint(path: Path, recipe: TrainingRecipe) -> dict | None:
    """None if there is none yet. One that another recipe made is refused."""
    if not path.exists():
        return None
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, OSError, pickle.UnpicklingError):
        state = None
    if not isinstance(state, dict) or state.get("format") != FORMAT:
        raise InputError(f"{path} is damaged, or is not a checkpoint of format {FORMAT}")
    now = recipe.essence()
    if changed := [name for name, value in state["recipe"].items() if now.get(name) != value]:
        raise InputError(
            f"{path} is of a run with another {', '.join(changed)}; choose another --output, "
            "or pass --overwrite to start again"
        )
    return state
