import cv2
import numpy as np
import pytest

from ovmono3d_core import Camera, Distortion
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.cuboid import upright_rotations
from ovmono3d_core.geometry.ground import angles_from_up, up_from_angles

K = np.array([[500.0, 0, 320], [0, 510, 240], [0, 0, 1]])
LENSES = [None, [-0.28, 0.09, 0.001, -0.002, 0.0], Distortion((0.02, -0.01, 0.003, 0.0), fisheye=True)]


@pytest.mark.parametrize("distortion", LENSES)
def test_a_ray_projects_to_its_pixel(distortion):
    camera = Camera(K, 640, 480, distortion=distortion)
    pixels = np.random.default_rng(0).uniform(0, (640, 480), (200, 2))
    assert camera.project(7 * camera.rays(pixels)) == pytest.approx(pixels, abs=1e-3)


@pytest.mark.parametrize(("count", "fisheye"), [(4, True), *((count, False) for count in (4, 5, 8, 12, 14))])
def test_each_lens_model_projects_as_opencv_does(count, fisheye):
    rng = np.random.default_rng(count)
    for coefficients in rng.uniform(-0.1, 0.1, (10, count)):
        points = np.vstack([(0, 0, 1), rng.uniform((-1, -1, 1), (1, 1, 3), (20, 3))])
        opencv = cv2.fisheye if fisheye else cv2
        expected = opencv.projectPoints(points[:, None], np.zeros(3), np.zeros(3), K, coefficients)[0][:, 0]
        camera = Camera(K, 640, 480, distortion=Distortion(tuple(coefficients), fisheye))
        assert camera.project(points) == pytest.approx(expected, abs=1e-6)


def test_a_plain_fisheye_maps_angle_to_radius():
    camera = Camera(K, 640, 480, distortion=Distortion((0, 0, 0, 0), fisheye=True))
    assert camera.project(np.array([np.sin(0.6), 0, np.cos(0.6)])) == pytest.approx([320 + 500 * 0.6, 240])


def test_points_behind_the_camera_have_no_pixel():
    assert np.isnan(Camera(K, 640, 480).project(np.array([0.0, 0, -1]))).all()


def test_looking_down_raises_the_horizon_and_rolling_right_lowers_the_right_side():
    assert up_from_angles(0) == pytest.approx([0, -1, 0])
    assert up_from_angles(90) == pytest.approx([0, 0, -1])
    assert up_from_angles(0, 90) == pytest.approx([-1, 0, 0])


def test_angles_and_upright_rotations_hold_for_any_mount():
    rng = np.random.default_rng(1)
    for pitch, roll in [*rng.uniform((-89, -179), (89, 179), (100, 2)), (89.99, 0)]:
        up = up_from_angles(pitch, roll)
        assert angles_from_up(up) == pytest.approx((pitch, roll))
        rotation = upright_rotations(up, rng.uniform(-4, 4, 1))[0]
        assert rotation.T @ rotation == pytest.approx(np.eye(3))
        assert np.linalg.det(rotation) == pytest.approx(1)
        assert rotation[:, 2] == pytest.approx(up)


def test_a_ground_plane_gives_up_and_need_not_be_normalised():
    camera = Camera(K, 640, 480, ground=[0, -2, 0, 3])
    assert camera.up.tolist() == [0, -1, 0]
    assert camera.ground[3] == 1.5


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"K": np.zeros((3, 3))}, "not calibrated"),
        ({"K": K * np.nan}, "not finite"),
        ({"K": K.T}, "transposed"),
        ({"K": [1, 2, 3, 4]}, "3x3"),
        ({"width": 0}, "0x480"),
        ({"up": [0, 0, 0]}, "no direction"),
        ({"ground": [0, 1, 0, -1.5]}, "above the ground"),
        ({"up": [0, 1, 0], "ground": [0, -1, 0, 1]}, "not the normal"),
        ({"distortion": [0.1, 0.2]}, "2 coefficients"),
    ],
)
def test_a_bad_camera_is_refused_with_the_cause(changes, cause):
    with pytest.raises(InputError, match=cause):
        Camera(**{"K": K, "width": 640, "height": 480} | changes)
