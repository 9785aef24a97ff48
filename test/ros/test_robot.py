"""Several cameras in one node, tracking by default, and the object map. A surveyed site gives the poses."""

import itertools
import time
from contextlib import ExitStack

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from ovmono3d.msg import Stats
from ovmono3d.srv import Detect, Nearest
from rcl_interfaces.srv import GetParameters, SetParameters
from rclpy.parameter import Parameter
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import PointCloud2
from std_srvs.srv import Trigger
from vision_msgs.msg import Detection3DArray
from visualization_msgs.msg import MarkerArray

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.map_file import load_map
from ovmono3d_core.io.messages.detections import detections_from_message
from ovmono3d_core.io.messages.geometry import xyz
from ovmono3d_core.io.messages.viewpoint import level_from_camera
from ovmono3d_core.samples import demo_frame
from ovmono3d_ros.harness import BUILD_SECONDS, Client, NodeProcess, Player
from ovmono3d_ros.messages import LATCHED
from ovmono3d_ros.settings import read_overrides
from ovmono3d_ros.transforms import NO_TF

RGB, CAMERA = demo_frame()
NAMES = "front", "left"


def site_pose(x):
    pose = level_from_camera(CAMERA.mounted(1.06, 14.5, 0))
    return [x, 20.0, 1.06, *Rotation.from_matrix(pose[:3, :3]).as_quat().tolist()]


class Robot:
    """Two cameras 5 cm apart that look at the motorcycle, with a little noise."""

    def __init__(self, stack, map_file):
        self.map_file = map_file
        self.settings = {
            "prompts": ["motorcycle"],
            "image_topic": "front/image_raw, left/image_raw",
            "site_frame": "garage",
            "camera_height": 1.06,
            "max_range": 4.5,
            "key_frame_interval": 0.5,
            "map_file": str(map_file),
            "front": {"site_pose": site_pose(10.0)},
            "left": {"site_pose": site_pose(10.05)},
        }
        self.node = stack.enter_context(NodeProcess("/robot", self.settings))
        self.client = client = stack.enter_context(Client("/robot", self.node))
        self.answers = {
            name: client.record(Detection3DArray, f"ovmono3d/{name}/detections") for name in NAMES
        }
        self.maps = client.record(Detection3DArray, "ovmono3d/map", LATCHED)
        self.diagnostics = client.record(DiagnosticArray, "/diagnostics")
        self.players = {
            name: Player(client, topic=f"{name}/image_raw", frame=f"{name}_lens") for name in NAMES
        }
        self.playing, self._noise = set(NAMES), itertools.cycle(range(11))
        client.node.create_timer(0.15, self._show)
        client.until(lambda: self.maps and self.maps[-1].detections, BUILD_SECONDS)
        assert client.set(key_frame_interval=4.0).successful  # or the networks would starve the tests

    def _show(self):
        rgb = RGB.copy()
        rgb[0, 0] = next(self._noise)
        for name in self.playing:
            self.players[name].show(rgb, CAMERA)

    def next_boxes(self, name, count=1):
        self.answers[name].clear()
        self.client.until(lambda: len(self.answers[name]) >= count)
        return self.answers[name][-1].detections

    def status(self, name):
        statuses = (status for array in reversed(self.diagnostics) for status in array.status)
        return next((status for status in statuses if status.name == f"robot/ovmono3d: {name}"), None)


@pytest.fixture(scope="module")
def robot(ros, tmp_path_factory):
    with ExitStack() as stack:
        yield Robot(stack, tmp_path_factory.mktemp("robot") / "map.json")


def test_two_cameras_give_one_object_one_id(robot):
    robot.client.until(lambda: robot.next_boxes("front")[0].id == robot.next_boxes("left")[0].id)
    robot.client.until(lambda: len(robot.maps[-1].detections) == 1)
    (remembered,), (seen,) = robot.maps[-1].detections, robot.next_boxes("left")
    assert (remembered.id, remembered.header.frame_id) == (seen.id, "garage")
    assert xyz(remembered.bbox.center.position) == pytest.approx((12.7, 19.8, 0.6), abs=0.6)


def test_images_between_key_frames_get_boxes_of_their_own(robot):
    stats = robot.client.record(Stats, "ovmono3d/front/stats")
    followed = robot.client.until(lambda: [message for message in stats if "network" not in message.stages])
    stamp = followed[0].header.stamp
    (answer,) = robot.client.until(lambda: [a for a in robot.answers["front"] if a.header.stamp == stamp])
    assert len(answer.detections) == 1


