import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.io.messages.depth import reproject

SENSOR = Camera([[425, 0, 424], [0, 425, 240], [0, 0, 1]], 848, 480)


def scene_depth(camera, pose, shape):
    """A board 1 m away and 0.4 m wide, before a slanted wall. `pose` is scene_from_camera."""
    pixels = (np.indices(shape)[::-1].transpose(1, 2, 0) + 0.5) * camera.width / shape[1] - 0.5
    rays = camera.rays(pixels)
    rays, origin = (rays / rays[..., 2:]) @ pose[:3, :3].T, pose[:3, 3]
    board = (1 - origin[2]) / rays[..., 2]
    on_board = (np.abs(origin + rays * board[..., None])[..., :2] < 0.2).all(axis=-1)
    return np.where(on_board, board, (4 - origin @ (0.3, 0.1, 1)) / (rays @ (0.3, 0.1, 1))).astype(np.float32)


@pytest.mark.parametrize("distortion", [None, (-0.1, 0.02, 0, 0, 0)])
@pytest.mark.parametrize("seed", range(2))
def test_reprojected_depth_is_what_the_other_camera_would_measure(seed, distortion):
    rng, pose = np.random.default_rng(seed), np.eye(4)
    pose[:3, :3], pose[:3, 3] = (
        Rotation.from_rotvec(rng.normal(0, 0.02, 3)).as_matrix(),
        rng.normal(0, 0.04, 3),
    )
    camera = Camera([[910, 0, 650], [0, 910, 350], [0, 0, 1]], 1280, 720, distortion=distortion)
    depth = reproject(scene_depth(SENSOR, pose, (480, 848)), SENSOR, camera, pose)
    truth = scene_depth(camera, np.eye(4), depth.shape)
    assert depth.shape[1] / depth.shape[0] == pytest.approx(1280 / 720, rel=0.01)
    assert np.mean(np.abs(depth / truth - 1) < 0.01) > 0.96  # the rest is the board's shadow and rim
    assert np.mean(np.abs(depth[truth == 1] - 1) < 0.01) > 0.97


def test_holes_stay_holes():
    depth = np.full((480, 848), 2, np.float32)
    depth[:100], depth[100:200], depth[200:300], depth[300:400] = 0, np.nan, np.inf, -1
    pose = np.eye(4)
    pose[2, 3] = 0.5  # where a zero would land in view
    result = reproject(depth, SENSOR, SENSOR, pose)
    assert set(result[~np.isnan(result)]) == {2.5}
