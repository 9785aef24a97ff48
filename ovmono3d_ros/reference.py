"""Each parameter in words: for its descriptor, for docs/parameters.md, and (--json) for the launch file."""

import json
import sys
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from ovmono3d_core.io.parameters import is_table
from ovmono3d_core.limits import MAX_PIXELS, MAX_PROMPT_LENGTH, MAX_PROMPTS
from ovmono3d_ros.settings import FIELDS, SECTIONS, Config, bounds, holds_numbers

_OR_UNSET = ', or "" for unset'
_SHOWN_BY_THE_DEFAULT = "text", "true, false", "names", "numbers"
_INTRODUCTION = f"""# Parameters

<!-- Written by `make docs` from the settings classes. -->

Each of the node's parameters is also a launch argument, and an option of the commands that use it
(`--score-threshold`). Those under Detector are keywords of `Detector`. All can change while the node runs,
except those marked *fixed*, and a bad value is refused. `""` means unset.

```bash
ros2 param set /ovmono3d prompts "[forklift, pallet]"
ros2 param set /ovmono3d sizes '["forklift=2.5,1.2,2.1", "pallet=1.2,0.8,0.144"]'
ros2 param set /ovmono3d camera_height '""'
```

In a parameter file, a list of NAME=VALUE may also be a mapping, as in [example.yaml](../config/example.yaml).
Lists may mix integers and floats.

Limits: {MAX_PROMPTS:,} prompts of {MAX_PROMPT_LENGTH} characters, and {MAX_PIXELS:,} pixels an image.
"""


def allowed_values(field: FieldInfo) -> str:
    kind: Any = field.annotation
    if is_table(field):
        return "list of NAME=VALUE"
    if get_origin(kind) is Literal:
        return ", ".join(get_args(kind))
    if get_origin(kind) is tuple:
        return "list of numbers" if holds_numbers(field) else "list of names"
    unset = _OR_UNSET if field.default is None else ""
    if limits := bounds(field):
        lowest = f"over {limits['gt']:g}, up" if "gt" in limits else f"{limits['ge']:g}"
        return f"{lowest} to {limits['le']:g}{unset}"
    return "text" if kind is str else f"true, false{unset}"


def page() -> str:
    defaults = dict(Config.defaults().parameters())
    lines = [_INTRODUCTION]
    for section, kind in SECTIONS.items():
        lines += [f"## {section.title()}", "", "| Name | Default (values) | Meaning |", "|---|---|---|"]
        for name, field in kind.model_fields.items():
            title = f"`{name}`" + (" *fixed*" if field.frozen else "")
            values = allowed_values(field).removesuffix(_OR_UNSET).removeprefix("list of ")
            shown = "" if values in _SHOWN_BY_THE_DEFAULT else f" ({values})"
            lines.append(f"| {title} | `{json.dumps(defaults[name])}`{shown} | {field.description} |")
        lines.append("")
    return "\n".join(lines)


def descriptions() -> dict[str, str]:
    """What `ros2 launch --show-args` says of each parameter."""
    defaults = {name: json.dumps(value) for name, value in Config.defaults().parameters()}
    return {
        name: f"{field.description} Values: {allowed_values(field)}. Default: {defaults[name]}."
        for name, field in FIELDS.items()
    }


if __name__ == "__main__":
    print(json.dumps(descriptions()) if "--json" in sys.argv else page(), end="")
