"""Gathers the meshes and pictures of our library, as lists for `ovmono3d synth library`.

    python training/sources.py FOLDER

It needs git, apt-get, dpkg, scikit-image and pycollada, and downloads about 2 GB into FOLDER/downloads. The
meshes are those of meshes.csv, and the photos those of pictures.csv. docs/synthetic.md has the next steps.
"""

import argparse
import csv
import shutil
import subprocess
from pathlib import Path

import numpy as np
import skimage
import trimesh

HERE = Path(__file__).parent
PACKAGES = "sweethome3d-furniture", "lomiri-wallpapers-16.04"
Y_UP_FROM_Z_UP = trimesh.transformations.rotation_matrix(-np.pi / 2, (1, 0, 0))


class ByName(trimesh.resolvers.FilePathResolver):
    """Finds a texture by its file name, nearest to the mesh first: Gazebo's models give no usable path."""

    def __init__(self, mesh: Path, repository: Path) -> None:
        super().__init__(str(mesh))
        self.folders = mesh.parent.parent, repository

    def get(self, name: str) -> bytes:
        found = (path for folder in self.folders for path in sorted(folder.rglob(Path(name).name)))
        return next(found).read_bytes()


def read_rows(name: str) -> list[dict[str, str]]:
    with (HERE / name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def downloaded(source: str, downloads: Path) -> tuple[Path, Path]:
    """The folder and the file that "owner/repository:path" or "package:path" names."""
    origin, path = source.split(":")
    if not (folder := downloads / origin).exists():
        subprocess.run(["git", "clone", "--depth=1", f"https://github.com/{origin}", folder], check=True)
    return folder, folder / path


def unpack(package: str, downloads: Path) -> None:
    if not (downloads / package).exists():
        subprocess.run(["apt-get", "download", package], cwd=downloads, check=True)
        subprocess.run(
            ["dpkg", "-x", next(downloads.glob(f"{package}_*.deb")), downloads / package], check=True
        )


def convert(repository: Path, source: Path, target: Path) -> None:
    scene = trimesh.load_scene(source, resolver=ByName(source, repository), process=False)
    if scene.units:
        scene = scene.convert_units("meters")
    target.parent.mkdir(parents=True, exist_ok=True)
    scene.apply_transform(Y_UP_FROM_Z_UP).export(target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder.absolute()
    (downloads := folder / "downloads").mkdir(parents=True, exist_ok=True)
    for package in PACKAGES:
        unpack(package, downloads)
    shutil.copytree(skimage.data_dir, downloads / "scikit-image", dirs_exist_ok=True)
    for row in read_rows("meshes.csv"):
        if not (folder / row["file"]).exists():
            convert(*downloaded(row["source"], downloads), folder / row["file"])
    for row in read_rows("pictures.csv"):
        (folder / row["file"]).parent.mkdir(exist_ok=True)
        shutil.copyfile(downloaded(row["from"], downloads)[1], folder / row["file"])
    for name in "meshes.csv", "pictures.csv":
        shutil.copyfile(HERE / name, folder / name)


if __name__ == "__main__":
    main()
