"""The asset library: one file of quantised meshes and pictures, with the credit for each."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from zipfile import BadZipFile

import cv2
import numpy as np

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.outputs import atomic_output, write_file

VERSION = 1
FILE = "library.npz"
TEXTURE_SIDE = 256
PHOTO_SIDE = 1024
TOP_CELLS = 16
POSITION_STEPS = 4096  # across a mesh's cuboid, whose centre is 0
NO_TEXTURE = -1

# `group` is 1 or 2 for a mesh's two largest materials, which a scene may repaint, and otherwise 0.
VERTEX = np.dtype(
    [
        ("position", "i2", 3),
        ("layer", "i2"),
        ("uv", "f2", 2),
        ("normal", "i1", 3),
        ("group", "i1"),
        ("colour", "u1", 3),
        ("gloss", "u1"),
    ]
)


@dataclass(frozen=True)
class Asset:
    """A mesh facing +x with z up. `size` is its tight cuboid, and `elevation` its height on a wall."""

    name: str
    category: str
    place: str
    size: tuple[float, float, float]
    elevation: float
    credit: str
    licence: str


@dataclass(frozen=True)
class Picture:
    """`use` is "mesh", "photo", or the kind of surface that it covers."""

    name: str
    use: str
    credit: str
    licence: str


@dataclass
class Library:
    """`tops` holds each asset's height, from 0 to 255, on a grid over its footprint."""

    assets: list[Asset]
    vertices: list[np.ndarray]
    faces: list[np.ndarray]
    tops: np.ndarray
    pictures: list[Picture]  # the textures, in the order of their layers, then the photos
    encoded: list[np.ndarray]

    def decoded(self, photos: bool) -> np.ndarray:
        """NxSxSx4 RGBA: the photos, or the textures."""
        chosen = [d for p, d in zip(self.pictures, self.encoded, strict=True) if (p.use == "photo") == photos]
        return np.stack(
            [cv2.cvtColor(cv2.imdecode(d, cv2.IMREAD_UNCHANGED), cv2.COLOR_BGRA2RGBA) for d in chosen]
        )

    def save(self, folder: Path) -> None:
        index = {
            "version": VERSION,
            "assets": [asdict(asset) for asset in self.assets],
            "pictures": [asdict(picture) for picture in self.pictures],
        }
        arrays: dict = {"index": np.frombuffer(json.dumps(index).encode(), np.uint8), "tops": self.tops}
        for name in ("vertices", "faces", "encoded"):
            arrays[name] = np.concatenate(getattr(self, name))
            arrays[f"{name}_ends"] = np.cumsum([len(piece) for piece in getattr(self, name)])
        items: list[Asset | Picture] = [*self.assets, *self.pictures]
        lines = dict.fromkeys(f"{item.name}\t{item.credit}\t{item.licence}\n" for item in items)
        with atomic_output(folder / FILE, (OSError,)) as partial:  # no library without its credits
            np.savez_compressed(partial, **arrays)
            write_file(folder / "CREDITS.tsv", "".join(lines))


def load_library(folder: Path) -> Library:
    path = folder / FILE
    try:
        with np.load(path) as arrays:
            index = json.loads(arrays["index"].tobytes())
            if index["version"] != VERSION:
                raise ValueError(f"its version is {index['version']}, not {VERSION}")
            vertices, faces, encoded = (
                np.split(arrays[name], arrays[f"{name}_ends"][:-1])
                for name in ("vertices", "faces", "encoded")
            )
            assets = [Asset(**asset) for asset in index["assets"]]
            pictures = [Picture(**picture) for picture in index["pictures"]]
            return Library(assets, vertices, faces, arrays["tops"], pictures, encoded)
    except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
        raise InputError(
            f"{path} is not an asset library ({error}); `ovmono3d synth library` makes one"
        ) from None


def fingerprint(folder: Path) -> str:
    return hashlib.sha256((folder / FILE).read_bytes()).hexdigest()[:16]
