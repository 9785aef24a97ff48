from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera, Distortion
from ovmono3d_core.geometry.ground import up_from_angles
from ovmono3d_core.io.messages.camera_info import (
    camera_from_info,
    camera_info_topic,
    info_message,
    read_calibration,
)
from ovmono3d_core.io.messages.frame_settings import FrameSettings
from ovmono3d_core.io.messages.types import make_stored
from ovmono3d_core.io.messages.viewpoint import describe_mount, locate
from ovmono3d_core.settings import CameraSettings

FILE = Path(__file__).with_name("calibration.yaml")
BODY_FROM_OPTICAL = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])


@pytest.fixture
def info():
    return read_calibration(FILE)


def test_raw_images_use_k_and_d_and_rectified_ones_p(info):
    raw, rectified = (camera_from_info(info, 1280, 720, flag) for flag in (False, True))
    assert (raw.K[0].tolist(), raw.distortion) == (
        [900.5, 0, 650.25],
        Distortion((-0.25, 0.08, 1e-3, -2e-4, 0)),
    )
    assert (rectified.K[0].tolist(), rectified.distortion) == ([800.5, 0, 640.5], None)


@pytest.mark.parametrize("seed", range(20))
def test_a_point_lands_on_the_same_scene_pixel_after_roi_binning_and_resizing(info, seed):
    rng = np.random.default_rng(seed)
    point, full = np.append(rng.uniform(-1, 1, 2), 4), camera_from_info(info, 1280, 720, False)
    offset, size, binning = rng.integers(0, 200, 2), 24 * rng.integers(5, 20, 2), rng.integers(1, 4, 2)
    info.roi = SimpleNamespace(x_offset=offset[0], y_offset=offset[1], width=size[0], height=size[1])
    info.binning_x, info.binning_y = binning
    resize = rng.choice([0.5, 1, 2])
    camera = camera_from_info(info, *(size / binning * resize).astype(int), False)
    np.testing.assert_allclose(camera.project(point), (full.project(point) - offset) / binning * resize)


@pytest.mark.parametrize(
    "lens", [None, Distortion((0.1, 0, 0, 0, 0, 0.2, 0, 0)), Distortion((0, 0, 0, 0), fisheye=True)]
)
def test_lenses_survive_the_wire(lens, header, over_the_wire):
    camera = Camera([[500, 0, 320], [0, 510, 240], [0, 0, 1]], 640, 480, distortion=lens)
    back = camera_from_info(over_the_wire(info_message(make_stored, header, camera)), 640, 480, False)
    assert (back.K.tolist(), back.distortion) == (camera.K.tolist(), lens)


def test_ros_1_field_names_and_a_fisheye_padded_to_five(info):
    info.distortion_model, info.d = "equidistant", [0.1, 0.2, 0.3, 0, 0]
    ros1 = SimpleNamespace(**{name.upper() if len(name) == 1 else name: v for name, v in vars(info).items()})
    assert camera_from_info(ros1, 1280, 720, False).distortion == Distortion((0.1, 0.2, 0.3, 0), fisheye=True)


@pytest.mark.parametrize(
    ("change", "rectified", "reason"),
    [
        ({"k": np.zeros(9)}, False, "not calibrated"),
        ({"k": np.full(9, np.nan)}, False, "not finite"),
        ({"p": np.zeros(12)}, True, "P is zero"),
        ({"distortion_model": "double_sphere"}, False, "double_sphere"),
        ({"height": 960}, False, "1280x720 but the calibration is for 1280x960"),
    ],
)
def test_unusable_calibrations_are_refused(info, change, rectified, reason):
    vars(info).update(change)
    with pytest.raises(InputError, match=reason):
        camera_from_info(info, 1280, 720, rectified)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_calibration_saved_on_windows(encoding, tmp_path, info):
    (path := tmp_path / "saved.yaml").write_text(FILE.read_text(), encoding, newline="\r\n")
    assert read_calibration(path).k.tolist() == info.k.tolist()


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("camera_matrix", "lens", "has no 'camera_matrix'"),
        ("900.5", "900,5", "camera_matrix has 10 numbers"),
        ("0.08", "0,08", "6 coefficients"),
        ("900.5", "0", "not calibrated"),
        ("1280", "wide", "wide"),
        ("1280", "0", "image size"),
        ("rows: 3", "rows: [", "line"),
    ],
)
def test_a_bad_calibration_file_is_named_with_its_fault(old, new, reason, tmp_path):
    (path := tmp_path / "bad.yaml").write_text(FILE.read_text().replace(old, new))
    with pytest.raises(InputError, match=rf"bad\.yaml.*{reason}"):
        read_calibration(path)


