"""The node's own settings, and all of its parameters as one checked value. Imports no ROS."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, Literal

from pydantic import Field
from pydantic.fields import FieldInfo

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.messages.camera_info import read_calibration
from ovmono3d_core.io.messages.frame_settings import FrameSettings, require_pitch
from ovmono3d_core.io.messages.lifting import BoxSettings
from ovmono3d_core.io.messages.mapping import MapSettings
from ovmono3d_core.io.messages.topics import CameraTopics, camera_topics
from ovmono3d_core.io.parameters import from_parameter, is_table, to_parameter
from ovmono3d_core.roadside.traffic.counting import CountSettings, StudySettings
from ovmono3d_core.settings import CameraSettings, DetectorSettings, Settings
from ovmono3d_core.stream import StreamSettings


class NodeFrameSettings(FrameSettings):
    """A live camera is tracked unless the user says otherwise."""

    track: bool = Field(True, description=FrameSettings.model_fields["track"].description)


class NodeSettings(BoxSettings):
    """How the node takes images in and sends boxes out."""

    image_topic: str = Field(
        "",
        frozen=True,
        description="The camera's images, or several cameras' with commas between. Empty: the topic `image`.",
    )
    camera_info_topic: str = Field(
        "", frozen=True, description="A list, as image_topic. Empty or blank: the topic beside the image."
    )
    depth_topic: str = Field(
        "",
        frozen=True,
        description="A list, as image_topic, with a blank for none. Empty: a single camera takes `depth`.",
    )
    autostart: bool = Field(
        True, frozen=True, description="Configure and activate at start. Off: wait for a lifecycle manager."
    )
    background_key_frames: bool = Field(
        True,
        frozen=True,
        description="With track: run the networks in the background, so that every image gets boxes. Off: "
        "wait for them, as `bag detect` does.",
    )
    reliability: Literal["auto", "reliable", "best_effort"] = Field(
        "auto", description="QoS of the inputs. auto matches each topic's publishers."
    )
    max_rate: float = Field(0.0, ge=0, le=1000, description="Most frames processed a second. 0: no limit.")
    input_timeout: float = Field(
        3.0,
        ge=0.1,
        le=60,
        description="Silence after which the node warns, and clears its markers and obstacles (seconds).",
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
    collision_topic: str = Field(
        "~/collision_objects",
        frozen=True,
        min_length=1,
        description="Where the map goes as CollisionObjects. MoveIt's move_group reads /collision_object.",
    )
    view_frame: str = Field(
        "",
        description="A level frame to broadcast on the ground under the camera, for RViz.",
    )

    @property
    def period(self) -> float:
        """The least time between two frames, in seconds."""
        return 1 / self.max_rate if self.max_rate else 0.0


SECTIONS: dict[str, type[Settings]] = {
    "detector": DetectorSettings,
    "camera": CameraSettings,
    "frames": NodeFrameSettings,
    "stream": StreamSettings,
    "map": MapSettings,
    "counting": CountSettings,
    "node": NodeSettings,
}
FIELDS = {name: info for kind in SECTIONS.values() for name, info in kind.model_fields.items()}
_TOPICS = "image_topic", "camera_info_topic", "depth_topic"
# Each of several cameras may have its own value of these, as the parameter CAMERA.NAME.
PER_CAMERA = (
    *CameraSettings.model_fields,
    *(name for name in FrameSettings.model_fields if name != "fixed_frame"),
    *CountSettings.model_fields,
    "boxes_topic",
    "max_rate",
)


@dataclass(frozen=True)
class Config:
    """All of the node's settings, checked.

    Attributes:
        given: Only the values that the user set, from which the sections are built. A preset fills the rest.
        cameras: The settings of each camera by its name, which is "" if there is only one.
        topics: Those of one camera.
        calibration: The contents of camera.calibration_file.
    """

    detector: DetectorSettings
    camera: CameraSettings
    frames: NodeFrameSettings
    stream: StreamSettings
    map: MapSettings
    counting: CountSettings
    node: NodeSettings
    given: dict[str, Any] = field(default_factory=dict, compare=False)
    cameras: dict[str, "Config"] = field(default_factory=dict)
    topics: CameraTopics = camera_topics("")[0]
    calibration: Any = field(default=None, compare=False)

    @classmethod
    def defaults(cls) -> "Config":
        sections: dict[str, Any] = {section: kind() for section, kind in SECTIONS.items()}
        return cls(**sections).changed({})

    def changed(self, parameters: Mapping[str, Any]) -> "Config":
        """With these ROS parameter values in place, or an `InputError`."""
        given = self.given | {
            name: value if "." in name and value == "" else from_parameter(name, field_of(name), value)
            for name, value in parameters.items()
        }
        shared = replace(self, given=given)._with(given, parameters)
        node = shared.node
        cameras: dict[str, Config] = {}
        for topics in camera_topics(node.image_topic, node.camera_info_topic, node.depth_topic):
            own = {name: given.get(f"{topics.name}.{name}", "") for name in PER_CAMERA}
            own = {name: value for name, value in own.items() if value != ""}
            own |= {"view_frame": ""} if cameras else {}  # a frame can have only one parent
            try:
                cameras[topics.name] = shared._for_camera(topics, own, parameters)
            except InputError as error:
                raise InputError(f"{topics.name}: {error}" if topics.name else str(error)) from None
        sites = [each.frames.site_frame for each in cameras.values() if not each.frames.site_pose]
        for site in {site for site in sites if site and sites.count(site) > 1}:
            raise InputError(
                f"several cameras have site_frame {site!r}: give each its site_pose, or another name"
            )
        return replace(shared, cameras=cameras)

    def _with(self, values: Mapping[str, Any], touched: Mapping[str, Any]) -> "Config":
        """Builds anew each section that has a field in `touched`."""
        sections: dict[str, Any] = {
            section: kind(**{name: value for name, value in values.items() if name in kind.model_fields})
            for section, kind in SECTIONS.items()
            if touched.keys() & kind.model_fields.keys()
        }
        return replace(self, **sections)

    def _for_camera(self, topics: CameraTopics, own: dict[str, Any], touched: Mapping[str, Any]) -> "Config":
        config, before = self._with(self.given | own, own), self.cameras.get(topics.name)
        require_pitch(config.detector, config.camera, config.frames)
        if before is None or touched.keys() & {"calibration_file", f"{topics.name}.calibration_file"}:
            path = config.camera.calibration_file
            calibration = read_calibration(path) if path else None
        else:
            calibration = before.calibration
        return replace(config, cameras={}, topics=topics, calibration=calibration)

    def parameters(self) -> Iterator[tuple[str, Any]]:
        """The name and value of each ROS parameter. A camera's own are "" while it takes the shared value."""
        for section in SECTIONS:
            for name, value in getattr(self, section):
                yield name, to_parameter(value)
        for camera in filter(None, self.cameras):
            values = dict(self.cameras[camera].parameters())
            for name in PER_CAMERA:
                yield f"{camera}.{name}", "" if self.given.get(f"{camera}.{name}", "") == "" else values[name]

    def same_camera_as(self, other: "Config") -> bool:
        return self is other or (
            self.calibration is other.calibration
            and (self.camera, self.frames) == (other.camera, other.frames)
            and self.node.boxes_topic == other.node.boxes_topic
        )

    def same_boxes_as(self, other: "Config") -> bool:
        return self.same_camera_as(other) and (
            self.detector is other.detector or self.detector == other.detector
        )


