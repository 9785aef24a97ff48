import numpy as np
import pytest

from ovmono3d_core import Camera, Distortion
from ovmono3d_core.geometry.cuboid import corners, upright_rotations
from ovmono3d_core.geometry.ground import level_axes
from ovmono3d_core.lift import prior
from ovmono3d_core.lift.lifter import LiftInput
from ovmono3d_core.lift.size_table import SizePrior

K = np.array([[600.0, 0, 640], [0, 600, 360], [0, 0, 1]])
CRATE = np.array([0.6, 0.5, 0.9])


def lift_with_priors(camera, boxes, priors, depth):
    count = len(boxes)
    return prior.lift_with_priors(LiftInput(None, camera, depth, [""] * count, np.ones(count), boxes, priors))


def priors(count=1, size=CRATE, scale_std=0.1, on_ground=0.9):
    return SizePrior.stack([SizePrior(np.log(size), scale_std, 0.05, on_ground, 1.0)] * count)


def place(camera, ahead, left=0.0, size=CRATE, raised=0.0, yaw=0.4):
    """The centre and 2D box of a cuboid over the camera's ground."""
    center = level_axes(camera.up) @ [ahead, left, size[2] / 2 + raised - camera.ground[3]]
    pixels = camera.project(corners(center, size, upright_rotations(camera.up, np.array(yaw))))
    box = np.concatenate([pixels.min(axis=0), pixels.max(axis=0)])
    return center, box.clip(0, [camera.width, camera.height] * 2)[None]


def error(cuboids, center):
    return np.linalg.norm(cuboids.centers[0] - center) / np.linalg.norm(center)


def inside_ellipsoid(cuboids, center):
    offset = cuboids.centers[0] - center
    return offset @ np.linalg.solve(cuboids.covariances[0], offset) < 7.81


@pytest.mark.parametrize(
    "distortion", [None, [-0.25, 0.06, 0, 0, 0], Distortion((0.01, 0, 0, 0), fisheye=True)]
)
def test_cuboids_are_recovered_from_any_mount_through_any_lens(distortion):
    rng = np.random.default_rng(0)
    for _ in range(40):
        height, ahead = rng.uniform(0.5, 6), rng.uniform(4, 12)
        pitch = np.degrees(np.arctan2(height, ahead)) + rng.uniform(-10, 10)
        camera = Camera(K, 1280, 720, distortion=distortion).mounted(height, pitch, rng.uniform(-15, 15))
        center, box = place(camera, ahead, ahead * rng.uniform(-0.7, 0.7), yaw=rng.uniform(-3, 3))
        cuboids = lift_with_priors(camera, box, priors(), None)
        assert error(cuboids, center) < 0.12
        assert inside_ellipsoid(cuboids, center)
        assert cuboids.rotations[0][:, 2] == pytest.approx(camera.up)


def test_distance_follows_the_focal_length():
    box = np.array([[600.0, 300, 680, 420]])
    near, far = (
        lift_with_priors(Camera(K * [[zoom, 1, 1], [1, zoom, 1], [1, 1, 1]], 1280, 720), box, priors(), None)
        for zoom in (1, 3)
    )
    assert far.centers[0, 2] / near.centers[0, 2] == pytest.approx(3, rel=0.05)


def test_the_ground_corrects_a_vague_size_and_narrows_the_covariance():
    camera = Camera(K, 1280, 720).mounted(2, 15, 0)
    center, box = place(camera, 6, size=1.5 * CRATE)
    standing, floating = (
        lift_with_priors(view, box, priors(scale_std=0.4, on_ground=1), None)
        for view in (camera, camera.mounted(None, 15, 0))
    )
    assert error(standing, center) < 0.06 and error(floating, center) > 0.25
    assert np.trace(standing.covariances[0]) < np.trace(floating.covariances[0]) / 2


@pytest.mark.parametrize("raised", [1.2, 2.0, 3.5])  # under, at and over the horizon
def test_the_ground_is_dropped_for_a_thing_that_is_not_on_it(raised):
    camera = Camera(K, 1280, 720).mounted(2, 0, 0)
    center, box = place(camera, 6, raised=raised)
    assert error(lift_with_priors(camera, box, priors(), None), center) < 0.12


