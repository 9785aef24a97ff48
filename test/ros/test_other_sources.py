"""Another node's 2D boxes, which also give a roadside camera its traffic without running the network."""

import numpy as np
import pytest
import rclpy.time
from builtin_interfaces.msg import Time
from ovmono3d.msg import Crossing
from scipy.spatial.transform import Rotation
from std_msgs.msg import Header
from vision_msgs.msg import Detection2DArray

from ovmono3d_core import Camera, Detections
from ovmono3d_core.geometry.cuboid import corners, outlines, upright_rotations
from ovmono3d_core.io.messages.detections import detections_2d_message, detections_from_message
from ovmono3d_core.io.messages.geometry import nanoseconds
from ovmono3d_core.io.messages.viewpoint import level_from_camera
from ovmono3d_ros.harness import OPTICAL_FRAME
from ovmono3d_ros.messages import make

MOTORCYCLE = [[115, 75, 690, 450]]


@pytest.fixture
def send_boxes(rig):
    publisher = rig.client.node.create_publisher(Detection2DArray, "yolo", 5)
    rig.set(boxes_topic="yolo", prompts=[])
    rig.client.until(publisher.get_subscription_count)

    def send(stamp, boxes, label):
        ones = np.ones((len(boxes), 3))
        rest = ones[:, 0], boxes, ones, ones, np.tile(np.eye(3), (len(boxes), 1, 1))
        found = Detections.without_covariance([label] * len(boxes), *rest)
        publisher.publish(detections_2d_message(make, Header(stamp=stamp, frame_id=OPTICAL_FRAME), found))

    yield send
    rig.client.node.destroy_publisher(publisher)


def test_late_and_early_boxes_are_lifted_with_their_own_image(rig, send_boxes, detector):
    def lifted(stamp):
        return detections_from_message(rig.client.until(lambda: rig.answer_to([stamp])))

    expected = detector.lift(rig.rgb, rig.camera, MOTORCYCLE, ["motorbike"])
    stamp = rig.send()
    for _ in range(20):  # later frames, through another lens
        rig.client.pause(0.05 if _ else 0.5)
        rig.send(rig.image(rig.rgb[:50, :50]), rig.info(Camera(np.diag([9, 9, 1]), 50, 50)))
    send_boxes(stamp, MOTORCYCLE, "motorbike")
    assert lifted(stamp).labels == ["motorbike"]
    assert lifted(stamp).corners == pytest.approx(expected.corners)

    stamp = rig.player.header().stamp
    send_boxes(stamp, MOTORCYCLE, "motorbike")
    rig.client.pause(0.1)
    assert lifted(rig.send(stamp=stamp)).corners == pytest.approx(expected.corners)
    assert len(rig.answers) == 2 and not rig.has_said("No prompts")


def test_boxes_that_are_missing_or_match_no_image_are_reported(rig, send_boxes):
    rig.set(input_timeout=0.5)
    with rig.stream(10):
        rig.says("No 2D boxes are coming on")
        send_boxes(Time(sec=5), MOTORCYCLE, "motorbike")
        rig.says("They must carry their image's own stamp")
    assert not rig.answers