@pytest.mark.parametrize("image", ["/front/image_raw", "/front/image_rect/compressed"])
def test_camera_info_is_beside_the_image(image):
    assert camera_info_topic(image) == "/front/camera_info"


def view_from(info, frame, pitch=0, roll=0, optical=True, camera=None, **frames):
    pose = np.eye(4)
    body = Rotation.from_euler("ZYX", [70, pitch, roll], degrees=True).as_matrix()
    pose[:3, :3], pose[:3, 3] = body @ BODY_FROM_OPTICAL if optical else body, (3, 4, 1.2)
    settings = CameraSettings(**camera or {}), FrameSettings(**frames)
    return locate("/image", frame, 1280, 720, info, *settings, lambda *_: pose)


@pytest.mark.parametrize(("pitch", "roll"), [(0, 0), (25, 5), (-30, 0), (90, 0), (10, 180), (0, 90)])
def test_tf_and_angles_describe_the_same_ground(info, pitch, roll):
    view = view_from(info, "cam_optical", pitch, roll, ground_frame="base_link", ground_offset=0.3)
    np.testing.assert_allclose(view.camera.ground, [*up_from_angles(pitch, roll), 1.5], atol=1e-9)
    assert (view.output_frame, view.output_from_camera) == ("cam_optical", None)


@pytest.mark.parametrize("pitch", [-20, 0, 30, 80])
@pytest.mark.parametrize("parameter", ["ground_frame", "target_frame"])
def test_a_body_frame_is_caught(info, pitch, parameter):
    with pytest.raises(InputError, match=r"body frame.*Set optical_frame"):
        view_from(info, "camera_link", pitch, optical=False, **{parameter: "odom"})
    assert (
        view_from(info, "camera_link", pitch, optical_frame="lens", **{parameter: "odom"}).optical_frame
        == "lens"
    )
    assert view_from(info, "cam0", pitch, **{parameter: "odom"}).optical_frame == "cam0"


def test_a_tool_frame_along_the_optical_axis_is_a_fair_target(info):
    assert view_from(info, "cam0", optical=False, target_frame="tool0").output_frame == "tool0"


@pytest.mark.parametrize(
    ("topic", "fx"), [("/cam/image_rect_color", 800.5), ("/direction_1/image_raw", 900.5)]
)
def test_the_topic_name_says_whether_it_is_rectified(info, topic, fx):
    assert locate(topic, "cam", 1280, 720, info, CameraSettings(), FrameSettings(), None).camera.K[0, 0] == fx


def test_a_ground_that_cannot_be(info):
    with pytest.raises(InputError, match=r"0\.80 m below the ground"):
        view_from(info, "cam", ground_frame="odom", ground_offset=-2)
    with pytest.raises(InputError, match="gives the camera's tilt"):
        view_from(info, "cam", camera={"camera_pitch_deg": 3}, ground_frame="odom")


def test_the_mount_in_words(info):
    view = view_from(info, "cam", 12, camera={"camera_height": 2}, ground_frame="imu")
    assert describe_mount(view.camera) == "height 2.00 m, pitch 12.0 deg, roll 0.0 deg"
