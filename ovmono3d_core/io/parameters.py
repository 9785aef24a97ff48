"""Settings to and from the values of ROS parameters, which have no null, no dictionary and no mixed list."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_origin

import yaml
from pydantic.fields import FieldInfo

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.text import read_text
from ovmono3d_core.settings import SettingsT

_MAX_FILE_BYTES = 2_000_000


def is_table(field: FieldInfo) -> bool:
    return get_origin(field.annotation) is dict


def from_parameter(name: str, field: FieldInfo, value: Any) -> Any:
    """A ROS parameter's value as a setting's. In ROS, None is written "" and a dictionary ["KEY=VALUE"]."""
    if value is None or (value == "" and field.default is None):
        return field.default
    if isinstance(value, str) and value.startswith("[") and get_origin(field.annotation) in (tuple, dict):
        value = _as_text(value, name)  # how `ros2 param set` sends [1, 2.5], and a launch argument any list
    if not is_table(field) or isinstance(value, dict):
        return value
    table = {}
    for entry in filter(None, value if isinstance(value, list) else [value]):
        # A folder of examples may have "," or "=" in its name.
        key, separator, numbers = (
            str(entry).partition("=") if name == "examples" else str(entry).rpartition("=")
        )
        if not separator:
            raise InputError(f"{name}: expected NAME=VALUE, got {entry!r:.60}")
        table[key] = numbers.split(",") if "," in numbers and name != "examples" else numbers
    return table


def to_parameter(value: Any) -> Any:
    if isinstance(value, dict):
        rows = ((key, row if isinstance(row, tuple) else [row]) for key, row in value.items())
        return [f"{key}={','.join(map(str, row))}" for key, row in rows]
    if isinstance(value, tuple):
        return list(value)
    return "" if value is None else value


def own_settings(shared: SettingsT, camera: str, values: Mapping[str, Any]) -> SettingsT:
    """`shared`, with what a parameter file's `values` give to the camera of this name alone."""
    nested, fields = values.get(camera), type(shared).model_fields
    own = {name: values.get(f"{camera}.{name}", "") for name in fields} | (
        nested if isinstance(nested, dict) else {}
    )
    given = {name: value for name, value in own.items() if name in fields and value != ""}
    return shared.replace(**{name: from_parameter(name, fields[name], given[name]) for name in given})


def read_parameter_file(path: Path) -> dict[str, Any]:
    """The parameters that a ROS parameter file gives the node `ovmono3d`. It may be in any one namespace."""
    nodes = _as_text(read_text(path, _MAX_FILE_BYTES), str(path))
    sections = {
        name: section["ros__parameters"]
        for name, section in (nodes.items() if isinstance(nodes, dict) else ())
        if name.rpartition("/")[2] in ("ovmono3d", "*", "**")
        and isinstance(section, dict)
        and isinstance(section.get("ros__parameters"), dict)
    }
    if not sections:
        raise InputError(f"{path} has no parameters for this node: expected /**/ovmono3d: ros__parameters:")
    if len(named := [name for name in sections if "*" not in name]) > 1:
        raise InputError(f"{path} has parameters for several nodes: {', '.join(named):.200}")
    return {name: value for section in sections.values() for name, value in section.items()}


def _as_text(document: str, source: str) -> Any:
    """Scalars stay text, so that a prompt such as "no" is still one. The settings convert the others."""
    try:
        return yaml.load(document, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{source} is not valid YAML: {' '.join(str(error).split()):.300}") from None
