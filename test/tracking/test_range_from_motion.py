from dataclasses import replace

import cv2
import numpy as np
import pytest

from ovmono3d_core.geometry.triangulation import Depths
from ovmono3d_core.tracking.objects import OBJECT
from ovmono3d_core.tracking.ranging import measure

RATE, FRAMES, SPEED = 15, 31, 0.4


def sideways(world, seconds):
    return world.pose(x=SPEED * (seconds - 1))


def swaying(world, seconds):
    return world.pose(x=SPEED * (seconds - 1) + 0.08 * np.sin(5 * seconds), yaw=0.1 * np.sin(4 * seconds))


def run(world, path=sideways, odometry=None, before=None, blur=0, up=False):
    """Each frame's tracks in the camera's frame, and their ranges over the true one."""
    stream, results, ratios = world.stream(), [], []
    for seconds in np.arange(FRAMES) / RATE:
        if before:
            before(seconds)
        pose = path(world, seconds)
        rgb, given = world.picture(pose), odometry(seconds, pose.copy()) if odometry else pose
        if blur:
            rgb = cv2.blur(rgb, (1 + round(blur * np.sin(7 * seconds) ** 2), 1))
            world.mark(rgb, pose)
        camera = replace(world.camera, up=-pose[1, :3]) if up else world.camera
        results.append(stream(rgb, camera, seconds, given).transformed(np.linalg.inv(given)))
        assert results[-1].ids == [1]
        ratios.append(
            np.linalg.norm(results[-1].detections.centers) / np.linalg.norm(world.poster - pose[:3, 3])
        )
    return results, np.array(ratios)


def deviation(tracks):
    return np.sqrt(np.trace(tracks.detections.covariances[0])) / np.linalg.norm(tracks.detections.centers)


@pytest.mark.parametrize("scale", [0.7, 1.3])
@pytest.mark.parametrize(
    "path", [sideways, swaying, lambda world, seconds: world.pose(x=-0.6, z=0.5 * seconds - 0.5)]
)
def test_motion_corrects_range_and_size(world, path, scale):
    world.scale = scale
    results, ratios = run(world, path)
    assert ratios[0] == pytest.approx(scale) and not results[0].measured[0]
    assert np.abs(ratios[RATE:] - 1).max() < 0.04 and results[-1].measured[0]
    assert results[-1].detections.sizes[0, 1:] == pytest.approx(0.7, rel=0.04)
    assert 0.015 < deviation(results[-1]) < 0.06
    assert results[-1].velocity_known[0] and np.linalg.norm(results[-1].velocities) < 0.1


def test_a_camera_that_does_not_move_steadily_measures_a_thing_of_any_size(world):
    world.scale, world.deviation = 3.0, 0.1
    assert run(world, swaying)[1][-1] == pytest.approx(1, abs=0.05)


def test_a_track_keeps_its_range_after_the_camera_stops(world):
    stream = world.stream()
    for seconds in np.arange(0, 9, 0.1):
        pose = sideways(world, min(seconds, 2))
        tracks = stream(world.picture(pose), world.camera, seconds, pose)
    assert tracks.detections.centers[0] == pytest.approx(world.poster, abs=0.15) and tracks.measured[0]


@pytest.mark.parametrize(
    "path", [lambda world, _: world.pose(), lambda world, t: world.pose(yaw=0.2 * np.sin(t))]
)
@pytest.mark.parametrize("noise", [0, 0.005])
def test_a_camera_that_stands_or_only_turns_measures_nothing(world, path, noise):
    rng = np.random.default_rng(0)

    def jittery(_, pose):
        pose[:3, 3] += rng.normal(0, noise, 3)
        return pose

    results, ratios = run(world, path, jittery, up=True)
    assert np.abs(ratios - world.scale).max() < 0.05 and not any(tracks.measured[0] for tracks in results)
    assert deviation(results[-1]) > 0.9 * world.deviation


