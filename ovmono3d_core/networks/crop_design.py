"""The shape of a crop lifter, as its weights file states it, and what it gives. Needs no torch."""

import json
from pathlib import Path
from typing import Generic, Literal, TypeVar

from pydantic import Field
from safetensors import SafetensorError, safe_open
from typing_extensions import NamedTuple

from ovmono3d_core.errors import InputError
from ovmono3d_core.settings import Settings

ArrayT = TypeVar("ArrayT")
FORMAT, MODEL, SCENE_MODEL = "1", "crop", "scene"
PATCH = 14
THINNEST = 0.04  # of its longest side: the network is taught no thinner cuboid
_FOLDER, _SHIPPED = Path(__file__).with_name("weights"), ("full", "large", "open", "scene")


class Design(Settings):
    backbone: str = "facebook/dinov2-small"
    layers: int = Field(5, ge=1, description="How many of the backbone's layers are kept.")
    cells: int = Field(6, ge=2, le=37, description="Patches along a side of the crop.")
    rank: int = Field(48, ge=1, description="Of the change that training makes to each frozen layer.")
    depth_encoding: Literal["plain", "virtual", "normalized"] = "normalized"
    terms: str = Field("", description="What the training data allows. It is logged at start-up.")

    @property
    def side(self) -> int:
        return PATCH * self.cells


class Estimates(NamedTuple, Generic[ArrayT]):
    """For N windows, K guesses each, in the window's frame. All but the last guess stand along gravity."""

    logits: ArrayT  # NxK
    states: ArrayT  # NxKx6, as the solver's
    whitenings: ArrayT  # NxKx6x6: errors to standard deviations. Only the distance's row involves it
    rotations: ArrayT  # NxKx3x3
    log_stds: ArrayT  # NxKx2: of the rotation, and of the corners over the cuboid's diagonal
    framing: ArrayT  # N: the logit of the box being one whole object
    cube_depths: ArrayT  # Nx2: the log distance that the cells vote for, and its log standard deviation
    fronts: ArrayT  # Nx2: towards the front, as level forward and left. Its length says how surely


class SceneEstimates(NamedTuple, Generic[ArrayT]):
    """For B pictures of N boxes each."""

    log_ranges: ArrayT  # BxN: of each object's centre, in metres
    stds: ArrayT  # BxN: of those, apart from the error that all share
    scales: ArrayT  # Bx2: the scene's typical log range, and the standard deviation of the shared error


def stored_model(path: Path) -> dict[str, str]:
    """The metadata of one of our weights files, whose `model` names the task that wrote it."""
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path} is not a weights file: {error}") from None
    if metadata.get("format") != FORMAT:
        raise InputError(f"{path} is not a weights file of format {FORMAT} from `ovmono3d train`")
    return metadata


def stored_kind(weights: str) -> str | None:
    """Which task wrote the file that the `weights` setting names. None for any other kind of file."""
    path = weights_path(weights)
    return stored_model(path).get("model") if path.suffix == ".safetensors" else None


def read_design(path: Path, model: str = MODEL) -> Design:
    metadata = stored_model(path)
    if metadata.get("model") != model:
        raise InputError(f"{path} holds a {metadata.get('model')!r} model, not a {model!r} one")
    return Design(**json.loads(metadata["design"]))


def weights_path(weights: str) -> Path:
    """The file that a shipped set's name stands for, or else the path given."""
    return _FOLDER / f"{weights}.safetensors" if weights in _SHIPPED else Path(weights).expanduser()
