"""A prompt's folder of examples: cropped pictures or pictures with boxes, and look-alikes under `not`."""

import logging
from pathlib import Path

import numpy as np

from ovmono3d_core.errors import InputError
from ovmono3d_core.prompts import singular_key
from ovmono3d_core.teaching.examples import MAX_EXAMPLES
from ovmono3d_core.teaching.pictures import (
    Picture,
    files_under,
    index_file,
    is_picture,
    label_file,
    read_data_set,
)

LOOK_ALIKES = "not"
log = logging.getLogger(__name__)


def read_examples(path: Path, prompt: str) -> tuple[list[Picture], list[Picture]]:
    """The pictures of the thing, and of its look-alikes.

    Args:
        path: A folder, one cropped picture, or a data set's file.
        prompt: Picks the class, if the boxes are of several. Only its boxes come back.
    """
    if not path.is_dir():
        return [_whole(path)] if is_picture(path) else _with_boxes(read_data_set(path), path, prompt), []
    others = [folder for folder in path.iterdir() if folder.name.lower() == LOOK_ALIKES and folder.is_dir()]
    return _read_folder(path, prompt, others), _read_folder(others[0], prompt, []) if others else []


def _read_folder(folder: Path, prompt: str, without: list[Path]) -> list[Picture]:
    def is_own(file: Path) -> bool:
        return is_picture(file) and not any(other in file.parents for other in without)

    files = []
    for file in filter(is_own, files_under(folder)):
        files.append(file)
        _check_count(folder, len(files))
    if not files:
        raise InputError(f"{folder} has no pictures")
    if index_file(folder) is None and not any(map(label_file, files)):
        for other in (file.with_suffix(suffix) for file in files for suffix in (".xml", ".json")):
            if other.exists():  # taken for a crop, the picture would teach its whole scene
                raise InputError(f"cannot read {other}: export the boxes as COCO or YOLO")
        return list(map(_whole, files))
    pictures = [picture for picture in read_data_set(folder) if is_own(picture.path) and picture.labels]
    if len(pictures) < len(files):
        log.warning("%s: %d pictures have no boxes, and are not used", folder, len(files) - len(pictures))
    return _with_boxes(pictures, folder, prompt)


def _whole(file: Path) -> Picture:
    return Picture(file, np.array([[0.0, 0, 1, 1]]), [""], np.zeros(1, bool))


def _with_boxes(pictures: list[Picture], path: Path, prompt: str) -> list[Picture]:
    """The thing is the class with the prompt's name, or else the only one."""
    names = {label for picture in pictures for label in picture.labels}
    own = {name for name in names if len(names) == 1 or singular_key(name) == singular_key(prompt)}
    if not own:
        raise InputError(f"{path} has no class named {prompt!r}; it has {', '.join(sorted(names)):.200}")
    chosen = []
    for picture in pictures:
        if (rows := np.isin(picture.labels, list(own)) & ~picture.crowds).any():
            labels = [prompt] * np.count_nonzero(rows)
            chosen.append(
                picture._replace(boxes=picture.boxes[rows], labels=labels, crowds=picture.crowds[rows])
            )
    if not chosen:
        raise InputError(f"{path} has only crowds of {prompt!r}")
    _check_count(path, sum(len(picture.boxes) for picture in chosen))
    return chosen


def _check_count(path: Path, count: int) -> None:
    if count > MAX_EXAMPLES:
        raise InputError(f"{path} has over {MAX_EXAMPLES} examples; `ovmono3d teach` takes a whole data set")