def field_of(parameter: str) -> FieldInfo:
    """The field of a parameter's name, which may be CAMERA.NAME."""
    return FIELDS[parameter.rpartition(".")[2]]


def read_overrides(overrides: Mapping[str, Any]) -> tuple[Config, list[str]]:
    """The start-up values, and a complaint for each name that is no parameter."""
    values = {
        name: ", ".join(map(str, overrides[name]))
        for name in _TOPICS
        if isinstance(overrides.get(name), list)
    }
    cameras = camera_topics(str(values.get("image_topic", overrides.get("image_topic", ""))))
    known = [*FIELDS, *(f"{camera.name}.{name}" for camera in cameras if camera.name for name in PER_CAMERA)]
    values = {name: overrides[name] for name in known if name in overrides} | values
    tables: dict[str, dict[str, Any]] = {}
    complaints = []
    for name in sorted(overrides.keys() - values.keys()):
        # ROS flattens a mapping in a parameter file to TABLE.KEY.
        table = next((each for each in known if name.startswith(f"{each}.")), "")
        is_for_study = name.partition(".")[0] in StudySettings.model_fields  # one file may serve both
        if table and is_table(field_of(table)):
            tables.setdefault(table, {})[name.removeprefix(f"{table}.")] = overrides[name]
        elif not is_for_study:
            guesses = "".join(f" Did you mean {guess}?" for guess in get_close_matches(name, known, 1))
            complaints.append(f"There is no parameter {name}, so it is ignored.{guesses}")
    return Config.defaults().changed(tables | values), complaints


def holds_numbers(field: FieldInfo) -> bool:
    return field.annotation == tuple[float, ...]


def bounds(field: FieldInfo) -> dict[str, float]:
    """The limits of a number's field, under the keys gt, ge and le."""
    names = ("gt", "ge", "le")
    return {name: getattr(rule, name) for rule in field.metadata for name in names if hasattr(rule, name)}
