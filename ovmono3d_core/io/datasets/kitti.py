"""KITTI's object layout (image_2, label_2, calib), and Rope3D's, which adds a ground plane in denorm."""

from functools import partial
from pathlib import Path

import numpy as np

from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.ground import UPRIGHT
from ovmono3d_core.io.datasets.frames import Dataset, Frame, KittiLabels, Mapped
from ovmono3d_core.io.datasets.kitti_format import (
    boxes_from_rows,
    is_category,
    label_name,
    labelled_truths,
    read_rows,
)
from ovmono3d_core.io.images import read_rgb
from ovmono3d_core.io.label_files import explained, find_image, finite_numbers, image_size, read_lines

# The nominal mount holds only for KITTI's own car, which is recognised by its focal lengths.
_KITTI_GROUND = np.append(UPRIGHT, 1.65)
_KITTI_FOCAL_LENGTHS = (707.0493, 707.0912, 718.3351, 718.856, 721.5377)


def read_kitti(folder: Path, names: list[str] | None, title: str) -> Dataset:
    if names is None:
        names = sorted(path.stem for path in (folder / "label_2").glob("[!.]*.txt"))
    lines = (words for name in names for _, words in read_lines(folder / "label_2" / f"{name}.txt"))
    written = {words[0] for words in lines if len(words) >= 15}
    categories = tuple(sorted(filter(is_category, set(map(label_name, written)))))
    roadside = (folder / "denorm").is_dir()
    frames = Mapped(partial(_frame, folder, roadside), names)
    return Dataset(title, "Rope3D" if roadside else "KITTI", categories, frames, len(names))


def _frame(folder: Path, roadside: bool, name: str) -> Frame:
    image = find_image(folder / "image_2" / f"{name}.png")
    size, calibration = image_size(image), folder / "calib" / f"{name}.txt"
    projection = _read_projection(calibration)
    plane = _read_plane(folder / "denorm" / f"{name}.txt") if roadside else None
    is_kittis = np.isclose(projection[0, 0], _KITTI_FOCAL_LENGTHS, rtol=0, atol=0.01).any()
    with explained(str(calibration)):
        ground = _KITTI_GROUND if plane is None and is_kittis else plane
        camera = Camera(projection[:, :3], *size, ground=ground)
    names, rows = read_rows(folder / "label_2" / f"{name}.txt")
    up = UPRIGHT if plane is None else plane[:3]
    labels = KittiLabels(names, rows, np.linalg.solve(camera.K, projection[:, 3]), up)
    boxes = boxes_from_rows(names, rows, labels.offset, up)
    truths = labelled_truths(camera, boxes, labels)
    return Frame(name, camera, partial(read_rgb, image), truths, kitti=labels, name=name)


def _read_projection(path: Path) -> np.ndarray:
    for number, words in read_lines(path):
        key, _, values = " ".join(words).partition(":")
        if key.strip().upper() == "P2":
            with explained(f"{path}, line {number}: P2 must be 12 numbers"):
                return finite_numbers(values.split()).reshape(3, 4)
    raise InputError(f"{path} has no line that starts with P2:")


def _read_plane(path: Path) -> np.ndarray:
    words = [word for _, line in read_lines(path) for word in line]
    with explained(f"{path} is not a ground plane"):
        plane = finite_numbers(words)
        if len(plane) != 4 or not plane[1] or not plane[3]:
            raise ValueError("expected a b c d, with neither b nor d zero")
    return plane * np.sign(plane[3]) / np.linalg.norm(plane[:3])
