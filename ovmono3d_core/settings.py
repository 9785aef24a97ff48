"""The one source of the keyword arguments, ROS parameters, command-line options and YAML keys."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    model_validator,
)

from ovmono3d_core.errors import InputError
from ovmono3d_core.limits import MAX_DETECTIONS, MAX_PROMPT_LENGTH, MAX_PROMPTS, MAX_REGION_CORNERS
from ovmono3d_core.prompts import singular_key

SettingsT = TypeVar("SettingsT", bound="Settings")
_PICTURE_NAME = re.compile(r"\.(png|jpe?g|bmp|tiff?|webp|gif|p[pgn]m|heic|avif)\s*$", re.IGNORECASE)
_FARTHEST = 10_000.0
_PRESETS = {
    "accurate": {"detector": "google/owlv2-base-patch16-ensemble", "weights": "large"},
    "paper": {"detector": "IDEA-Research/grounding-dino-base", "weights": "uva-cv-lab/ovmono3d_lift"},
}
# For detectors whose scores are their own: what the `transformers` manual and the paper's demo use.
_USUAL_THRESHOLDS = {"owlv2": 0.1, "owlvit-base-patch16": 0.1, "owlvit-large": 0.1, "grounding-dino": 0.25}


def _usual_threshold(detector: str) -> dict[str, float]:
    """The `score_threshold` for a hub name or a model's folder, unless that is the default."""
    kind = detector.lower()
    with suppress(OSError, ValueError, RuntimeError):  # a faulty folder is reported when it is opened
        config = json.loads((Path(detector).expanduser() / "config.json").read_bytes())
        patch = config.get("vision_config", {}).get("patch_size", 32)
        kind = f"{config.get('model_type')}-{'large' if patch == 14 else 'base'}-patch{patch}"
    return next(({"score_threshold": score} for name, score in _USUAL_THRESHOLDS.items() if name in kind), {})


def _split_at_commas(prompts: Any) -> Any:
    if isinstance(prompts, os.PathLike):
        return [prompts]
    return [part for part in prompts.split(",") if part.strip()] if isinstance(prompts, str) else prompts


def _refuse_pictures(prompt: Any) -> Any:
    if isinstance(prompt, str):
        is_folder = "/" in prompt and os.path.isdir(os.path.expanduser(prompt.strip()))  # noqa: PTH111, PTH112
        is_picture = is_folder or bool(_PICTURE_NAME.search(prompt))
    else:
        is_picture = isinstance(prompt, os.PathLike) or hasattr(prompt, "__array_interface__")
    if is_picture:
        raise ValueError(
            "a prompt is a name, not a picture or a path; give pictures to `examples`, under a name"
        )
    return prompt


def _as_text(path: Any) -> Any:
    return os.fspath(path) if isinstance(path, os.PathLike) else path


def _whole_corners(numbers: tuple[float, ...]) -> tuple[float, ...]:
    if numbers and (len(numbers) % 2 or len(numbers) < 6):
        raise ValueError("a polygon is three or more corners, each an x and a y")
    return numbers


Prompt = Annotated[str, StringConstraints(min_length=1, max_length=MAX_PROMPT_LENGTH, strip_whitespace=True)]
Prompts = Annotated[
    tuple[Annotated[Prompt, BeforeValidator(_refuse_pictures)], ...],
    Field(max_length=MAX_PROMPTS),
    BeforeValidator(_split_at_commas),
    AfterValidator(lambda prompts: tuple(dict.fromkeys(prompts))),
]
Polygon = Annotated[
    tuple[float, ...],
    Field(max_length=2 * MAX_REGION_CORNERS),
    BeforeValidator(_split_at_commas),
    AfterValidator(_whole_corners),
]
Score = Annotated[float, Field(ge=0, le=1)]
Metres = Annotated[float, Field(ge=0.001, le=1000)]


