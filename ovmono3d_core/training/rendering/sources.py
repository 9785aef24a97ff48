"""Other people's meshes and pictures: Sweet Home 3D catalogues, and folders listed in a CSV file."""

import csv
import io
import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any
from zipfile import ZipFile, is_zipfile

import cv2
import numpy as np
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.label_files import explained
from ovmono3d_core.training.rendering.library import PHOTO_SIDE, TEXTURE_SIDE, Picture
from ovmono3d_core.training.rendering.meshes import Model, Part, simplified

_FROM_Y_UP = [2, 0, 1]  # both sources have y up and face +z
_PLACES = ("floor", "table", "wall", "road", "seat", "scenery")
_BUDGETS = {"road": 9000, "scenery": 6000, "table": 2000}
_USUAL_BUDGET = 4000
_MOST_FACES = 20_000  # so that a vertex's number fits in 16 bits
_MOTOR_VEHICLES = ("car", "van", "truck", "bus")
_SURFACES = {
    "wood": r"wood|oak|pine\.|madera_pino|teak|tileable|bois",
    "fabric": r"fabric|cloth-|leather|tela|carpet|checked|/rug\.",
    "stone": r"marble|granite|tile-ext|pool-tiles|texturestone",
    "books": r"/books\d",
}
_NOT_SURFACES = r"logs|speakers|sand|bowl"

_log = logging.getLogger(__name__)


def _rows(path: Path, *columns: str) -> list[dict[str, str]]:
    with explained(f"cannot read {path}"), path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.DictReader(file, restval="")
        if set(columns) - {name.strip() for name in reader.fieldnames or ()}:
            raise ValueError(f"its first line must name the columns {','.join(columns)}")
        rows = [{key.strip(): value.strip() for key, value in row.items()} for row in reader]
    return [row for row in rows if any(row.values())]


@cache
def _kinds() -> list[dict[str, str]]:
    return _rows(Path(__file__).with_name("kinds.csv"))


def kind_of(name: str) -> dict[str, str] | None:
    """The first row of kinds.csv that matches "title /path". One with no place leaves the mesh out."""
    kind = next((k for k in _kinds() if re.search(k["pattern"] or k["category"], name.lower())), None)
    return kind if kind and kind["place"] else None


def _square(image: Image.Image, side: int = TEXTURE_SIDE) -> np.ndarray:
    return np.array(image.convert("RGBA").resize((side, side), Image.Resampling.BILINEAR))


def _part(mesh: Any) -> Part:
    material = getattr(mesh.visual, "material", None) or trimesh.visual.material.SimpleMaterial()
    image = getattr(material, "baseColorTexture", None) or getattr(material, "image", None)
    uv = getattr(mesh.visual, "uv", None)
    part = Part(np.array(mesh.vertices), np.array(mesh.faces))
    if image and uv is not None and min(image.size) > 2:  # trimesh fills in a 2x2 image where there is none
        return replace(part, uv=uv * [1, -1], texture=_square(image))
    opacity = float(np.ravel(getattr(material, "kwargs", {}).get("d", 1))[0])
    return replace(part, colour=tuple(material.main_color[:3] / 255), glass=opacity < 0.95)


def _parts(source: Any, **options: Any) -> list[Part]:
    scene = trimesh.load_scene(source, process=False, **options)
    return [_part(mesh) for mesh in scene.dump() if len(getattr(mesh, "faces", ()))]


def _turned(model: Model, degrees: float) -> Model:
    return model.moved(Rotation.from_euler("z", degrees, degrees=True).apply)


def _straightened(model: Model) -> Model:
    """Turned by under 45 degrees to its smallest footprint, if that is clearly smaller."""
    footprint = np.concatenate([part.points[:, :2] for part in model.parts]).astype(np.float32)
    _, sides, degrees = cv2.minAreaRect(footprint * 1000)
    is_diagonal = np.prod(sides) / 1e6 < 0.95 * model.size()[:2].prod()
    return _turned(model, 45 - (degrees + 45) % 90) if is_diagonal else model


def _as_labelled_on_roads(model: Model) -> Model:
    """Mirrors and aerials folded in, as road datasets leave them out of a box; and dark windows."""
    points, _ = model.surface_points(30_000)
    low, high = model.bounds()
    low[1], high[1] = np.quantile(points[:, 1], [0.003, 0.997])
    high[2] = np.quantile(points[:, 2], 0.998)
    parts = [replace(part, colour=(0.1, 0.12, 0.14)) if part.glass else part for part in model.parts]
    return replace(model, parts=parts).moved(lambda points: points.clip(low, high))


