"""TF, the launch file and the `ros2` command, where a ROS distribution provides them."""

import os
import signal
import subprocess
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from builtin_interfaces.msg import Time as Stamp
from geometry_msgs.msg import Quaternion, Transform, TransformStamped, Vector3
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from ovmono3d.srv import Detect
from rcl_interfaces.srv import GetParameters
from rclpy.time import Time
from scipy.spatial.transform import Rotation
from std_msgs.msg import Header
from vision_msgs.msg import Detection3DArray

from ovmono3d_core.io.messages.detections import detections_from_message
from ovmono3d_core.io.messages.geometry import transform_matrix, xyz
from ovmono3d_core.io.messages.images import byte_array
from ovmono3d_core.samples import demo_frame
from ovmono3d_ros.harness import OPTICAL_FRAME, Client, Player

tf2_ros = pytest.importorskip("tf2_ros", reason="tf2_ros comes only with a ROS distribution")

OPTICAL = Rotation.from_matrix([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])
PITCH = Rotation.from_euler("y", 12, degrees=True)


def link(parent, child, x=0.0, z=0.0, turn=None, stamp=None):
    rotation = Quaternion(**dict(zip("xyzw", (turn or Rotation.identity()).as_quat().tolist(), strict=True)))
    return TransformStamped(
        header=Header(frame_id=parent, stamp=stamp or Stamp()),
        child_frame_id=child,
        transform=Transform(translation=Vector3(x=x, z=z), rotation=rotation),
    )


@pytest.fixture(scope="module")
def odometry(_shared_rig):
    """A camera 1 m up and pitched 12 degrees on a robot, and a function that moves the robot."""
    node = _shared_rig.client.node
    tf2_ros.StaticTransformBroadcaster(node).sendTransform(
        [
            link("base_footprint", "base_link", z=0.2),
            link("base_link", "camera_link", z=0.8, turn=PITCH),
            link("camera_link", OPTICAL_FRAME, turn=OPTICAL),
        ]
    )
    moving = tf2_ros.TransformBroadcaster(node)
    return lambda x, stamp: moving.sendTransform(link("odom", "base_footprint", x=x, stamp=stamp))


@pytest.mark.usefixtures("odometry")
def test_the_ground_from_tf_and_its_two_usual_mistakes(rig):
    rig.set(camera_height=1.0, camera_pitch_deg=12.0, camera_roll_deg=0.0)
    expected = rig.boxes()
    rig.set(camera_height="", camera_pitch_deg="", camera_roll_deg="", ground_frame="base_footprint")
    np.testing.assert_allclose(rig.boxes().centers, expected.centers, atol=1e-4)

    rig.set(ground_frame="base_link")
    rig.answer()
    rig.says("ground_frame 'base_link' is 0.20 m above 'base_footprint'")
    rig.set(ground_offset=0.2)
    rig.refuses("looks like a body frame", image=rig.image(frame_id="camera_link"))
    rig.set(optical_frame=OPTICAL_FRAME)
    found = rig.boxes(image=rig.image(frame_id="camera_link"))
    np.testing.assert_allclose(found.centers, expected.centers, atol=1e-4)


def test_the_target_frame_is_that_of_the_images_stamp(rig, odometry):
    rig.set(ground_frame="base_footprint", max_range=8, max_detections=1)
    seen = rig.boxes()
    rig.set(target_frame="base_footprint")
    on_robot = rig.boxes(stamp=Stamp())  # a static transform needs no stamp
    np.testing.assert_allclose(
        on_robot.centers, (PITCH * OPTICAL).apply(seen.centers) + np.array([0, 0, 1]), atol=1e-6
    )
    np.testing.assert_allclose(on_robot.sizes, seen.sizes)

    rig.set(target_frame="odom", tf_timeout=5.0)
    stamp = rig.send(stamp=Stamp(sec=1005))
    rig.client.pause(0.5)  # TF is late
    odometry(0.0, Stamp(sec=1004))
    odometry(4.0, Stamp(sec=1008))
    answer = rig.client.until(lambda: rig.answer_to([stamp]))
    assert answer.header.frame_id == "odom"
    np.testing.assert_allclose(
        detections_from_message(answer).centers, on_robot.centers + np.array([1, 0, 0]), atol=1e-6
    )

    rig.set(tf_timeout=0.1)
    rig.refuses("extrapolation into the future", stamp=Stamp(sec=1009))
    rig.refuses("the stamp is zero, and that transform is not static", stamp=Stamp())

    rig.send(stamp=Stamp(sec=1010))
    rig.client.pause(0.2)
    # The bag loops: the last lap's transforms are void.
    timer = rig.client.node.create_timer(0.1, lambda: [odometry(50.0, Stamp(sec=s)) for s in (1004, 1006)])
    assert rig.boxes(stamp=Stamp(sec=1005)).centers[0, 0] == pytest.approx(on_robot.centers[0, 0] + 50)
    rig.client.node.destroy_timer(timer)


