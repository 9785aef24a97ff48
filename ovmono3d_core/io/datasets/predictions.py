"""Anyone's predictions: a file in Omni3D's results format, or a folder of KITTI result files."""

import codecs
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ovmono3d_core.detections import UNKNOWN_ANGLE_VARIANCE, UNKNOWN_POSITION_VARIANCE, Detections
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.cuboid import CORNER_SIGNS, corners
from ovmono3d_core.io.datasets import kitti_format
from ovmono3d_core.io.datasets.frames import Dataset, Frame
from ovmono3d_core.io.datasets.omni3d import from_omni3d, to_omni3d
from ovmono3d_core.io.label_files import collector_paused, explained
from ovmono3d_core.io.outputs import atomic_output
from ovmono3d_core.prompts import prompt_key

Writer = Callable[[Frame, Detections], None]
_Vector = tuple[float, float, float]
_Matrix = tuple[_Vector, _Vector, _Vector]

_OMNI3D_ORDER = [1, 5, 4, 0, 3, 7, 6, 2]  # Omni3D's corners, as indices into ours
_OMNI3D_SIGNS = CORNER_SIGNS[_OMNI3D_ORDER]
_UNKNOWN_COVARIANCE = (np.eye(3) * UNKNOWN_POSITION_VARIANCE).tolist()
_BATCH = 512  # results held as Python objects at a time


class _Result(msgspec.Struct, gc=False):
    image_id: int | str
    score: float
    bbox: tuple[float, float, float, float]  # x y width height
    category_name: str | None = None
    category_id: int | None = None
    bbox3D: tuple[_Vector, _Vector, _Vector, _Vector, _Vector, _Vector, _Vector, _Vector] | None = None
    covariance: _Matrix | None = None  # of the centre; not one of Omni3D's keys


class _Posed(msgspec.Struct):
    """A result's centre, dimensions and pose.

    They are read only if it has no corners, which Omni3D scores.
    """

    center_cam: _Vector
    dimensions: _Vector
    pose: _Matrix


class Predictions:
    """Stored boxes, handed out by frame. With `only_2d`, cuboids are neither needed nor read."""

    def __init__(self, path: Path, dataset: Dataset, only_2d: bool = False) -> None:
        self.path = path
        self.is_kitti = path.is_dir()
        self._rows: dict[str, list[int]] = defaultdict(list)
        if self.is_kitti:
            self.unclaimed = {file.stem for file in path.glob("[!.]*.txt")}
            if not self.unclaimed:
                raise InputError(f"{path} holds no KITTI result files (.txt)")
        else:
            images, self._labels, self._columns = _read_results(path, dataset, only_2d)
            for row, image in enumerate(images):
                self._rows[str(image)].append(row)
            self.unclaimed = set(self._rows)
        self.image_count = len(self.unclaimed)

    def __call__(self, frame: Frame) -> Detections:
        if not self.is_kitti:
            self.unclaimed.discard(str(frame.id))
            rows = np.array(self._rows.get(str(frame.id), []), dtype=int)
            arrays = [column[rows] for column in self._columns]
            arrays.append(np.tile(np.eye(3) * UNKNOWN_ANGLE_VARIANCE, (len(rows), 1, 1)))
            return Detections([self._labels[row] for row in rows.tolist()], *arrays)
        self.unclaimed.discard(frame.stem)
        file = self.path / f"{frame.stem}.txt"
        if not file.exists():
            return Detections.empty()
        boxes = kitti_format.boxes_from_rows(*kitti_format.read_rows(file), *kitti_format.label_frame(frame))
        return boxes[[kitti_format.is_category(label) for label in boxes.labels]]


@collector_paused()
def _read_results(path: Path, dataset: Dataset, only_2d: bool) -> tuple[list, list[str], list[np.ndarray]]:
    """Image ids, labels, and the arrays of `Detections` up to the centres' covariances."""
    with explained(f"cannot read {path} as a list of results"):
        texts = msgspec.json.decode(path.read_bytes().removeprefix(codecs.BOM_UTF8), type=list[msgspec.Raw])
    decode = msgspec.json.Decoder(_Result, strict=False).decode
    numbered = {number: name for name, number in dataset.category_ids.items()}
    spellings: dict[str, str] = {}  # one string object for all the results of a category
    images: list[int | str] = []
    labels: list[str] = []
    columns = [np.empty((len(texts), *shape)) for shape in ((), (4,), (3,), (3,), (3, 3), (3, 3))]
    for start in range(0, len(texts), _BATCH):
        results: list[_Result] = []
        try:
            for text in texts[start : start + _BATCH]:
                result = decode(text)
                name = result.category_name or numbered.get(result.category_id)  # type: ignore[arg-type]
                if not name:
                    raise ValueError("it has no category_name, and no category_id that the dataset knows")
                if result.bbox3D is None and not only_2d:
                    result.bbox3D = _corners_of(text)
                labels.append(spellings.setdefault(name, name))
                images.append(result.image_id)
                results.append(result)
        except ValueError as error:
            raise InputError(f"{path}, result number {start + len(results) + 1}: {error}") from None
        with explained(str(path)):
            for column, values in zip(columns, _columns(results, start, only_2d), strict=True):
                column[start : start + _BATCH] = values
    return images, labels, columns