def test_the_map_answers_is_drawn_and_marks_a_costmap(robot):
    markers = robot.client.record(MarkerArray, "ovmono3d/map_markers", LATCHED)
    clouds = robot.client.record(PointCloud2, "ovmono3d/map_obstacles")
    nearest = robot.client.call(Nearest, "nearest", label="Motorcycle")
    center = xyz(nearest.detection.bbox.center.position)
    assert nearest.found and nearest.detection.id == robot.maps[-1].detections[0].id
    assert nearest.distance == pytest.approx(np.linalg.norm(center))
    assert robot.client.call(Nearest, "nearest", label="giraffe").message == "the map has no giraffe"
    assert "no transform from 'moon'" in robot.client.call(Nearest, "nearest", frame_id="moon").message

    robot.client.until(lambda: markers and clouds)
    assert xyz(markers[-1].markers[1].pose.position) == pytest.approx(center, abs=0.1)
    assert np.frombuffer(clouds[-1].data, "<f4").reshape(-1, 3).mean(axis=0) == pytest.approx(center, abs=0.1)


def test_a_camera_that_stops_or_fails_leaves_the_other_alone(robot):
    robot.playing = {"left"}
    robot.client.until(lambda: "No image for" in robot.status("front").message)
    assert robot.next_boxes("left")
    assert robot.client.call(Detect, "left/detect", timeout=20.0).status == Detect.Response.FOUND
    assert "front: No image for" in robot.node.log

    assert robot.client.set(**{"front.target_frame": "nowhere"}).successful
    robot.playing = set(NAMES)
    healthy = "active", f"view_frame and site_frame are not broadcast: {NO_TF}"
    try:
        robot.client.until(lambda: "to 'nowhere'" in robot.status("front").message)
        robot.client.until(lambda: robot.status("left").message in healthy)
    finally:
        assert robot.client.set(**{"front.target_frame": ""}).successful
    robot.client.until(lambda: robot.next_boxes("front")[0].id == robot.next_boxes("left")[0].id)


def test_old_prompts_and_services_go_on_while_new_prompts_are_encoded(robot):
    prompts = ["motorcycle", *(f"part {time.time_ns() % 10**6} {number}" for number in range(50))]
    parameter = Parameter("prompts", value=prompts).to_parameter_msg()
    robot.client.call(GetParameters, "get_parameters", names=["prompts"])
    change = robot.client.ask(SetParameters, "set_parameters", parameters=[parameter])
    robot.client.pause(0.1)
    (old,) = robot.client.call(GetParameters, "get_parameters", names=["prompts"]).values
    assert robot.next_boxes("front") and not change.done()
    assert old.string_array_value == ["motorcycle"]
    robot.client.until(change.done, 120)
    assert change.result().results[0].successful


def test_the_map_outlives_sigkill_until_it_is_cleared(robot):
    (number,) = (int(detection.id) for detection in robot.maps[-1].detections)
    robot.client.until(
        lambda: robot.map_file.exists() and load_map(robot.map_file)[0].objects.ids == [number]
    )
    assert "Traceback" not in robot.node.log
    robot.playing = set()
    robot.node.process.kill()

    settings = robot.settings | {"autostart": False}
    with NodeProcess("/reborn", settings) as node, Client("/reborn", node) as client:
        maps = client.record(Detection3DArray, "ovmono3d/map", LATCHED)
        loaded = client.until(lambda: maps, 60)[0]
        assert (loaded.header.frame_id, loaded.detections[0].id) == ("garage", str(number))
        assert detections_from_message(loaded).labels == ["motorcycle"]
        assert client.call(Trigger, "clear_map").message == "forgot 1"
    assert not load_map(robot.map_file)[0].objects.ids


def test_each_camera_has_its_own_settings():
    given = {
        "image_topic": ["/a/image", "/b/image"],
        "camera_height": 1,
        "b.camera_height": "2",
        "c.track": 0,
    }
    config, complaints = read_overrides(given | {"view_frame": "view"})
    assert [camera.camera.camera_height for camera in config.cameras.values()] == [1, 2]
    assert [camera.node.view_frame for camera in config.cameras.values()] == ["view", ""]
    assert "no parameter c.track" in complaints[0] and config.frames.track
    assert config.changed({"b.camera_height": ""}).cameras["b"].camera.camera_height == 1
    with pytest.raises(InputError, match="a: camera_height"):
        config.changed({"a.camera_height": -1})
    with pytest.raises(InputError, match="give each its site_pose"):
        config.changed({"site_frame": "site"})


def test_a_preset_leaves_a_value_that_the_user_set_to_the_default():
    usual = read_overrides({})[0].detector
    config, _ = read_overrides({"preset": "accurate", "weights": usual.weights})
    detector = config.changed({"prompts": ["cup"]}).detector
    assert detector.weights == usual.weights and detector.detector != usual.detector