def test_a_still_object_stays_put_and_the_service_answers_in_any_frame(rig, odometry):
    rig.set(target_frame="odom", ground_frame="base_footprint", track=True, max_range=8)
    with rig.stream(5):
        timer = rig.client.node.create_timer(0.05, lambda: odometry(7.0, rig.player.header().stamp))
        rig.client.until(lambda: len(rig.answers) >= 3)
        response = rig.client.call(Detect, "detect", frame_id="base_footprint", timeout=20.0)
        rig.client.node.destroy_timer(timer)
    assert response.status == response.FOUND, response.message
    first, last = rig.answers[0].detections[0], rig.answers[-1].detections[0]
    assert (first.id, response.detections.header.frame_id) == (last.id, "base_footprint")
    on_robot = detections_from_message(response.detections).centers[0]
    np.testing.assert_allclose(xyz(last.bbox.center.position), on_robot + np.array([7, 0, 0]), atol=0.02)


@pytest.mark.usefixtures("odometry")
def test_the_first_request_for_a_frame_waits_for_tf(rig):
    for label in ("deactivate", "activate"):  # forgets TF
        assert rig.client.call(ChangeState, "change_state", transition=Transition(label=label)).success
    rig.set(tf_timeout=0, prompts=[])  # only the request runs the networks
    with rig.stream(10):
        response = rig.client.call(Detect, "detect", prompts=["motorcycle"], frame_id="base_link")
    assert response.status == response.FOUND, response.message


def test_the_view_frame_lies_on_the_ground_under_the_camera(rig):
    listener = tf2_ros.TransformListener(tf2_ros.Buffer(), rig.client.node)
    rig.set(view_frame="view", camera_height=1.0, camera_pitch_deg=12.0)
    rig.answer()
    rig.client.until(lambda: listener.buffer.can_transform("view", OPTICAL_FRAME, Time()))
    pose = transform_matrix(listener.buffer.lookup_transform("view", OPTICAL_FRAME, Time()).transform)
    np.testing.assert_allclose(
        pose[:3], np.column_stack([(PITCH * OPTICAL).as_matrix(), (0, 0, 1)]), atol=1e-9
    )


def test_depth_from_another_camera_is_reprojected(start, detector):
    rig = start(remaps=["depth:=depth/image_rect"], sync_timeout=1.0, ground_frame="none")
    rig.plug_in()
    sensor, (height, width) = Player(rig.client, topic="depth/image_rect"), rig.rgb.shape[:2]
    tf2_ros.StaticTransformBroadcaster(rig.client.node).sendTransform(link(OPTICAL_FRAME, "behind", z=-0.5))
    millimetres = byte_array(np.full((height, width), 4000, np.uint16))

    def show_all():
        header = Header(stamp=rig.send(), frame_id="behind")
        sensor.images.publish(rig.image(header=header, encoding="16UC1", step=2 * width, data=millimetres))
        sensor.infos.publish(rig.info(header=header))

    rig.client.until(sensor.images.get_subscription_count)
    rig.client.node.create_timer(1.0, show_all)
    rig.client.until(lambda: len(rig.answers) >= 2, 60)
    expected = detector(rig.rgb, rig.camera, np.full((height, width), 3.5), ["motorcycle"])
    np.testing.assert_allclose(detections_from_message(rig.answers[-1]).centers, expected.centers, atol=0.01)