def _stacked(matrices: list[Any], rows: int) -> np.ndarray:
    """Nested tuples as an array, several times faster than by `np.array`."""
    numbers = chain.from_iterable(chain.from_iterable(matrices))
    return np.fromiter(numbers, float, len(matrices) * rows * 3).reshape(-1, rows, 3)


def _columns(results: list[_Result], first: int, only_2d: bool) -> tuple[Any, ...]:
    def refuse(wrong: np.ndarray, cause: str) -> None:
        if wrong.any():
            raise ValueError(f"result number {first + wrong.argmax() + 1} {cause}")

    scores = np.array([result.score for result in results])
    boxes2d = np.array([result.bbox for result in results])
    boxes2d[:, 2:] += boxes2d[:, :2]
    points = np.zeros((len(results), 8, 3)) if only_2d else _stacked([result.bbox3D for result in results], 8)
    covariances = _stacked([result.covariance or _UNKNOWN_COVARIANCE for result in results], 3)
    totals = scores + boxes2d.sum(axis=1) + points.sum(axis=(1, 2)) + covariances.sum(axis=(1, 2))
    refuse(~np.isfinite(totals), "has a number that is not finite")
    centers, sizes, rotations, misfits = _cuboids(points)
    refuse(misfits > 0.01 + 0.02 * sizes.max(axis=1), "is not a cuboid in Omni3D's corner order")
    return scores, boxes2d, centers, sizes, rotations, covariances


def _corners_of(text: msgspec.Raw) -> Any:
    with explained("it has no bbox3D"):
        box = msgspec.json.decode(text, type=_Posed, strict=False)
    sizes, rotations = from_omni3d([box.dimensions], [box.pose])
    return corners(np.array(box.center_cam), sizes[0].clip(min=0), rotations[0])[_OMNI3D_ORDER].tolist()


def _cuboids(points: np.ndarray) -> tuple[np.ndarray, ...]:
    """Centres, sizes, rotations and the worst misfit, from corners. A flat box gets no size at all."""
    centers, edges = points.mean(axis=1), np.swapaxes(points, 1, 2) @ _OMNI3D_SIGNS / 4
    sizes = np.linalg.norm(edges, axis=1, keepdims=True)
    solid = (sizes > 1e-9).all(axis=2, keepdims=True)
    axes = np.where(solid, edges / np.maximum(sizes, 1e-9), np.eye(3))
    # One Newton step towards the nearest rotation removes what rounding the corners left.
    rotations = axes @ (1.5 * np.eye(3) - 0.5 * np.swapaxes(axes, 1, 2) @ axes)
    fitted = (
        centers[:, None] + _OMNI3D_SIGNS @ np.swapaxes(np.where(solid, rotations * sizes, edges), 1, 2) / 2
    )
    return centers, (sizes * solid)[:, 0], rotations, np.abs(fitted - points).max(axis=(1, 2))


@contextmanager
def omni3d_writer(path: Path, dataset: Dataset) -> Iterator[Writer]:
    """Writes as it goes, one result a line, and keeps those so far after Ctrl-C."""
    numbers = {name: number for number, name in enumerate(dataset.categories)} | dataset.category_ids
    interrupt = None
    with atomic_output(path) as partial, partial.open("wb") as file:
        file.write(b"[")
        separators = chain([b"\n"], repeat(b",\n"))

        def write(frame: Frame, found: Detections) -> None:
            if len(found):
                lines = map(msgspec.json.encode, _results(frame, found, numbers))
                file.write(next(separators) + b",\n".join(lines))

        try:
            yield write
        except KeyboardInterrupt as error:
            interrupt = error
        file.write(b"\n]\n")
    if interrupt:
        raise interrupt


def _results(frame: Frame, found: Detections, numbers: dict[str, int]) -> Iterator[dict]:
    dimensions, poses = to_omni3d(found)
    geometry = {
        "bbox": np.column_stack([found.boxes2d[:, :2], found.boxes2d[:, 2:] - found.boxes2d[:, :2]]),
        "depth": found.centers[:, 2],
        "bbox3D": found.corners[:, _OMNI3D_ORDER],
        "center_cam": found.centers,
        "dimensions": dimensions,
        "pose": poses,
    }
    columns = {
        "image_id": [frame.id] * len(found),
        "category_id": [numbers.get(prompt_key(label), -1) for label in found.labels],
        "category_name": found.labels,
        "score": found.scores.tolist(),
        **{key: values.round(6).tolist() for key, values in geometry.items()},
        "covariance": found.covariances.tolist(),
    }
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def kitti_writer(folder: Path) -> Writer:
    folder.mkdir(parents=True, exist_ok=True)

    def write(frame: Frame, found: Detections) -> None:
        rows = kitti_format.rows_from_boxes(found, *kitti_format.label_frame(frame))
        kitti_format.write_rows(folder / f"{frame.stem}.txt", found.labels, rows)

    return write