class Settings(BaseModel):
    """Immutable and checked: an unknown name or a bad value is an `InputError` that names it."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise InputError("; ".join(_explain(problem) for problem in error.errors()[:3])) from None

    def replace(self: SettingsT, **changes: Any) -> SettingsT:
        """A checked copy with these values changed."""
        return type(self)(**{name: getattr(self, name) for name in self.model_fields_set} | changes)


def _explain(problem: Any) -> str:
    name = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "extra_forbidden":
        return f"{name}: no such setting"
    reason = problem["msg"].removeprefix("Value error, ")
    return f"{name}: {reason} (got {problem['input']!r:.60})" if name else reason


class DetectorSettings(Settings):
    """What to find and what to find it with. Fields marked frozen are fixed once a `Detector` is made."""

    prompts: Prompts = Field((), description="Names of the things to find.")
    negative_prompts: Prompts = Field(
        (), description="Look-alikes to leave out: a box that fits one of these best is dropped."
    )
    examples: dict[Prompt, Annotated[str, Field(min_length=1), BeforeValidator(_as_text)]] = Field(
        {},
        description="For a prompt, a folder of example pictures. Look-alikes go in its subfolder `not`.",
    )
    taught_file: Annotated[str, BeforeValidator(_as_text)] = Field(
        "", description="Examples that `ovmono3d teach` or ~/teach saved."
    )
    score_threshold: Score = Field(
        0.3,
        description="Lowest score kept: the probability that the box is right. With another detector the "
        "default is 0.1 (OWL) or 0.25 (Grounding DINO).",
    )
    prompt_thresholds: dict[Prompt, Score] = Field(
        {}, description="Thresholds for single prompts, in place of score_threshold."
    )
    max_detections: int = Field(
        100, ge=1, le=MAX_DETECTIONS, description="Most boxes returned for one frame."
    )
    min_range: float = Field(0.0, ge=0, le=_FARTHEST, description="Nearer boxes are dropped (metres).")
    max_range: float = Field(_FARTHEST, gt=0, le=_FARTHEST, description="Farther boxes are dropped (metres).")
    sizes: dict[Prompt, tuple[Metres, Metres, Metres]] = Field(
        {}, description="A prompt's known length, width and height (metres)."
    )
    max_tiles: int = Field(
        5,
        ge=1,
        le=64,
        description="Most views of a large frame. More find smaller objects, at one pass of the 2D detector "
        "each. Roadside mode uses smaller tiles in the same time.",
    )
    mode: Literal["general", "roadside"] = Field(
        "general",
        description="roadside is for a fixed camera on a pole, and needs its pitch.",
    )
    region: Polygon = Field(
        (),
        description="Keep only what stands in this polygon: x1, y1, x2, y2, ... in pixels. Empty keeps all.",
    )
    preset: Literal["fast", "accurate", "paper"] = Field(
        "fast",
        frozen=True,
        description="A choice of detector and weights, for those that are not given.",
    )
    detector: str = Field(
        "google/owlvit-base-patch32",
        frozen=True,
        min_length=1,
        description="The 2D detector: a Hugging Face name or a local folder.",
    )
    lifter: Literal["lift", "prior", "geo"] = Field(
        "lift",
        frozen=True,
        description="How 2D boxes become cuboids: by a network (lift), from the usual size (prior), or from "
        "a mask and depth (geo).",
    )
    weights: str = Field(
        "open",
        frozen=True,
        min_length=1,
        description="For lift: open (Apache-2.0), full or large (non-commercial), a file from `ovmono3d "
        "train`, or the paper's checkpoint.",
    )
    scene_weights: str = Field(
        "scene",
        frozen=True,
        description="The model that judges range from the whole picture: scene, or a file from "
        "`ovmono3d train`. Empty turns it off.",
    )
    segmenter: str = Field(
        "facebook/sam-vit-base",
        frozen=True,
        min_length=1,
        description="The SAM model that gives geo its masks.",
    )
    depth_model: str = Field(
        "Intel/zoedepth-nyu-kitti",
        frozen=True,
        min_length=1,
        description="The model that gives geo depth where there is no depth image.",
    )
    backend: Literal["auto", "openvino", "tensorrt", "torch"] = Field(
        "auto",
        frozen=True,
        description="auto takes a GPU if one works, else OpenVINO. A named one never falls back.",
    )
    precision: Literal["auto", "int8", "fp16", "fp32"] = Field(
        "auto",
        frozen=True,
        description="auto takes the fastest that agrees with FP32. int8 is for OpenVINO and fp16 for a GPU. "
        "A named one never falls back.",
    )
    threads: int = Field(0, frozen=True, ge=0, le=256, description="CPU threads for inference. 0 uses all.")
    cache_dir: str = Field(
        "",
        frozen=True,
        description="For engines and compiled code. Empty: $OVMONO3D_CACHE, else ~/.cache/ovmono3d.",
    )

    @property
    def limits_range(self) -> bool:
        return self.min_range > 0 or self.max_range < _FARTHEST

    def thresholds(self, labels: Iterable[str]) -> list[float]:
        """The lowest score kept for each label."""
        own = {singular_key(prompt): score for prompt, score in self.prompt_thresholds.items()}
        return [own.get(singular_key(label), self.score_threshold) for label in labels]

    def unmatched_keys(self) -> list[tuple[str, str]]:
        """Each table and key of it that names none of the prompts, if there are any."""
        prompts = set(map(singular_key, self.prompts))
        keys = [
            (name, key) for name in ("examples", "sizes", "prompt_thresholds") for key in getattr(self, name)
        ]
        return [(name, key) for name, key in keys if prompts and singular_key(key) not in prompts]

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, values: dict[str, Any]) -> dict[str, Any]:
        values = _PRESETS.get(str(values.get("preset")), {}) | values
        return _usual_threshold(str(values.get("detector", ""))) | values

    @model_validator(mode="after")
    def _check_together(self) -> "DetectorSettings":
        if self.min_range >= self.max_range:
            raise ValueError(f"min_range ({self.min_range}) must be under max_range ({self.max_range})")
        negatives = {singular_key(prompt) for prompt in self.negative_prompts}
        for prompt in self.prompts:
            if singular_key(prompt) in negatives:
                raise ValueError(f"{prompt!r} is in both prompts and negative_prompts")
        return self


class CameraSettings(Settings):
    """What the user knows of the camera that the image does not say."""

    calibration_file: str = Field(
        "",
        description="A calibration, in place of CameraInfo.",
    )
    bit_depth: int | None = Field(
        None,
        ge=8,
        le=16,
        description="Bits in use in a 16-bit image. Unset: the fewest of 8, 10, 12, 14 and 16 that hold "
        "each frame.",
    )
    depth_unit: float | None = Field(
        None,
        gt=0,
        le=1000,
        description="Metres for each unit of a depth image. Unset: 0.001 for integers, 1 for floats.",
    )
    rectified: bool | None = Field(
        None,
        description="Whether the image is already undistorted. Unset: yes if its topic name has 'rect'.",
    )
    cropped: bool = Field(
        False, description="The image is cut from a larger one, so its principal point may be anywhere."
    )
    camera_height: float | None = Field(None, gt=0, le=1000, description="Height above the ground (metres).")
    camera_pitch_deg: float | None = Field(None, ge=-90, le=90, description="Positive looking down.")
    camera_roll_deg: float | None = Field(
        None, ge=-180, le=180, description="Positive with the right side down."
    )