@contextmanager
def launched(tmp_path, namespace, **arguments):
    """A client of a node that `ros2 launch` started, and the answers to a camera that streams to it."""
    pytest.importorskip("ros2launch", reason="`ros2 launch` comes only with a ROS distribution")
    arguments |= {"namespace": namespace, "image": "front/image_raw"}
    command = ["ros2", "launch", "ovmono3d", "detect.launch.py", *(f"{k}:={v}" for k, v in arguments.items())]
    environment = os.environ | {"ROS_LOG_DIR": str(tmp_path)}
    # A job that a script puts in the background inherits an ignored SIGINT, and `ros2 launch` keeps it so.
    hear_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with (
        subprocess.Popen(command, env=environment, preexec_fn=hear_sigint) as launch,
        Client(f"/{namespace}") as client,
    ):
        try:
            player, frame = Player(client, topic="front/image_raw"), demo_frame()
            client.node.create_timer(0.5, lambda: player.show(*frame))
            yield client, client.record(Detection3DArray, "ovmono3d/detections")
        finally:
            launch.send_signal(signal.SIGINT)
    assert launch.returncode == 0


def last_labels(answers):
    return set(detections_from_message(answers[-1]).labels) if answers else set()


@pytest.mark.usefixtures("_shared_rig")
def test_ros2_launch_and_ros2_param_set(tmp_path):
    example = Path(__file__).parents[2] / "config/example.yaml"
    arguments = {"prompts": "motorcycle, no, Stühle, pallet", "camera_height": "1", "params_file": example}
    arguments |= {"threads": "1", "max_rate": "2.0", "max_range": "15", "autostart": "true"}
    with launched(tmp_path, "launched", **arguments) as (client, answers):
        client.until(lambda: "motorcycle" in last_labels(answers), 90)
        names = ["prompts", "camera_height", "sizes"]
        prompts, height, sizes = client.call(GetParameters, "get_parameters", names=names).values
        assert prompts.string_array_value == ["motorcycle", "no", "Stühle", "pallet"]
        assert (height.double_value, sizes.string_array_value) == (1, ["pallet=1.2,0.8,0.144"])
        names = ["threads", "max_rate", "max_range"]
        threads, rate, farthest = client.call(GetParameters, "get_parameters", names=names).values
        assert (threads.integer_value, rate.double_value, farthest.double_value) == (1, 2, 15)

        set_param = ["ros2", "param", "set", "--no-daemon", "--spin-time", "4", "/launched/ovmono3d"]
        subprocess.run([*set_param, "prompts", "[cardboard box, forklift]"], check=True, timeout=60)
        client.until(lambda: last_labels(answers) == {"cardboard box"})
        subprocess.run([*set_param, "region", "[0, 0, 9.5, 0, 9, 9]"], check=True, timeout=60)
        client.until(lambda: not last_labels(answers))


@pytest.mark.usefixtures("_shared_rig")
def test_a_roadside_launch_broadcasts_the_site(tmp_path):
    mount = {"camera_height": "1.06", "camera_pitch_deg": "12"}
    arguments = {"mode": "roadside", "prompts": "[motorcycle]", "region": "0,300, 741,300, 370,900.5"}
    with launched(tmp_path, "pole", optical_frame="pole_camera", **arguments, **mount) as (client, answers):
        buffer = tf2_ros.TransformListener(tf2_ros.Buffer(), client.node).buffer
        client.until(lambda: last_labels(answers) == {"motorcycle"}, 90)
        assert answers[-1].header.frame_id == "site" and answers[-1].detections[0].id
        assert detections_from_message(answers[-1]).corners[0, :, 2].min() == pytest.approx(0, abs=0.01)

        def camera_in(site):
            client.until(lambda: buffer.can_transform(site, "pole_camera", Time()))
            return transform_matrix(buffer.lookup_transform(site, "pole_camera", Time()).transform)[:3]

        turn = PITCH * OPTICAL
        assert camera_in("site") == pytest.approx(np.column_stack([turn.as_matrix(), (0, 0, 1.06)]))
        assert client.set(
            site_frame="survey", site_pose=[5e5, 5e6, 1.06, *turn.as_quat().tolist()]
        ).successful
        assert camera_in("survey") == pytest.approx(np.column_stack([turn.as_matrix(), (5e5, 5e6, 1.06)]))
