"""Pictures with 2D boxes, from COCO and YOLO data sets."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np
import yaml

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.images import IMAGE_SUFFIXES, UNREAD_SUFFIXES, read_photo
from ovmono3d_core.io.label_files import explained, finite_numbers, image_size, read_json, read_lines
from ovmono3d_core.io.text import read_text

_NAME_LISTS = ("classes.txt", "obj.names", "labels/classes.txt")
_MAX_BYTES = 10_000_000
_SLACK = 0.02  # by which a box may pass its picture's edge, or a stated shape differ from the true one


class Picture(NamedTuple):
    """A picture file and its N boxes.

    Attributes:
        boxes: (N, 4) x1 y1 x2 y2, as shares of the width and the height.
        labels: N names.
        crowds: (N,) which boxes are around many objects, and so neither right nor wrong to find.
        aspect: Width over height as the labels state it, if they do.
    """

    path: Path
    boxes: np.ndarray
    labels: list[str]
    crowds: np.ndarray
    aspect: float | None = None

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        """(H, W, 3) uint8 as it was labelled, and the boxes in its pixels."""
        stored, orientation = read_photo(self.path)
        for rgb in (orientation.turn(stored), stored):  # some labelling tools ignore the orientation tag
            height, width = rgb.shape[:2]
            if self.aspect is None or abs(width / height / self.aspect - 1) < _SLACK:
                return rgb, self.boxes.clip(0, 1) * [width, height, width, height]
        raise InputError(f"{self.path} is {width}x{height}, but its labels are for another shape")


def files_under(folder: Path) -> Iterator[Path]:
    """In order, without hidden files and what archivers leave. Links to folders are followed."""
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        yield from (Path(parent, name) for name in sorted(files) if not name.startswith("."))


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in (*IMAGE_SUFFIXES, *UNREAD_SUFFIXES)


def read_data_set(path: Path) -> list[Picture]:
    """From a COCO file, YOLO's data.yaml, or a folder with one of them or with YOLO's text files."""
    if not path.exists():
        raise InputError(f"cannot read {path}: no such file or folder")
    index = index_file(path) if path.is_dir() else path
    if index is None:
        pictures = read_yolo(list(filter(is_picture, files_under(path))), class_names(path))
    else:
        pictures = read_coco(index) if index.suffix.lower() == ".json" else _read_yolo_yaml(index)
    if not any(picture.labels for picture in pictures):
        raise InputError(f"{path} has no boxes; expected a COCO file, or YOLO's labels with their pictures")
    return pictures


def index_file(folder: Path) -> Path | None:
    """The folder's COCO file or data.yaml, if it has one."""
    files = [*sorted(folder.glob("[!.]*")), *sorted(folder.glob("annotations/[!.]*"))]
    found = [
        path
        for path in files
        if path.name in ("data.yaml", "dataset.yaml")
        or (path.suffix.lower() == ".json" and b'"bbox"' in path.read_bytes().replace(b"\0", b""))
    ]
    if len(found) > 1:
        raise InputError(f"{folder} has several label files; name one: {', '.join(map(str, found)):.300}")
    return found[0] if found else None


def coco_boxes(path: Path) -> list[tuple[dict[str, Any], list[tuple[str, list[float], bool]]]]:
    """Each entry of a COCO file's images, with its objects: name, x1 y1 x2 y2, and whether it is a crowd."""
    document = read_json(path)
    with explained(f"{path} is not a COCO file"):
        names = {str(row["id"]): str(row["name"]).strip() for row in document["categories"]}
        images: dict[str, tuple[dict, list]] = {str(row["id"]): (row, []) for row in document["images"]}
        if len(images) < len(document["images"]):
            raise ValueError("two images have one id")
        for row in document["annotations"]:
            x, y, width, height = finite_numbers(row["bbox"]).tolist()
            if min(width, height) <= 0:
                raise ValueError(f"the box {row['bbox']} has no area")
            for key, known in ("image_id", images), ("category_id", names):
                if str(row[key]) not in known:
                    raise ValueError(f"a box has the unknown {key} {row[key]!r}")
            name, crowd = names[str(row["category_id"])], bool(int(row.get("iscrowd") or 0))
            images[str(row["image_id"])][1].append((name, [x, y, x + width, y + height], crowd))
        return list(images.values())


