"""The node's own settings, and all of its parameters as one checked value. Imports no ROS."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any, Literal, NamedTuple

from pydantic import Field
from pydantic.fields import FieldInfo

from ovmono3d_core.io.messages.camera_info import read_calibration
from ovmono3d_core.io.messages.lifting import BoxSettings
from ovmono3d_core.io.messages.viewpoint import FrameSettings, require_pitch
from ovmono3d_core.io.parameters import from_parameter, is_table, to_parameter
from ovmono3d_core.settings import CameraSettings, DetectorSettings, Settings


class NodeSettings(BoxSettings):
    """How the node takes images in and sends boxes out."""

    autostart: bool = Field(
        True, frozen=True, description="Configure and activate at start. Off: wait for a lifecycle manager."
    )
    reliability: Literal["auto", "reliable", "best_effort"] = Field(
        "auto", description="QoS of the inputs. auto matches each topic's publishers."
    )
    max_rate: float = Field(0.0, ge=0, le=1000, description="Most frames processed a second. 0: no limit.")
    input_timeout: float = Field(
        3.0, ge=0.1, le=60, description="Silence after which the node warns and clears its markers (seconds)."
    )
    sync_timeout: float = Field(
        0.2, ge=0, le=1, description="Longest wait for an image's own CameraInfo or depth (seconds)."
    )
    tf_timeout: float = Field(
        0.5, ge=0, le=5, description="Longest wait for a transform at an image's stamp (seconds)."
    )
    depth_tolerance: float = Field(
        0.05, ge=0, le=1, description="Largest gap between the stamps of an image and its depth (seconds)."
    )
    obstacle_spacing: float = Field(
        0.05, ge=0.005, le=1, description="Distance between the points of ~/obstacles (metres)."
    )
    view_frame: str = Field(
        "",
        description="If set, a level frame of this name is broadcast on the ground under the camera, "
        "for RViz's fixed frame.",
    )


SECTIONS: dict[str, type[Settings]] = {
    "detector": DetectorSettings,
    "camera": CameraSettings,
    "frames": FrameSettings,
    "node": NodeSettings,
}
FIELDS = {name: field for kind in SECTIONS.values() for name, field in kind.model_fields.items()}


class Config(NamedTuple):
    detector: DetectorSettings
    camera: CameraSettings
    frames: FrameSettings
    node: NodeSettings
    calibration: Any = None  # the contents of camera.calibration_file

    @classmethod
    def defaults(cls) -> "Config":
        return cls(DetectorSettings(), CameraSettings(), FrameSettings(), NodeSettings())

    def changed(self, parameters: Mapping[str, Any]) -> "Config":
        """With these ROS parameter values in place, or an `InputError`."""
        parts = {}
        for section, kind in SECTIONS.items():
            names = parameters.keys() & kind.model_fields.keys()
            changes = {name: from_parameter(name, FIELDS[name], parameters[name]) for name in names}
            parts[section] = getattr(self, section).replace(**changes) if names else getattr(self, section)
        require_pitch(parts["detector"], parts["camera"], parts["frames"])
        if "calibration_file" in parameters:
            path = parts["camera"].calibration_file
            parts["calibration"] = read_calibration(path) if path else None
        return self._replace(**parts)

    def parameters(self) -> Iterator[tuple[str, Any]]:
        for section in SECTIONS:
            for name, value in getattr(self, section):
                yield name, to_parameter(value)

    def same_boxes_as(self, other: "Config") -> bool:
        same_source = (
            self.calibration is other.calibration and self.node.boxes_topic == other.node.boxes_topic
        )
        return same_source and self[:3] == other[:3]


def read_overrides(overrides: Mapping[str, Any]) -> tuple[Config, list[str]]:
    """The start-up values, and a complaint for each name that is no parameter."""
    values = {name: value for name, value in overrides.items() if name in FIELDS}
    tables: dict[str, dict[str, Any]] = {}
    complaints = []
    for name in sorted(overrides.keys() - values.keys()):
        table, _, key = name.partition(".")  # how ROS flattens a mapping in a parameter file
        if table in FIELDS and is_table(FIELDS[table]):
            tables.setdefault(table, {})[key] = overrides[name]
        else:
            guesses = "".join(f" Did you mean {guess}?" for guess in get_close_matches(name, FIELDS, 1))
            complaints.append(f"There is no parameter {name}, so it is ignored.{guesses}")
    return Config.defaults().changed(tables | values), complaints


def holds_numbers(field: FieldInfo) -> bool:
    return field.annotation == tuple[float, ...]


def bounds(field: FieldInfo) -> dict[str, float]:
    """Those of gt, ge and le that a number has."""
    names = ("gt", "ge", "le")
    return {name: getattr(rule, name) for rule in field.metadata for name in names if hasattr(rule, name)}