def test_traffic_lands_on_the_sites_road_until_the_pole_moves(rig, send_boxes, detector):
    rng, lens = np.random.default_rng(0), Camera([[800, 0, 370], [0, 800, 250], [0, 0, 1]], 741, 500)
    site_from_level = np.eye(4)
    site_from_level[:3] = np.column_stack([Rotation.from_rotvec([0, 0, 2]).as_matrix(), (5e5, 5e6, 0)])
    pose = site_from_level @ level_from_camera(lens.mounted(7, 12.3, 0))
    site_pose = [*pose[:3, 3].tolist(), *Rotation.from_matrix(pose[:3, :3]).as_quat().tolist()]
    rig.set(mode="roadside", camera_height=7, site_frame="junction", site_pose=site_pose)
    sent = []

    def traffic(pitch):
        camera = lens.mounted(7, pitch, 0)
        level = np.column_stack([rng.uniform((22, -6), (60, 6), (4, 2)), np.full(4, 0.75), np.ones(4)])
        centers = (level @ np.linalg.inv(level_from_camera(camera)).T)[:, :3]
        cars = corners(centers, np.tile([4.2, 1.8, 1.5], (4, 1)), upright_rotations(camera.up, np.zeros(4)))
        stamp = rig.send(info=rig.info(lens))
        sent.append(outlines(camera, cars)[0])
        send_boxes(stamp, sent[-1], "car")
        return rig.client.until(lambda: rig.answer_to([stamp])), (level @ site_from_level.T)[:, :3]

    answer, truth = traffic(12.3)
    found = detections_from_message(answer)
    assert answer.header.frame_id == "junction"
    detector.configure(mode="roadside")
    alone = detector.lift(rig.rgb, lens.mounted(7, 12.3, 0), sent[0], ["car"] * 4).transformed(pose)
    assert found.centers == pytest.approx(alone.centers, abs=0.05)
    # The picture shows no cars, so only the road places them.
    frames = [(answer, truth), *(traffic(12.3) for _ in range(7))]
    offsets = [detections_from_message(answer).centers - truth for answer, truth in frames]
    assert np.median(np.linalg.norm(offsets, axis=2)) < 1.2
    assert found.corners[..., 2].min(axis=1) == pytest.approx(0, abs=1e-6)

    warning = "do not stand on the configured ground"
    assert not rig.has_said(warning)
    assert any(traffic(18) and rig.has_said(warning) for _ in range(300))
    rig.client.until(lambda: any(warning in s.message and s.level == s.WARN for s in rig.statuses))
    assert rig.log.count(warning) == 1

    rig.set(camera_pitch_deg=-12.3)
    send_boxes(rig.send(info=rig.info(lens)), MOTORCYCLE, "car")
    rig.says("camera_pitch_deg is positive looking down")
    rig.says("disagree with site_pose")


def test_a_car_that_crosses_a_line_is_counted_once(rig, send_boxes):
    lens = Camera([[800, 0, 370], [0, 800, 250], [0, 0, 1]], 741, 500)
    camera, crossings = lens.mounted(7, 12.3, 0), rig.client.record(Crossing, "ovmono3d/crossings")
    site = {"mode": "roadside", "camera_height": 7, "camera_pitch_deg": 12.3, "site_frame": "road"}
    rig.set(**site, track=True, lines=["gate=30,-5,30,5"], lines_in_metres=True)
    blank, began = rig.image(np.full_like(rig.rgb, 90)), rig.now()

    def drive_to(x):
        center = (np.linalg.inv(level_from_camera(camera)) @ (x, 1, 0.75, 1))[None, :3]
        car = corners(center, np.array([[4.2, 1.8, 1.5]]), upright_rotations(camera.up, np.zeros(1)))
        stamp = rig.send(
            blank, rig.info(lens), rclpy.time.Time(nanoseconds=began + (x - 20) * 10**8).to_msg()
        )
        send_boxes(stamp, outlines(camera, car)[0], "car")
        rig.client.until(lambda: rig.answer_to([stamp]))

    for x in range(20, 38):
        drive_to(x)
    (crossing,) = rig.client.until(lambda: crossings)
    assert (crossing.line, crossing.direction, crossing.label, crossing.count) == (
        "gate",
        "forward",
        "car",
        1,
    )
    assert crossing.id == rig.answers[-1].detections[0].id
    assert np.isnan(crossing.speed) or crossing.speed == pytest.approx(10, rel=0.2)  # right, or unknown
    assert (nanoseconds(crossing.stamp) - began) / 1e9 == pytest.approx(1, abs=0.25)

    rig.set(lines=["gate=-30,-5,-30,5"])
    drive_to(38)
    rig.says("Nothing is counted: 'gate' is out of the camera's view")
