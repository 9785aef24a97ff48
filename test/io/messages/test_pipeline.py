"""Which TF frames an image's viewpoint takes, and the frames of its results."""

import logging

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.ground import up_from_angles
from ovmono3d_core.io.messages.camera_info import info_message
from ovmono3d_core.io.messages.detections import detections_from_message
from ovmono3d_core.io.messages.pipeline import CameraPipeline
from ovmono3d_core.io.messages.types import make_stored as make
from ovmono3d_core.io.messages.viewpoint import FrameSettings, locate
from ovmono3d_core.samples import demo_frame
from ovmono3d_core.settings import CameraSettings
from ovmono3d_core.stream import StreamSettings

RGB, CAMERA = demo_frame()


def pose(x=0.0, z=0.0, yaw=0.0, optical=True):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_euler("ZY", [yaw, 12], degrees=True).as_matrix(), (x, 0, z)
    if optical:
        matrix[:3, :3] = matrix[:3, :3] @ [[0, 0, 1], [-1, 0, 0], [0, -1, 0]]
    return matrix


ROBOT = {"base_footprint": pose(z=1), "base_link": pose(z=0.8), "odom": pose(7, 1, 30), "map": pose(9, 1, 50)}


def view_in(tf, header, image_frame="cam", camera=None, **frames):
    def lookup(target, _):
        if target not in tf:
            raise InputError(f"no {target}")
        return tf[target]

    info, settings = info_message(make, header, CAMERA), CameraSettings(**camera or {})
    size = CAMERA.width, CAMERA.height
    return locate("/image", image_frame, *size, info, settings, FrameSettings(**frames), lookup, lookup)


@pytest.mark.parametrize(
    ("tf", "frames", "fixed"),
    [
        (ROBOT, {}, "odom"),
        (ROBOT, {"target_frame": "map"}, "odom"),
        (ROBOT, {"fixed_frame": "map"}, "map"),
        (ROBOT, {"fixed_frame": "none", "target_frame": "odom"}, ""),
        (ROBOT, {"track": False, "fixed_frame": "nowhere"}, ""),
        (ROBOT, {"site_frame": "site"}, "site"),
        ({"map": ROBOT["map"]}, {"target_frame": "map"}, "map"),
        ({"base_link": ROBOT["base_link"]}, {"target_frame": "base_link"}, ""),
        ({}, {}, ""),
    ],
)
def test_the_fixed_frame(header, tf, frames, fixed):
    view = view_in(tf, header, **{"track": True} | frames)
    assert (view.fixed_frame, view.fixed_from_camera is None) == (fixed, not fixed)


def test_a_named_frame_must_exist_and_a_usual_one_need_not_even_fit(header):
    with pytest.raises(InputError, match="no nowhere"):
        view_in(ROBOT, header, track=True, fixed_frame="nowhere")
    body = {name: pose(z=1, optical=False) for name in ROBOT}
    view = view_in(body, header, "camera_link", track=True)
    assert (view.camera.up, view.fixed_frame) == (None, "")


def test_the_usual_frames_take_the_cameras_prefix(header):
    tf = ROBOT | {"r2/odom": pose(3, 2), "r2/base_footprint": pose(z=2)}
    view = view_in(tf, header, "r2/cam", track=True)
    assert (view.fixed_frame, view.camera.ground[3]) == ("r2/odom", 2)


def test_base_footprint_is_the_ground_unless_told_otherwise(header):
    up = up_from_angles(12)
    assert view_in(ROBOT, header).camera.ground == pytest.approx([*up, 1])
    assert view_in(ROBOT, header, camera={"camera_height": 3}).camera.ground == pytest.approx([*up, 3])
    assert view_in(ROBOT, header, camera={"camera_pitch_deg": 40}).camera.up == pytest.approx(
        up_from_angles(40)
    )
    assert view_in(ROBOT, header, ground_frame="none").camera.up is None


@pytest.mark.parametrize(
    ("height", "setting"), [(0, "ground_frame"), (-0.3, "ground_frame"), (0.3, "gravity_frame")]
)
def test_gravity_comes_from_tf_with_no_height(header, height, setting):
    camera = view_in({"level": pose(z=height)}, header, **{setting: "level"}).camera
    assert camera.up == pytest.approx(up_from_angles(12)) and camera.ground is None


@pytest.mark.parametrize("target", ["", "base_link", "odom", "map"])
def test_tracks_come_out_in_the_output_frame_and_2d_boxes_in_the_optical(detector, header, target, caplog):
    detector.configure(prompts=["motorcycle"], max_detections=1)
    view = view_in(ROBOT, header, track=True, target_frame=target, optical_frame="lens")
    alone = CameraPipeline(detector, None)(header, RGB, view)
    with caplog.at_level(logging.INFO):
        tracked = CameraPipeline(detector, StreamSettings())(header, RGB, view)
    assert "poses in 'odom'" in caplog.text

    for result in (alone, tracked):
        message = result.detections_message(make)
        assert (message.header.frame_id, message.header.stamp) == (target or "lens", header.stamp)
        expected = alone.in_camera.transformed(ROBOT.get(target, np.eye(4)))
        assert detections_from_message(message).centers == pytest.approx(expected.centers, abs=1e-3)
        assert result.detections_2d_message(make).header.frame_id == "lens"
    assert [track.id for track in tracked.tracks_message(make).tracks] == ["1"]