def test_an_edge_on_the_border_is_only_a_bound():
    camera = Camera(K, 1280, 720).mounted(1.8, 0, 0)
    center, box = place(camera, 2.4)
    assert box[0, 3] == 720
    cuboids = lift_with_priors(camera.mounted(None, 0, 0), box, priors(), None)
    assert error(cuboids, center) < 0.15
    assert camera.project(corners(*cuboids[:3]))[0, :, 1].max() > 740


def test_a_cut_box_near_the_horizon_is_not_forced_onto_the_ground():
    camera = Camera([[995, 0, 311], [0, 995, 255], [0, 0, 1]], 741, 500).mounted(1.06, 14.4, 0)
    carton = SizePrior.stack([SizePrior(np.log([0.42, 0.31, 0.27]), 0.42, 0.28, 0.5, 0.88)])
    on_a_shelf = lift_with_priors(camera, np.array([[49.0, 0, 138, 120]]), carton, None)
    assert on_a_shelf.centers[0, 2] == pytest.approx(3.7, abs=0.7)  # standing, it would be at 8.6


def test_depth_fixes_the_scale_despite_an_occluder_and_holes():
    camera = Camera(K, 1280, 720).mounted(1, 0, 0)
    center, box = place(camera, 6, size=1.4 * CRATE)
    x1, y1, x2, y2 = (box[0] / 2).astype(int)
    depth = np.full((360, 640), 15.0)
    depth[y1:y2, x1:x2] = center[2] - 0.3
    depth[(y1 + y2) // 2 - 3 :, :] = 1.5
    depth[::5], depth[:, ::7] = 0, np.nan
    camera = camera.mounted(None, 0, 0)
    assert error(lift_with_priors(camera, box, priors(scale_std=0.3), depth), center) < 0.04
    without, with_holes = (lift_with_priors(camera, box, priors(), image) for image in (None, 0 * depth))
    assert with_holes.centers == pytest.approx(without.centers)


def test_any_box_from_any_camera_gives_a_finite_cuboid_in_front_with_a_proper_covariance():
    rng = np.random.default_rng(2)
    for _ in range(60):
        focal = np.exp(rng.uniform(5, 9))
        camera = Camera([[focal, 0, 640], [0, focal, 360], [0, 0, 1]], 1280, 720)
        camera = camera.mounted(rng.uniform(0.05, 50), rng.choice([-90, 0, 90, 30]), rng.choice([0, 180, 40]))
        boxes = np.sort(rng.uniform(-200, 1400, (20, 2, 2)), axis=1).reshape(20, 4).clip(0, [1278, 718] * 2)
        boxes[:, 2:] += 2
        size = np.exp(rng.uniform(-4, 2.5, 3))
        cuboids = lift_with_priors(camera, boxes, priors(20, size, on_ground=rng.choice([0, 0.5, 1])), None)
        assert all(np.isfinite(column).all() for column in cuboids)
        assert (cuboids.centers[:, 2] > 0).all() and (cuboids.sizes > 1e-4).all()
        assert (np.linalg.eigvalsh(cuboids.covariances) > 0).all()
        assert (np.linalg.eigvalsh(cuboids.rotation_covariances) > 1e-3).all()


def test_the_lifter_lets_things_on_one_floor_correct_an_odd_one():
    camera = Camera(K, 1280, 720).mounted(2.5, 15, 0)
    sizes = [0.7 * CRATE, *[CRATE] * 5]
    centers, boxes = zip(*(place(camera, 6, n - 2.5, size) for n, size in enumerate(sizes)), strict=True)
    given = np.ones(6), np.concatenate(boxes), priors(6, scale_std=0.25)
    seen = LiftInput(None, camera.mounted(None, 15, 0), None, list("abcdef"), *given)
    assert error(prior.PriorLifter()(seen), centers[0]) < 0.5 * error(
        prior.lift_with_priors(seen), centers[0]
    )
