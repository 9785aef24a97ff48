"""odom and base_footprint, which the node uses unasked and never waits for."""

import numpy as np
import pytest
import rclpy
from ovmono3d.srv import Nearest
from rclpy.time import Time
from std_msgs.msg import Header
from vision_msgs.msg import Detection3DArray

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.messages.geometry import transform_message, xyz
from ovmono3d_core.io.messages.viewpoint import level_from_camera
from ovmono3d_ros.harness import BUILD_SECONDS, Client
from ovmono3d_ros.messages import LATCHED, make
from ovmono3d_ros.transforms import Transforms

tf2_ros = pytest.importorskip("tf2_ros", reason="tf2_ros comes only with a ROS distribution")


def link(parent, child, pose, stamp=0):
    return transform_message(
        make, Header(frame_id=parent, stamp=Time(nanoseconds=stamp).to_msg()), child, pose
    )


@pytest.fixture
def base(ros):
    """A node in a DDS participant of its own. Sent beside large images, TF is held up for seconds."""
    context = rclpy.Context()
    context.init(initialize_logging=False)
    node = rclpy.create_node("base", context=context)
    yield node
    node.destroy_node()
    context.shutdown()


def ahead(x):
    return np.eye(4) + x * np.eye(4, k=3)


def test_a_late_transform_is_continued_and_a_very_late_one_left_out(ros):
    with Client("/wheels") as client:
        transforms, moving = Transforms(client.node), tf2_ros.TransformBroadcaster(client.node)
        transforms.listen()

        def x_at(seconds):
            return transforms.estimate("road", "cart", int(seconds * 1e9))[0, 3]

        def has_come():
            moving.sendTransform([link("road", "cart", ahead(2.0 * s), s * 10**9) for s in (1, 2)])
            client.pause(0.1)
            return transforms._listener.buffer.all_frames_as_string()

        client.until(lambda: "cart" in has_come())
        assert (x_at(1.5), x_at(2.01), x_at(2.2)) == pytest.approx((3, 4.02, 4.4))
        for seconds in (2.3, 2.0):  # and it stays out for a while
            with pytest.raises(InputError, match="behind the images"):
                x_at(seconds)


def test_a_robots_usual_frames_are_used_with_no_setting_and_their_loss_stops_nothing(start, base):
    rig = start(track=True, max_range=4.5)
    node, frame = rig.client.node, "r7/optical"
    rig.says("Active", BUILD_SECONDS)
    rig.plug_in(frame=frame)
    mount = level_from_camera(rig.camera.mounted(1.06, 14.5, 0))
    tf2_ros.StaticTransformBroadcaster(base).sendTransform(link("r7/base_footprint", frame, mount))
    moving, maps = (
        tf2_ros.TransformBroadcaster(base),
        rig.client.record(Detection3DArray, "ovmono3d/map", LATCHED),
    )
    odometry = node.create_timer(
        0.05, lambda: moving.sendTransform(link("r7/odom", "r7/base_footprint", ahead(7.0), rig.now()))
    )
    with rig.stream(5):
        rig.says("with its poses in 'r7/odom'")
        rig.says("height 1.06 m, pitch 14.5 deg, roll 0.0 deg, from 'r7/base_footprint'")
        (remembered,) = rig.client.until(lambda: maps and maps[-1].detections)
        assert (maps[-1].header.frame_id, rig.answers[-1].header.frame_id) == ("r7/odom", frame)
        nearest = rig.client.call(Nearest, "nearest", label="motorcycle", frame_id="r7/base_footprint")
        on_robot = np.array(xyz(nearest.detection.bbox.center.position))
        assert xyz(remembered.bbox.center.position) == pytest.approx(on_robot + np.array([7, 0, 0]), abs=0.05)

        odometry.cancel()
        rig.says("Going on without 'r7/odom'")
        rig.answers.clear()
        rig.client.until(lambda: rig.answers and rig.answers[-1].detections)
    assert "No boxes" not in rig.log
