"""What is kept of a prompt's examples, and the file that holds it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.outputs import write_file
from ovmono3d_core.teaching.colours import COLOURS
from ovmono3d_core.teaching.regions import FEATURES

MODEL = "google/owlvit-base-patch32"
MAX_EXAMPLES = 200  # of one prompt, outside `ovmono3d teach`
_KIND, _VERSION = "ovmono3d taught prompts", "1"
_NONE = np.empty((0, FEATURES + COLOURS), np.float16)


class Examples(NamedTuple):
    """One prompt's examples, as descriptors from `regions.describe` in float16.

    Attributes:
        positives: (N, D) of the thing.
        sources: (N,) the picture that each of those came from, counted from 0.
        named: (N,) how well the prompt's text fits each, from 0 to 1.
        look_alikes: (M, D) of what must be left out.
        background: (K, D) of other things in the examples' pictures.
        calibration: (2,) a slope and an offset for the logit of a score, from pictures that were held out.
    """

    positives: np.ndarray = _NONE
    sources: np.ndarray = np.empty(0, np.int32)
    named: np.ndarray = np.empty(0, np.float32)
    look_alikes: np.ndarray = _NONE
    background: np.ndarray = _NONE
    calibration: np.ndarray = np.array([1, 0], np.float32)

    @property
    def picture_count(self) -> int:
        """How many pictures show the thing."""
        return len(np.unique(self.sources))

    def joined(self, other: "Examples") -> "Examples":
        """Both, without repeats: a file may hold what a folder does."""
        positives, sources, named, look_alikes, background, _ = other
        new = _are_new(positives, self.positives)
        added = (
            positives[new],
            sources[new] + self.sources.max(initial=-1) + 1,
            named[new],
            look_alikes[_are_new(look_alikes, self.look_alikes)],
            background[_are_new(background, self.background)],
        )
        pairs = zip(self[:-1], added, strict=True)
        return Examples._make(
            [*(np.concatenate(pair, dtype=pair[0].dtype) for pair in pairs), self.calibration]
        )


def _are_new(rows: np.ndarray, old: np.ndarray) -> np.ndarray:
    known = {row.tobytes() for row in old}
    return np.array([row.tobytes() not in known for row in rows], bool)


def write_taught(path: Path, taught: Mapping[str, Examples]) -> None:
    """Writes each prompt's examples as one safetensors file."""
    arrays = {
        f"{row}.{name}": np.ascontiguousarray(array)
        for row, examples in enumerate(taught.values())
        for name, array in examples._asdict().items()
    }
    metadata = {"kind": _KIND, "version": _VERSION, "model": MODEL, "prompts": json.dumps(list(taught))}
    write_file(path, save(arrays, metadata))


def check_replaceable(path: Path) -> None:
    """Only a file of taught prompts may be saved over."""
    try:
        if path.exists() and not (path.is_file() and not path.stat().st_size):
            read_taught(path)
    except InputError:
        raise InputError(f"{path} exists and holds no taught prompts, so it is not replaced") from None


def read_taught(path: Path) -> dict[str, Examples]:
    """What `write_taught` wrote. Anything else is an `InputError`."""
    if not path.is_file():
        raise InputError(f"cannot read {path}: no such file")
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("kind") != _KIND:
                raise ValueError("it holds something else")
            if metadata["version"] != _VERSION:
                raise ValueError(f"it is of version {metadata['version']}, and this release reads {_VERSION}")
            if metadata["model"] != MODEL:
                raise ValueError(f"it is for the detector {metadata['model']}, not {MODEL}")
            return {
                str(prompt): _checked(Examples(*(file.get_tensor(f"{row}.{n}") for n in Examples._fields)))
                for row, prompt in enumerate(json.loads(metadata["prompts"]))
            }
    except (SafetensorError, KeyError, TypeError):
        reason = "it is damaged, or of another kind"
    except (ValueError, OSError) as error:
        reason = str(error)
    raise InputError(f"cannot read {path} as taught prompts: {reason}")


def _checked(examples: Examples) -> Examples:
    shapes = [(len(array), *usual.shape[1:]) for array, usual in zip(examples, Examples(), strict=True)]
    shapes[1:3], shapes[-1] = [shapes[0][:1]] * 2, (2,)
    sound = all(a.shape == shape and np.isfinite(a).all() for a, shape in zip(examples, shapes, strict=True))
    if not (sound and examples.picture_count):
        raise ValueError("it is damaged")
    return examples