def _finished(model: Model, kind: dict[str, str]) -> Iterator[Model]:
    model = simplified(_turned(model, float(kind["turn"] or 0)), _BUDGETS.get(model.place, _USUAL_BUDGET))
    if not 0 < sum(len(part.faces) for part in model.parts) <= _MOST_FACES or model.size().min() < 1e-3:
        _log.info("Left out %s: it is flat, or cannot be simplified enough", model.name)
        return
    if model.category in _MOTOR_VEHICLES:
        model = _as_labelled_on_roads(model)
    yield model.standing(tuple(map(float, kind["size"].split())) or None)


def _catalogue(archive: ZipFile) -> tuple[list[dict[str, str]], str]:
    text = archive.read("PluginFurnitureCatalog.properties").decode("latin-1")
    entries: dict[str, dict[str, str]] = defaultdict(dict)
    for key, number, value in re.findall(r"^(\w+)#(\d+)=([^\r\n]*)", text, re.MULTILINE):
        entries[number][key] = value
    return list(entries.values()), next(
        iter(re.findall(r"^license=([^\r\n]*)", text, re.MULTILINE)), "not stated"
    )


def _open_catalogue(path: Path) -> ZipFile:
    if not is_zipfile(path):
        raise InputError(f"{path} is not a Sweet Home 3D furniture library (.sh3f)")
    return ZipFile(path)


def read_furniture(path: Path) -> Iterator[Model]:
    with _open_catalogue(path) as archive, explained(f"cannot read {path}"):
        entries, licence = _catalogue(archive)
        for entry in entries:
            name = f"{entry['name']} {entry['model']}"
            if not (kind := kind_of(name)):
                continue
            folder, _, file = entry["model"].lstrip("/").rpartition("/")
            inside = [member for member in archive.namelist() if member.startswith(f"{folder}/")]
            files = {member[len(folder) + 1 :]: io.BytesIO(archive.read(member)) for member in inside}
            parts = _parts(files[file], file_type="obj", resolver=trimesh.resolvers.ZipResolver(files))
            rotation = np.array(entry.get("modelRotation", "1 0 0 0 1 0 0 0 1").split(), float).reshape(3, 3)
            elevation = float(entry.get("elevation", 0)) / 100
            model = Model(name, kind["category"], kind["place"], parts, entry["creator"], licence, elevation)
            size = tuple(float(entry[side]) / 100 for side in ("depth", "width", "height"))
            yield from _finished(
                model.moved(Rotation.from_matrix(rotation[_FROM_Y_UP]).apply).standing(size), kind
            )


def read_furniture_surfaces(path: Path) -> Iterator[tuple[Picture, np.ndarray]]:
    """The wood, fabric and stone that a catalogue's models are covered with."""
    with _open_catalogue(path) as archive, explained(f"cannot read {path}"):
        entries, licence = _catalogue(archive)
        creators = {Path(entry["model"]).parent.name: entry["creator"] for entry in entries}
        for member in archive.infolist():
            file = Path(member.filename)
            name = f"/{file.name.lower()}"
            use = next((use for use, pattern in _SURFACES.items() if re.search(pattern, name)), None)
            if (
                use
                and file.suffix == ".jpg"
                and member.file_size > 20_000
                and not re.search(_NOT_SURFACES, name)
            ):
                picture = Picture(member.filename, use, creators[file.parent.name], licence)
                yield picture, _square(Image.open(archive.open(member)))


def read_mesh_list(path: Path) -> Iterator[Model]:
    """Columns file, source and licence; and category and place, for files that kinds.csv does not know."""
    for row in _rows(path, "file", "source", "licence"):
        with explained(f"{path}, mesh {row.get('file')}"):
            name = f"/{row['file']}"
            kind = {"turn": "", "size": "", **row} if row.get("category") else kind_of(name)
            if kind:
                if kind["place"] not in _PLACES:
                    raise ValueError(f"its place must be one of {', '.join(_PLACES)}")
                parts = _parts(path.parent / row["file"])
                model = Model(
                    name, kind["category"].lower(), kind["place"], parts, row["source"], row["licence"]
                )
                yield from _finished(_straightened(model.moved(lambda points: points[:, _FROM_Y_UP])), kind)


def read_picture_list(path: Path) -> Iterator[tuple[Picture, np.ndarray]]:
    for row in _rows(path, "file", "use", "source", "licence"):
        with explained(f"{path}, picture {row.get('file')}"), Image.open(path.parent / row["file"]) as image:
            side = PHOTO_SIDE if row["use"] == "photo" else TEXTURE_SIDE
            picture = Picture(Path(row["file"]).name, row["use"], row["source"], row["licence"])
            yield picture, _square(image.convert("RGB"), side)
