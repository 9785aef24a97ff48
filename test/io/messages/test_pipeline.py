"""Which TF frames an image's viewpoint takes, and the frames of its results."""

import logging

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ovmono3d_core.detections import Detections
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.ground import up_from_angles
from ovmono3d_core.io.messages.camera_info import info_message
from ovmono3d_core.io.messages.detections import detections_from_message
from ovmono3d_core.io.messages.frame_settings import FrameSettings
from ovmono3d_core.io.messages.geometry import extrapolate
from ovmono3d_core.io.messages.mapping import FramedMap, MapSettings
from ovmono3d_core.io.messages.pipeline import CameraPipeline
from ovmono3d_core.io.messages.types import make_stored as make
from ovmono3d_core.io.messages.viewpoint import locate
from ovmono3d_core.samples import demo_frame
from ovmono3d_core.settings import CameraSettings
from ovmono3d_core.stream import StreamSettings
from ovmono3d_core.tracking import Tracks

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


def test_an_unknown_velocity_is_not_drawn(detector, header):
    detector.configure(prompts=["motorcycle"], max_detections=1)
    result = CameraPipeline(detector, StreamSettings())(header, RGB, view_in({}, header, track=True))
    assert not result.tracks.velocity_known.any()
    assert result.markers_message(make).markers[-1].text == "motorcycle #1"


@pytest.mark.parametrize("seed", range(3))
def test_a_steady_motion_is_continued(seed):
    turn, shift = np.random.default_rng(seed).normal(0, 0.1, (2, 3))

    def at(time):
        matrix = ROBOT["odom"].copy()
        matrix[:3, :3] = Rotation.from_rotvec(time * turn).as_matrix() @ matrix[:3, :3]
        matrix[:3, 3] += time * shift
        return matrix

    assert extrapolate(at(0), at(1), 0.7) == pytest.approx(at(1.7))


class Mapper:
    """A camera that stands still in odom and sees one chair."""

    def __init__(self, header, **settings):
        self.map, self.header, self.seconds = FramedMap(MapSettings(**settings)), header, 0.0

    def look(self, map_from_odom=None):
        def lookup(target, source):
            if map_from_odom is None or (target, source) != ("map", "odom"):
                raise InputError("not in TF")
            return map_from_odom

        view, small = view_in(ROBOT, self.header, track=True), np.eye(3)[None] * 1e-3
        box = [[300, 200, 400, 350]], [[0, 0, 4]], [[0.5, 0.5, 0.9]], [np.linalg.inv(pose()[:3, :3])]
        chair = Detections(["chair"], [0.9], *box, small, small).transformed(view.fixed_from_camera)
        for _ in range(8):
            self.seconds += 0.3
            tracks = Tracks(chair, [1], np.zeros((1, 3)), small, seconds=self.seconds, source=1)
            self.map.update(tracks, view, self.header.stamp, None, lookup)
        return chair.centers


def test_the_map_moves_to_the_map_frame_once_tf_has_it_and_a_saved_one_waits_for_its_own(header, tmp_path):
    mapper, map_from_odom = Mapper(header, map_file=str(tmp_path / "map.json")), pose(5, optical=False)
    in_odom = mapper.look()
    assert mapper.map.map_message(make).header.frame_id == "odom"
    assert mapper.map.remembered.objects.detections.centers == pytest.approx(in_odom, abs=0.01)
    first_ids = mapper.map.remembered.objects.ids
    mapper.look(map_from_odom)
    assert mapper.map.remembered.objects.ids == first_ids
    mapper.look()  # the last transform stands
    message = mapper.map.map_message(make)
    in_map = in_odom @ map_from_odom[:3, :3].T + map_from_odom[:3, 3]
    assert message.header.frame_id == "map"
    assert detections_from_message(message).centers == pytest.approx(in_map, abs=0.01)
    mapper.map.save()

    again = Mapper(header, map_file=str(tmp_path / "map.json"))
    again.look()
    assert "does not join 'odom' to the map's 'map'" in again.map.problem
    again.look(map_from_odom)
    assert (again.map.problem, again.map.remembered.objects.ids) == ("", mapper.map.remembered.objects.ids)
    with pytest.raises(InputError, match="is in 'map', but map_frame is 'site'"):
        Mapper(header, map_file=str(tmp_path / "map.json"), map_frame="site")
