import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ovmono3d_core.geometry.triangulation import Views, triangulate

NOISE = 5e-4


def scene(seed, count=150, views=8):
    rng = np.random.default_rng(seed)
    depths = rng.uniform(2, 12, count)
    points = np.column_stack([rng.uniform(-0.5, 0.5, (count, 2)), np.ones(count)]) * depths[:, None]
    seconds = np.arange(1 - views, 1) / 3
    positions = np.outer(seconds, rng.normal((0.4, 0, 0), 0.1))
    rays = points[:, None] - positions
    rays = rays / np.linalg.norm(rays, axis=2, keepdims=True)
    return rng, depths, rays, Views(seconds, positions, np.zeros((views, 3)), np.zeros((views, 3)))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("views", [2, 3, 8])
def test_exact_rays_give_exact_depths_whichever_views_saw_them(seed, views):
    rng, depths, rays, poses = scene(seed, views=views)
    rays[np.arange(views) < rng.integers(0, views - 1, (len(rays), 1))] = np.nan
    assert 1 / triangulate(rays, poses, NOISE).inverse == pytest.approx(depths, rel=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_turned_views_are_corrected_and_the_stated_errors_hold(seed):
    rng, depths, rays, poses = scene(seed)
    turns = Rotation.from_rotvec(np.radians(rng.normal(0, 0.2, (8, 3))) * (poses.seconds < 0)[:, None])
    rays = np.einsum("mij,nmj->nmi", turns.as_matrix(), rays) + rng.normal(0, NOISE, rays.shape)
    found = triangulate(rays, poses, NOISE)
    assert np.median(np.abs(found.inverse * depths - 1)) < 0.03
    assert (
        np.mean(np.abs(found.inverse - 1 / depths) < 2 * np.hypot(found.own_errors, found.shared_errors))
        > 0.9
    )


def test_a_point_that_moves_fits_badly_and_one_seen_once_says_nothing():
    _, depths, rays, poses = scene(0)
    rays[:20, :, 1] += 0.05 * poses.seconds
    rays[20, :-1] = np.nan
    found = triangulate(rays, poses, NOISE)
    assert found.misfits[:20].min() > 5 and found.misfits[21:].max() < 1 and found.own_errors[20] > 1e3
    assert 1 / found.inverse[21:] == pytest.approx(depths[21:], rel=0.01)
