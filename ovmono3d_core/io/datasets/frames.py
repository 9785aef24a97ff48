"""What every reader gives: labelled frames in this project's conventions, whatever the files use."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields
from typing import Any
from urllib.parse import quote

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.cuboid import outlines


@dataclass(frozen=True, eq=False)
class Truths:
    """A frame's labels in its optical frame. A size of zero marks an object labelled in 2D only."""

    boxes: Detections  # `boxes2d` are the cuboids' clipped outlines, as in Omni3D
    truncation: np.ndarray  # share of the outline outside the image
    ignored: np.ndarray  # for a reason that only the labels know: mostly hidden, or badly measured

    @classmethod
    def seen_by(cls, camera: Camera, boxes: Detections, ignored: Any = False) -> "Truths":
        """Truths whose outlines and truncation are worked out from the cuboids.

        The cuboids, their labels and `ignored` are thus all that a conversion has to keep.
        """
        boxes2d, truncation = outlines(camera, boxes.corners)
        boxes2d = np.where(boxes.sizes.any(axis=1, keepdims=True), boxes2d, boxes.boxes2d)
        seen = Detections.without_covariance(
            boxes.labels, np.ones(len(boxes)), boxes2d, boxes.centers, boxes.sizes, boxes.rotations
        )
        return cls(seen, truncation, np.broadcast_to(np.asarray(ignored, dtype=bool), len(boxes)))

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, selection: Any) -> "Truths":
        return Truths(*(getattr(self, part.name)[selection] for part in fields(self)))


@dataclass(frozen=True, eq=False)
class KittiLabels:
    """A KITTI-style label file as written, for the metrics that are defined on it and for writing more."""

    names: list[str]  # as `prompt_key` spells them
    rows: np.ndarray  # truncation, occlusion, alpha, x1 y1 x2 y2, h w l, x y z, ry
    offset: np.ndarray  # takes the file's positions to the image's optical frame
    up: np.ndarray  # what the boxes stand along: a roadside camera is pitched


@dataclass(frozen=True, eq=False)
class Frame:
    id: int | str  # the `image_id` of predictions
    camera: Camera
    load_rgb: Callable[[], np.ndarray]
    truths: Truths | None = None  # None: nobody labelled this frame
    stamp: int | None = None  # nanoseconds, where the source has a clock
    load_depth: Callable[[], np.ndarray] | None = None  # metres
    recorded: Detections | None = None  # predictions stored with the frame, in its optical frame
    kitti: KittiLabels | None = None
    proximity: bool = False  # Omni3D's rule for sources that leave some instances unlabelled
    name: str = ""  # the image's file name without its suffix
    world_from_camera: np.ndarray | None = None  # 4x4, where the source has poses; the world's z is up

    @property
    def stem(self) -> str:
        """What the files written for this frame are called."""
        return quote(self.name or str(self.id), safe=" ")


@dataclass(frozen=True, eq=False)
class Mapped:
    """Frames made one at a time, afresh on each pass."""

    make: Callable[[Any], Frame]
    items: Iterable[Any]

    def __iter__(self) -> Iterator[Frame]:
        return map(self.make, self.items)


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    format: str
    categories: tuple[str, ...]  # every label that a truth may have
    frames: Iterable[Frame]  # may be streamed, and can be gone through more than once
    length: int
    category_ids: dict[str, int] = field(default_factory=dict)  # where the files number their categories
    notes: tuple[str, ...] = ()  # what the reader had to assume, for the report