def read_coco(path: Path) -> list[Picture]:
    root = path.absolute().parent.parent if path.absolute().parent.name == "annotations" else path.parent
    by_name: dict[str, list[Path]] = defaultdict(list)
    pictures = []
    for image, rows in coco_boxes(path):
        with explained(f"{path}, image {image['id']}"):
            stated = PureWindowsPath(image["file_name"])  # which splits at either slash
            if not (file := root / stated.as_posix()).is_file():  # each tool keeps them in another folder
                for other in () if by_name else files_under(root):
                    by_name[other.name].append(other)
                if len(matches := by_name[stated.name]) != 1:
                    raise ValueError(f"{root} has {len(matches) or 'no'} pictures named {stated.name}")
                file = matches[0]
            size = [image.get("width"), image.get("height")]  # Label Studio has none without a box
            width, height = finite_numbers(size).tolist() if all(size) else image_size(file)
            if min(width, height) <= 0:
                raise ValueError("its width and height must be positive")
            boxes = np.reshape([box for _, box, _ in rows], (-1, 4)) / [width, height, width, height]
            if ((boxes[:, :2] >= 1) | (boxes[:, 2:] <= 0)).any():
                raise ValueError("a box is outside the picture")
        crowds = np.array([crowd for *_, crowd in rows], bool)
        pictures.append(Picture(file, boxes, [name for name, *_ in rows], crowds, width / height))
    return pictures


def class_names(folder: Path) -> dict[int, str] | None:
    """From the list that YOLO's labelling tools write, if there is one."""
    for path in (folder / name for name in _NAME_LISTS):
        if path.is_file():
            return dict(enumerate(" ".join(words) for _, words in read_lines(path)))
    return None


def label_file(picture: Path) -> Path | None:
    """YOLO's text file: beside the picture, or under `labels` in place of the last `images`."""
    before, images, after = picture.absolute().as_posix().rpartition("/images/")
    places = [picture, *([Path(before, "labels", after)] if images else [])]
    return next((path for place in places if (path := place.with_suffix(".txt")).is_file()), None)


def read_yolo(files: Sequence[Path], names: dict[int, str] | None, keypoints: bool = False) -> list[Picture]:
    """A picture with no text file has no objects. With no `names`, a class is named by its number."""
    pictures = []
    for file in files:
        boxes, labels, path = [], [], label_file(file)
        for line, (kind, *words) in read_lines(path) if path else ():
            with explained(f"{path}, line {line}"):
                number, values = finite_numbers(kind).item(), finite_numbers(words)
                if number % 1 or (names is not None and number not in names):
                    raise ValueError(f"class {kind} has no name")
                labels.append(str(int(number)) if names is None else names[int(number)])
                boxes.append(_yolo_box(values[:4] if keypoints else values))
        pictures.append(Picture(file, np.reshape(boxes, (-1, 4)), labels, np.zeros(len(labels), bool)))
    return pictures


def _yolo_box(values: np.ndarray) -> np.ndarray:
    """From a centre and a size, which a score may follow, or from a polygon."""
    if len(values) in (4, 5):
        box = np.hstack([values[:2] - values[2:4] / 2, values[:2] + values[2:4] / 2])
    elif len(values) > 5 and not len(values) % 2:
        box = np.hstack([values.reshape(-1, 2).min(axis=0), values.reshape(-1, 2).max(axis=0)])
    else:
        raise ValueError("expected a class, and then x, y, width and height, or a polygon")
    if (np.abs(values - 0.5) > 0.5 + _SLACK).any() or (box[2:] <= box[:2]).any():
        raise ValueError("a box must have an area, and be in shares of the picture, from 0 to 1")
    return box


def _read_yolo_yaml(path: Path) -> list[Picture]:
    """The training pictures of a data.yaml.

    The others are left out, so that they can still be used for testing.
    """
    text = read_text(path, _MAX_BYTES)
    with explained(f"{path} is neither a COCO file (.json) nor YOLO's data.yaml"):
        try:
            document = yaml.load(text, yaml.BaseLoader)  # so that a class named "no" stays text
        except yaml.YAMLError as error:
            raise ValueError(" ".join(str(error).split())[:300]) from None
        if not isinstance(document, dict):
            raise ValueError("expected the keys train and names")
        given, train = document["names"], document["train"]
        pairs = given.items() if isinstance(given, dict) else enumerate(given)
        names = {int(number): name.strip() for number, name in pairs}
        roots = [path.parent / document.get("path", ""), path.parent]
        entries = [
            PureWindowsPath(entry).as_posix() for entry in ([train] if isinstance(train, str) else train)
        ]
    files: list[Path] = []
    for entry in entries:
        # Roboflow writes "../train/images" for a folder that is beside the file.
        places = [root / name for name in (entry, entry.removeprefix("../")) for root in roots]
        if (place := next(filter(Path.exists, places), None)) is None:
            raise InputError(f"{path}: its train entry {entry} is no file or folder")
        if place.is_dir():
            files += filter(is_picture, files_under(place))
        else:
            lines = read_text(place, _MAX_BYTES).splitlines()
            files += [place.parent / line.strip() for line in lines if line.strip()]
    return read_yolo(files, names, "kpt_shape" in document)
