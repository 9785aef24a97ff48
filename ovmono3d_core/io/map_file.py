"""An `ObjectMap` as a versioned JSON file. docs/map.md describes its fields."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.outputs import write_file
from ovmono3d_core.mapping.table import LOADED, PATCH_SIDE, VIEWS
from ovmono3d_core.object_map import MAX_OBJECTS, ObjectMap

FORMAT, VERSION = "ovmono3d object map", 1
_MAX_BYTES = 5000 * MAX_OBJECTS

_Number = Annotated[float, msgspec.Meta(gt=-1e12, lt=1e12)]
_Positive = Annotated[float, msgspec.Meta(ge=0, lt=1e12)]
_Id = Annotated[int, msgspec.Meta(gt=0, lt=2**62)]
_Vector = tuple[_Number, _Number, _Number]
_Matrix = tuple[_Vector, _Vector, _Vector]


class _View(msgspec.Struct):
    origin: _Vector
    center: _Vector
    covariance: _Matrix
    size: tuple[_Positive, _Positive, _Positive]
    direction: _Vector
    reach: _Positive
    patch: Annotated[bytes, msgspec.Meta(min_length=PATCH_SIDE**2, max_length=PATCH_SIDE**2)] = bytes(
        PATCH_SIDE**2
    )
    window: tuple[tuple[_Number, _Number], tuple[_Number, _Number]] = ((0, 0), (1, 1))


class _Object(msgspec.Struct, rename={"stamp": "last_seen"}):
    id: _Id
    label: Annotated[str, msgspec.Meta(min_length=1)]
    score: _Number
    center: _Vector
    size: tuple[_Positive, _Positive, _Positive]
    rotation: _Matrix
    covariance: _Matrix
    rotation_covariance: _Matrix
    stamp: _Number
    pixels: _Positive
    views: Annotated[list[_View], msgspec.Meta(min_length=1, max_length=VIEWS)]
    hits: Annotated[int, msgspec.Meta(ge=0, lt=2**62)] = 0
    covered: _Positive = 0


class _Head(msgspec.Struct):
    format: str
    version: int


class _File(_Head):
    frame: str
    next_id: _Id
    objects: Annotated[list[_Object], msgspec.Meta(max_length=MAX_OBJECTS)]


_NUMERIC = [name for name in _Object.__struct_fields__ if name not in ("label", "views")]


def save_map(remembered: ObjectMap, path: Path | str, frame: str = "map") -> None:
    """Write a map whole, or leave the old file as it was.

    Args:
        remembered: The map.
        path: The JSON file.
        frame: The name of the frame that the map is in.
    """
    with remembered.lock:
        store = remembered.store
        rows, labels, next_id = store.table[store.table["remembered"]], list(store.labels), store.next_id
    rows = rows[np.argsort(rows["id"])]
    used = rows["views"]["source"] != 0
    kept = rows["views"][used]
    views = map(
        _View,
        *(
            map(bytes, kept[name]) if name == "patch" else kept[name].tolist()
            for name in _View.__struct_fields__
        ),
    )
    columns: dict[str, Any] = {name: rows[name].tolist() for name in _NUMERIC}
    columns["label"] = [labels[code] for code in rows["label"]]
    columns["views"] = [[next(views) for _ in range(count)] for count in used.sum(axis=1)]
    objects = list(map(_Object, *(columns[name] for name in _Object.__struct_fields__)))
    write_file(Path(path), msgspec.json.encode(_File(FORMAT, VERSION, frame, next_id, objects)) + b"\n")


def load_map(path: Path | str, max_objects: int = 10_000) -> tuple[ObjectMap, str]:
    """The map that `save_map` wrote, and the name of its frame.

    Args:
        path: The JSON file.
        max_objects: The map's bound, which is raised if the file holds more.

    Raises:
        InputError: The file is missing, damaged or of another version.
    """
    saved = _read(Path(path))
    remembered = ObjectMap(max(max_objects, len(saved.objects)))
    store, ids = remembered.store, [item.id for item in saved.objects]
    store.next_id = max(saved.next_id, max(ids, default=0) + 1)
    if not ids:
        return remembered, saved.frame
    places = store.allocate(ids, np.empty(0, int))
    rows = store.table[places]
    for name in _NUMERIC:
        rows[name] = [getattr(item, name) for item in saved.objects]
    rows["label"] = [store.code(item.label, add=True) for item in saved.objects]
    views, used = rows["views"], np.arange(VIEWS) < [[len(item.views)] for item in saved.objects]
    for name in _View.__struct_fields__:
        values: Any = [getattr(view, name) for item in saved.objects for view in item.views]
        if name == "patch":
            values = np.frombuffer(b"".join(values), np.uint8).reshape(-1, PATCH_SIDE, PATCH_SIDE)
        views[name][used] = values
    views["source"][used], rows["remembered"], rows["reach"] = LOADED, True, views["reach"].max(axis=1)
    # They were seen before this run began, in their old order.
    rows["first_clock"] = rows["clock"] = -1 - np.argsort(np.argsort(-rows["stamp"]))
    covariances = np.concatenate([rows["covariance"], views["covariance"][used]])
    if len(set(ids)) < len(ids) or np.linalg.eigvalsh(covariances).min() < -1e-9:
        raise InputError(f"cannot use the map {path}: an id is used twice, or a covariance is negative")
    store.write(places, rows)
    return remembered, saved.frame


def _read(path: Path) -> _File:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{path} is over {_MAX_BYTES:,} bytes, so it is no object map")
        text = path.read_text(encoding="utf-8-sig")
        head = msgspec.json.decode(text, type=_Head)
        if (head.format, head.version) != (FORMAT, VERSION):
            raise InputError(
                f"{path} is {head.format!r:.60} version {head.version}, not {FORMAT!r} {VERSION}"
            )
        return msgspec.json.decode(text, type=_File)
    except OSError as error:
        raise InputError(f"cannot read the map {path}: {error.strerror}") from None
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is not an object map, or is damaged: {error}") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise InputError(f"{path} is not an object map: it is not JSON in UTF-8, or is cut short") from None
