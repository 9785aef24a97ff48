"""Each parameter in words: for its descriptor, for docs/parameters.md, and (--json) for the launch file."""

import json
import sys
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from ovmono3d_core.io.parameters import is_table
from ovmono3d_core.limits import MAX_PIXELS, MAX_PROMPT_LENGTH, MAX_PROMPTS
from ovmono3d_ros.settings import FIELDS, SECTIONS, Config, bounds, holds_numbers

_INTRODUCTION = f"""# Parameters

<!-- Written by `make docs` from the settings classes. -->

These are the node's parameters, and each is a launch argument too. Those under Detector are also the
keywords of `Detector`, and the commands take the same names as options (`--score-threshold`). All change
while the node runs, except those marked *fixed*. A bad value is refused with the reason, and the old one
stays.

```bash
ros2 param set /ovmono3d prompts "[forklift, pallet]"
ros2 param set /ovmono3d prompt_thresholds "[pallet=0.2]"
ros2 param set /ovmono3d sizes '["forklift=2.5,1.2,2.1", "pallet=1.2,0.8,0.144"]'
ros2 param set /ovmono3d region "[0, 400, 1920, 400, 1920, 1080, 0, 1080]"
ros2 param set /ovmono3d camera_height '""'    # unset
```

In a parameter file, `sizes` and `prompt_thresholds` may also be mappings, as in
[config/example.yaml](../config/example.yaml). A name there that is no parameter is reported. A list may
mix integers and floats, which ROS itself refuses.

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
    unset = ', or "" for unset' if field.default is None else ""
    if limits := bounds(field):
        lowest = f"over {limits['gt']:g}, up" if "gt" in limits else f"{limits['ge']:g}"
        return f"{lowest} to {limits['le']:g}{unset}"
    return "text" if kind is str else f"true, false{unset}"


def page() -> str:
    defaults = dict(Config.defaults().parameters())
    lines = [_INTRODUCTION]
    for section, kind in SECTIONS.items():
        lines += [f"## {section.title()}", "", "| Name | Default | Values | Meaning |", "|---|---|---|---|"]
        for name, field in kind.model_fields.items():
            title = f"`{name}`" + (" *fixed*" if field.frozen else "")
            default = json.dumps(defaults[name])
            lines.append(f"| {title} | `{default}` | {allowed_values(field)} | {field.description} |")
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
