"""Starts the detector, and on request RViz and a bag. Every parameter of the node is an argument.

`ros2` runs this file outside the virtual environment, so it imports nothing of the package.
"""

import json
import re
import subprocess
from difflib import get_close_matches
from pathlib import Path

from ament_index_python import PackageNotFoundError, get_package_prefix
from launch.actions import (
    DeclareLaunchArgument,
    ExecuteProcess,
    GroupAction,
    IncludeLaunchDescription,
    OpaqueFunction,
    RegisterEventHandler,
)
from launch_ros.actions import LifecycleNode, Node
from launch_ros.event_handlers import OnStateTransition
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchDescription

CONFIG = Path(__file__).parents[1] / "config"
TOPICS = {  # short for the parameters NAME_topic
    "image": "Image or CompressedImage topic. Several cameras: a list with commas",
    "camera_info": "CameraInfo topic, if it is not the one beside the image",
    "depth": "Depth topic: registered to the image, or with its own CameraInfo and TF",
}
OTHERS = {
    "params_file": "Parameter file; arguments override it",
    "namespace": "Namespace of the node",
    "rviz": "true to open RViz with the package's layout",
    "bag": "Bag to play once the detector is active",
    "use_sim_time": "true to follow /clock, as with bag:=",
}
READ_BY_LAUNCH = (
    "launch-prefix",
    "launch-prefix-filter",
    "emulate_tty",
    "sigterm_timeout",
    "sigkill_timeout",
)
VIEW_FRAME = "ovmono3d_view"


def _node_parameters():
    """Each parameter's description, from the interpreter that will run the node."""
    command = ["python3", "-m", "ovmono3d_ros.reference", "--json"]
    asked = subprocess.run(command, capture_output=True, text=True, cwd=CONFIG)
    if asked.returncode:
        reason = asked.stderr.strip().rpartition("\n")[2]
        raise RuntimeError(
            f"python3 cannot run the node ({reason}). "
            "Activate its virtual environment: source .venv/bin/activate"
        )
    return json.loads(asked.stdout)


def _is_top_level(context):
    """Whether `ros2 launch` was given this file, and not one that includes it."""
    root = getattr(getattr(context.locals, "event", None), "launch_description", LaunchDescription())
    return any(
        isinstance(entity, IncludeLaunchDescription)
        and Path(entity.launch_description_source.location).resolve() == Path(__file__).resolve()
        for entity in root.entities
    )


def _refuse_unknown(context, known):
    # An including file has arguments of its own, which launch does not tell apart from ours.
    if not _is_top_level(context):
        return
    for name in (argument.partition(":=")[0] for argument in context.argv):
        if name not in known and name not in READ_BY_LAUNCH:
            guess = "".join(f" Did you mean {match}?" for match in get_close_matches(name, known, 1))
            raise ValueError(f"There is no launch argument {name}.{guess} --show-args lists them all.")


def _existing(given, name):
    path = Path(given[name]).expanduser().resolve()
    if not path.exists():
        raise FileNotFoundError(f"{name}: {path} does not exist")
    return path


def _is_true(given, name):
    if given[name].lower() not in ("true", "1", "false", "0", ""):
        raise ValueError(f"{name} must be true or false, not {given[name]!r}")
    return given[name].lower() in ("true", "1")


def _is_roadside(file):
    return re.search(rb"^\s*mode:\W*roadside", file.read_bytes(), re.MULTILINE)


def _rviz(given, layout, sim_time):
    try:
        get_package_prefix("rviz2")
    except PackageNotFoundError:
        raise RuntimeError("rviz:=true needs RViz: sudo apt install ros-$ROS_DISTRO-rviz2") from None
    return Node(
        package="rviz2",
        executable="rviz2",
        namespace=given["namespace"],
        arguments=["-d", str(layout), "-f", given["view_frame"]],
        parameters=[{"use_sim_time": sim_time}],
    )


def _bag_player(given, detector):
    """Waits for the detector: a first start builds the engine, which would outlast a short bag."""
    command = ["ros2", "bag", "play", str(_existing(given, "bag")), "--clock", "--delay", "2"]
    play = ExecuteProcess(cmd=command, output="screen")
    return RegisterEventHandler(
        OnStateTransition(
            target_lifecycle_node=detector, goal_state="active", entities=[play], handle_once=True
        )
    )


def _actions(context, parameters):
    # A camera's own setting, such as front.camera_height, cannot be declared. The node checks the camera.
    own = [name for name in context.launch_configurations if name.rpartition(".")[2] in parameters]
    parameters = [*parameters, *own]
    given = {name: context.launch_configurations[name] for name in (*TOPICS, *OTHERS, *parameters)}
    _refuse_unknown(context, given)
    given |= {f"{name}_topic": given[name] for name in TOPICS if given[name]}
    with_rviz = _is_true(given, "rviz")
    if with_rviz:
        given["view_frame"] = given["view_frame"] or VIEW_FRAME
    # As text, so that a prompt such as "no" or "7" stays one. The node converts the others.
    values = {name: ParameterValue(given[name], value_type=str) for name in parameters if given[name]}
    sim_time = _is_true(given, "use_sim_time") if given["use_sim_time"] else bool(given["bag"])
    if sim_time or given["use_sim_time"]:
        values["use_sim_time"] = sim_time
    files = [_existing(given, "params_file")] if given["params_file"] else []
    roadside = given["mode"] == "roadside" if given["mode"] else any(map(_is_roadside, files))
    if roadside:
        files.insert(0, CONFIG / "roadside.yaml")

    detector = LifecycleNode(
        package="ovmono3d",
        executable="detector_node",
        name="ovmono3d",
        namespace=given["namespace"],
        parameters=[*files, values],
        output="screen",
    )
    actions = [_bag_player(given, detector), detector] if given["bag"] else [detector]
    if with_rviz:
        actions.append(_rviz(given, CONFIG / ("roadside.rviz" if roadside else "ovmono3d.rviz"), sim_time))
    return actions


def generate_launch_description():
    parameters = _node_parameters()
    arguments = [
        DeclareLaunchArgument(name, default_value="", description=description)
        for name, description in (TOPICS | OTHERS | parameters).items()
    ]
    # Scoped, or these empty defaults would replace those of whatever is included next, such as Nav2's.
    return LaunchDescription(
        [GroupAction([*arguments, OpaqueFunction(function=_actions, args=[parameters])])]
    )
