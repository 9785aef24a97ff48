"""The message definitions that bags lack, and one way to build a message of any library."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

# make("geometry_msgs/msg/Point", x=1.0): fields left out are zero or empty.
Make = Callable[..., Any]

DEFINITIONS = Path(__file__).parent / "definitions"


@cache
def typestore() -> Typestore:
    """The standard ROS 2 types, vision_msgs' detections and this package's tracks."""
    store = get_typestore(Stores.ROS2_JAZZY)
    types: dict[str, Any] = {}
    for path in DEFINITIONS.glob("*/msg/*.msg"):
        name = path.relative_to(DEFINITIONS).with_suffix("").as_posix()
        types |= get_types_from_msg(path.read_text(encoding="utf-8"), name)
    store.register(types)
    return store


def make_stored(type_name: str, /, **fields: Any) -> Any:
    """The `Make` of `typestore()`, whose own classes have no defaults and take only NumPy arrays.

    Fields that are left out share one default object, so replace them and never change them in place.
    """
    kind, defaults, arrays = _blank(type_name)
    for name, (node, detail) in arrays:
        if name in fields:
            fields[name] = _stored_value(node, detail, fields[name])
    return kind(**defaults | fields)


@cache
def _blank(type_name: str) -> tuple[Any, dict[str, Any], list[Any]]:
    """A type's class, its fields' defaults, and the definitions of those that are arrays."""
    fields = typestore().fielddefs[type_name][1]
    arrays = [(name, field) for name, field in fields if field[0] in (Nodetype.ARRAY, Nodetype.SEQUENCE)]
    defaults = {name: _stored_value(node, detail, None) for name, (node, detail) in fields}
    return typestore().types[type_name], defaults, arrays


def _stored_value(kind: Nodetype, detail: Any, given: Any) -> Any:
    if kind == Nodetype.NAME:
        return make_stored(detail) if given is None else given
    if kind == Nodetype.BASE:
        return ("" if detail[0] == "string" else 0) if given is None else given
    (item_kind, item), length = detail
    if item_kind == Nodetype.NAME or item[0] == "string":
        return [] if given is None else list(given)
    if given is None:
        return np.zeros(length if kind == Nodetype.ARRAY else 0, item[0])
    return np.asarray(given, item[0])
