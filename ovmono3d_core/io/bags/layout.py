"""Which files make up a recording, and which recordings a folder holds."""

import re
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import yaml

METADATA = "metadata.yaml"
_FILE = re.compile(r"(?P<name>[^.].*)\.(mcap|db3|bag)(\.zstd)?")
# rosbag2 splits into NAME_0, NAME_1, ... and rosbag into NAME_DATE_0, NAME_LATER-DATE_1, ...
_SPLIT = re.compile(r"(?P<name>.*?)(_?\d{4}(-\d\d){5})?_(?P<number>0|[1-9]\d*)")


class Layout(NamedTuple):
    files: list[Path]  # in order; those that metadata.yaml lists may be missing
    messages: int = 0  # as metadata.yaml counts them


def is_bag(path: Path | str) -> bool:
    """Whether a path is one recording: a bag's file, its folder or its metadata.yaml."""
    path = Path(path)
    if not path.is_dir():
        return bool(_FILE.fullmatch(path.name)) or path.name == METADATA
    files = _files(path)
    if (path / METADATA).is_file() and (files or _listed(path)):
        return True
    if not files or any(is_bag(folder) for folder in _folders(path)):
        return False
    names, numbers = map(set, zip(*map(_split, files), strict=True))
    return len(files) == 1 or (len(names) == 1 and len(numbers) == len(files))


def find_bags(folder: Path) -> list[Path]:
    """Every recording in a folder or below it, in order of name. A recording gives itself."""
    if is_bag(folder):
        return [folder]
    return [*_files(folder), *(bag for child in _folders(folder) for bag in find_bags(child))]


def layout(path: Path) -> Layout:
    """The files of a recording. If metadata.yaml is missing or damaged, they are those in the folder."""
    return (_listed(path) or Layout(_files(path))) if path.is_dir() else Layout([path])


def _listed(folder: Path) -> Layout | None:
    try:
        metadata = yaml.safe_load((folder / METADATA).read_bytes())["rosbag2_bagfile_information"]
        files = [folder / PureWindowsPath(name).name for name in metadata["relative_file_paths"]]
        count = int(metadata["message_count"])
    except (OSError, yaml.YAMLError, LookupError, TypeError, ValueError):
        return None
    present = _files(folder)
    # A list that is cut short, or is of files since renamed or unpacked, must not hide what is there.
    if not files or (present and not any(file in present for file in files)):
        return None
    name = _split(files[0])[0]
    return Layout(_in_order({*files, *(file for file in present if name and _split(file)[0] == name)}), count)


def _split(file: Path) -> tuple[str, str]:
    """The name of the recording of which a file is a part, and the part's number. Empty if it is no part."""
    match = _SPLIT.fullmatch(file.name.removesuffix(".zstd").rpartition(".")[0])
    return (match["name"] + "_", match["number"]) if match else ("", "")


def _files(folder: Path) -> list[Path]:
    files = {file for file in folder.iterdir() if _FILE.fullmatch(file.name) and file.is_file()}
    # While a file is being compressed both forms exist, and only the plain one is whole.
    return _in_order(
        {file for file in files if not (file.suffix == ".zstd" and file.with_suffix("") in files)}
    )


def _folders(folder: Path) -> list[Path]:
    """Its subfolders, except links that lead back up."""
    children = {child for child in folder.glob("[!.]*") if child.is_dir()}
    return _in_order({child for child in children if not folder.resolve().is_relative_to(child.resolve())})


def _in_order(paths: set[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(20), path.name))
