"""Labelled datasets in their own layouts, each read into one `Dataset` type."""

from pathlib import Path

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.datasets.dair import INDEX, read_dair
from ovmono3d_core.io.datasets.frames import Dataset, Frame, Truths
from ovmono3d_core.io.datasets.kitti import read_kitti
from ovmono3d_core.io.datasets.kitti_raw import find_drive, read_kitti_raw
from ovmono3d_core.io.datasets.omni3d import read_omni3d
from ovmono3d_core.io.label_files import read_lines

__all__ = ["Dataset", "Frame", "Truths", "open_dataset"]

_DEFAULT_SPLIT = "ImageSets/val.txt"


def open_dataset(path: Path | str) -> Dataset:
    """The dataset at a path: an Omni3D file, a dataset's or a drive's folder, or a list of frames."""
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist")
    dataset = _recognise(path)
    if dataset is None:
        raise InputError(
            f"{path} is not a dataset that can be read: expected an Omni3D .json file, a KITTI or Rope3D "
            f"folder (image_2, label_2, calib), a DAIR-V2X-I folder ({INDEX}), or a .txt list of its frames"
        )
    if not dataset.length:
        raise InputError(f"{dataset.name} has no frames")
    return dataset


def _recognise(path: Path) -> Dataset | None:
    if path.is_dir():
        if drive := find_drive(path):
            return read_kitti_raw(drive)
        if (path / _DEFAULT_SPLIT).is_file():  # the folder's other frames are for training
            return _recognise(path / _DEFAULT_SPLIT)
        native = _native(path, None, path)
        return native or (read_omni3d(path / "val.json") if (path / "val.json").is_file() else None)
    if path.name == INDEX:
        return _native(path.parent, None, path)
    if path.suffix.lower() == ".txt":
        names, folder = [words[0] for _, words in read_lines(path)], path.absolute().parent
        return _native(folder, names, path) or _native(folder.parent, names, path)
    return read_omni3d(path) if path.suffix.lower() == ".json" else None


def _native(root: Path, names: list[str] | None, given: Path) -> Dataset | None:
    if (root / INDEX).is_file():
        return read_dair(root, names, str(given))
    for folder in (root, root / "validation", root / "training"):
        if (folder / "label_2").is_dir():
            return read_kitti(folder, names, str(given if names else folder))
    return None