@pytest.mark.parametrize(
    "velocity",
    [(SPEED / 2, 0, 0), (SPEED, 0, 0), (-SPEED, 0, 0), (1.5 * SPEED, 0, 0), (0, -0.3, 0), (0, 0, 0.4)],
)
@pytest.mark.parametrize("path", [sideways, swaying])
def test_an_object_that_moves_is_not_taken_for_a_still_one(world, velocity, path):
    world.scale, world.deviation, start = 1.05, 0.1, world.poster

    def move(seconds):
        world.poster = start + np.multiply(velocity, seconds - 1)

    results, ratios = run(world, path, before=move)
    # While the camera is several times as fast as the object, it can only be told from a still one in part.
    assert (np.abs(ratios - 1) < 2 * np.array([deviation(tracks) for tracks in results])).all()
    assert np.abs(ratios[RATE:] - 1).max() < 0.1
    turn = path(world, (FRAMES - 1) / RATE)[:3, :3]
    assert turn @ results[-1].velocities[0] == pytest.approx(velocity, abs=0.15)


def test_points_on_an_occluder_are_passed_over(world):
    world.post, world.scale = 0.1, 1.15
    assert np.abs(run(world)[1][RATE:] - 1).max() < 0.05


@pytest.mark.parametrize("path", [sideways, swaying])
def test_a_blank_object_does_not_get_the_range_of_the_background(world, path):
    world.pattern, world.scale = np.full((128, 128), 250, np.uint8), 1.1
    assert np.abs(run(world, path)[1] - 1).max() < 0.13


def test_a_blank_object_borrows_the_range_of_what_it_stands_on(world):
    world.pattern = np.full((128, 128), 128, np.uint8)
    results, ratios = run(world, up=True)
    assert ratios[-1] == pytest.approx(1, abs=0.1) and results[-1].measured[0]


def test_blur_does_no_harm(world):
    assert np.abs(run(world, swaying, blur=8)[1][RATE:] - 1).max() < 0.06


def scaled(world, seconds, pose):
    pose[:3, 3] *= 1.02
    return pose


def drifting(world, seconds, pose):
    return world.pose(z=0.02 * seconds, yaw=np.radians(0.5) * seconds) @ pose


def jumping(world, seconds, pose):
    return world.pose(0.5, 0, -0.3, 0.2) @ pose if seconds > 0.9 else pose


def nudged(world, seconds, pose):
    return world.pose(0.06) @ pose if seconds > 0.9 else pose


def late(world, seconds, pose):
    return swaying(world, seconds - 0.03)


def early(world, seconds, pose):
    return swaying(world, seconds + 0.03)


def far_from_the_origin(world, seconds, pose):
    return world.pose(5e5, 100, 5e6, 2.0) @ pose


@pytest.mark.parametrize("fault", [scaled, drifting, jumping, nudged, late, early, far_from_the_origin])
def test_faulty_odometry_does_no_harm(world, fault):
    results, ratios = run(world, swaying, lambda seconds, pose: fault(world, seconds, pose))
    errors = np.abs(ratios - 1)
    assert errors.max() < 0.32 and errors[-5:].max() < 0.07
    assert (errors < 2.8 * np.array([deviation(tracks) for tracks in results]) * ratios).all()
    assert max(np.linalg.norm(tracks.velocities) for tracks in results[RATE // 2 :]) < 0.4


@pytest.mark.parametrize("depth, is_own", [(4.0, True), (2.0, False)])
def test_points_in_a_nearer_objects_rectangle_are_its_own_only_at_its_depth(world, depth, is_own):
    """The far box is placed at 5 m, and all of its points lie where the near one's rectangle overlaps it."""
    centers = np.array([[0, 0, 2.2], [1.5, 0, 5]])
    rows = np.zeros(2, OBJECT)
    boxes = rows["box"]
    boxes["centers"], boxes["sizes"], boxes["rotations"] = centers, [(1.4, 1, 0.4), (1, 1, 0.1)], np.eye(3)
    boxes["covariances"] = 0.6**2 * centers[:, :, None] * centers[:, None]
    boxes["tight_boxes2d"] = (70, 50, 240, 190), (210, 95, 265, 145)
    rng = np.random.default_rng(0)
    pixels = np.concatenate(
        [rng.uniform((100, 80), (200, 160), (20, 2)), rng.uniform((220, 105), (235, 135), (8, 2))]
    )
    inverse, small = 1 / np.repeat([2.0, depth], [20, 8]), np.full(28, 0.003)
    ranges = measure(rows, world.camera, pixels, Depths(inverse, small, small, np.ones(28), np.zeros(28)))
    assert ranges["still"].tolist() == [True, is_own]
    assert not is_own or 5 * np.exp(ranges["shift"][1]) == pytest.approx(4, abs=0.15)
