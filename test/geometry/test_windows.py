import numpy as np
import pytest

from ovmono3d_core import Camera
from ovmono3d_core.geometry.crops import OUTSIDE
from ovmono3d_core.geometry.ground import level_axes
from ovmono3d_core.geometry.windows import Windows

BOX = np.array([[200.0, 150, 420, 330]])


def camera_of(focal, width=640, height=480, **more):
    return Camera([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]], width, height, **more)


def picture_of_the_sky(camera):
    """Each pixel's colour tells its ray's direction in the level frame."""
    pixels = np.stack(np.meshgrid(range(camera.width), range(camera.height)), axis=-1)
    return (127.5 + 127 * camera.rays(pixels) @ level_axes(camera.up)).round().astype(np.uint8)


@pytest.mark.parametrize("seed", range(8))
def test_a_crop_shows_its_rays_with_up_at_the_top_whatever_the_camera(seed):
    rng = np.random.default_rng(seed)
    camera = camera_of(rng.uniform(200, 500), 320, 240, distortion=[-0.1 * (seed % 2), 0, 0, 0])
    camera = camera.mounted(None, rng.uniform(-20, 70), rng.uniform(-180, 180))
    middle, half = rng.uniform(110, 130, 2), rng.uniform(3, 50, 2)
    windows = Windows.around(camera, np.hstack([middle - half, middle + half])[None])
    (crop,) = windows.crops(picture_of_the_sky(camera), camera, 28)

    (rays,) = windows.rays(28)
    level = rays / np.linalg.norm(rays, axis=-1, keepdims=True) @ level_axes(camera.up)
    assert np.abs(crop - (127.5 + 127 * level)).max() < 1.6
    assert abs(windows.frames[0, 0] @ camera.up) < 1e-5 and windows.frames[0, 1] @ camera.up < 0
    assert np.linalg.det(windows.frames[0]) == pytest.approx(1)


def test_a_window_does_not_depend_on_the_resolution():
    small, large = Windows.around(camera_of(500), BOX), Windows.around(camera_of(2000, 2560, 1920), 4 * BOX)
    assert np.allclose(small.frames, large.frames) and np.allclose(small.halves, large.halves)


def test_fine_stripes_do_not_alias():
    stripes = np.zeros((480, 640, 3), np.uint8)
    stripes[:, ::2] = 255
    (crop,) = Windows.around(camera_of(500), BOX).crops(stripes, camera_of(500), 28)
    assert np.abs(crop - 127.5).max() < 2


@pytest.mark.parametrize(("width", "height"), [(1, 1), (640, 480), (40_000, 2)])
@pytest.mark.parametrize("pitch", [None, 90, -90])
def test_a_box_of_the_whole_picture_is_ringed_by_the_outside(width, height, pitch):
    camera = camera_of(width, width, height).mounted(None, pitch, None)
    windows = Windows.around(camera, np.array([[0.0, 0, width, height]]))
    (crop,) = windows.crops(np.zeros((height, width, 3), np.uint8), camera, 28)
    assert tuple(crop[-1, -1]) == OUTSIDE
    assert np.isfinite(windows.geometry(camera)).all()
    assert np.isfinite(windows.log_depth_units(camera, 7, "normalized")).all()


@pytest.mark.parametrize("focal", [800, 2700])
@pytest.mark.parametrize("pitch", [5, 20, 45])
def test_normalized_depth_of_a_post_is_its_height_on_any_camera(focal, pitch):
    camera = camera_of(focal, 1920, 1080).mounted(7, pitch, 0)
    ray = camera.rays(np.array([960, 700]))
    foot = -7 * ray / (ray @ camera.up)
    (_, bottom), (_, top) = camera.project(np.array([foot, foot + 0.5 * camera.up]))
    windows = Windows.around(camera, np.array([[959, top, 961, bottom]]))
    unit = np.exp(windows.log_depth_units(camera, 7, "normalized")[0, 24])
    distance = np.linalg.norm(foot + 0.25 * camera.up)
    assert distance / unit == pytest.approx(
        0.5 * 1.25, rel=0.02
    )  # the window is a quarter larger than the box
