"""The result type: parallel arrays with one row per object."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.cuboid import corners

_ROW_SHAPES = {
    "scores": (),
    "boxes2d": (4,),
    "centers": (3,),
    "sizes": (3,),
    "rotations": (3, 3),
    "covariances": (3, 3),
    "rotation_covariances": (3, 3),
    "tight_boxes2d": (4,),
}
_SAME_BOXES = np.empty(0)  # stands for boxes2d
UNKNOWN_POSITION_VARIANCE = 1e6
UNKNOWN_ANGLE_VARIANCE = np.pi**2 / 3  # uniform over a full turn


@dataclass(frozen=True, eq=False)
class Detections2D:
    """N objects in an image, best first.

    Attributes:
        labels: N prompts, spelled as they were given.
        scores: (N,) from 0 to 1.
        boxes2d: (N, 4) x1 y1 x2 y2 in source pixels, around what is visible.
    """

    labels: list[str]
    scores: np.ndarray
    boxes2d: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True, eq=False)
class Detections:
    """N objects, in metres and radians in the camera's optical frame unless `transformed`.

    Index it like an array to pick rows: `found[found.scores > 0.5]`.

    Attributes:
        labels: N prompts, spelled as they were given.
        scores: (N,) from 0 to 1.
        boxes2d: (N, 4) x1 y1 x2 y2 in source pixels. From the default lifter, the cuboid's outline.
        centers: (N, 3).
        sizes: (N, 3) length, width and height.
        rotations: (N, 3, 3). The columns are the box's x (length), y (width) and z (up).
        covariances: (N, 3, 3) of the centre.
        rotation_covariances: (N, 3, 3) of small turns about the frame's fixed axes.
        tight_boxes2d: (N, 4) around what is visible. Left out, the same as `boxes2d`.
    """

    labels: list[str]
    scores: np.ndarray
    boxes2d: np.ndarray
    centers: np.ndarray
    sizes: np.ndarray
    rotations: np.ndarray
    covariances: np.ndarray
    rotation_covariances: np.ndarray
    tight_boxes2d: np.ndarray = field(default_factory=lambda: _SAME_BOXES)

    def __post_init__(self) -> None:
        object.__setattr__(self, "labels", list(self.labels))
        if self.tight_boxes2d is _SAME_BOXES:
            object.__setattr__(self, "tight_boxes2d", self.boxes2d)
        count = len(self)
        for name, row_shape in _ROW_SHAPES.items():
            array, shape = np.asarray(getattr(self, name), dtype=float), (count, *row_shape)
            if array.shape != shape and (array.size or count):
                raise InputError(f"{name} has shape {array.shape}; {count} labels need {shape}")
            vars(self)[name] = array.reshape(shape)
        if not np.isfinite(np.concatenate([getattr(self, name) for name in _ROW_SHAPES], axis=None)).all():
            name = next(name for name in _ROW_SHAPES if not np.isfinite(getattr(self, name)).all())
            raise InputError(f"{name} is not finite")

    @classmethod
    def without_covariance(
        cls, labels: Sequence[str], scores: Any, boxes2d: Any, centers: Any, sizes: Any, rotations: Any
    ) -> "Detections":
        """Boxes from a source that states no uncertainty, such as a label file."""
        identity = np.tile(np.eye(3), (len(labels), 1, 1))
        unknown = identity * UNKNOWN_POSITION_VARIANCE, identity * UNKNOWN_ANGLE_VARIANCE
        return cls(list(labels), scores, boxes2d, centers, sizes, rotations, *unknown)

    @classmethod
    def unchecked(cls, **columns: Any) -> "Detections":
        """From every column by name, each known to be of finite floats in the right shape."""
        found = object.__new__(cls)
        vars(found).update(columns)
        return found

    @classmethod
    def empty(cls) -> "Detections":
        return cls.without_covariance([], [], [], [], [], [])

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, selection: Any) -> "Detections":
        """Rows picked by an index, a slice, a mask or a list of indices."""
        rows = np.arange(len(self))[selection].reshape(-1)
        arrays = {name: getattr(self, name).take(rows, axis=0) for name in _ROW_SHAPES}
        return self._with(labels=[self.labels[row] for row in rows.tolist()], **arrays)

    @property
    def corners(self) -> np.ndarray:
        """(N, 8, 3), in the order of `geometry.cuboid.CORNER_SIGNS`."""
        return corners(self.centers, self.sizes, self.rotations)

    def transformed(self, target_from_source: np.ndarray) -> "Detections":
        """The same boxes in another frame, given a rigid 4x4 transform. Sizes never change."""
        turn, shift = target_from_source[:3, :3], target_from_source[:3, 3]
        if not np.isfinite(target_from_source).all():
            raise InputError(f"the transform is not finite: {target_from_source.tolist()}")
        return self._with(
            labels=list(self.labels),
            centers=self.centers @ turn.T + shift,
            rotations=turn @ self.rotations,
            covariances=turn @ self.covariances @ turn.T,
            rotation_covariances=turn @ self.rotation_covariances @ turn.T,
        )

    def _with(self, **columns: Any) -> "Detections":
        """As `dataclasses.replace`, for columns that need no check."""
        return self.unchecked(**vars(self) | columns)
