from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ovmono3d_core.detections import Detections
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.cuboid import upright_rotations
from ovmono3d_core.geometry.ground import UPRIGHT
from ovmono3d_core.tracking import Tracker

CAR = (4.2, 1.8, 1.5)
RANGE_ERROR, BEARING_ERROR = 0.1, 0.004


def pose_at(position, turn=0.0):
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_rotvec([0, turn, 0]).as_matrix(), position
    return pose


def seen(points, pose=None, scales=1.0, rng=None, label="car", size=CAR, yaw=0.0):
    """What a monocular detector reports: each object off by its own lasting scale, plus jitter."""
    pose = np.eye(4) if pose is None else pose
    centers = (np.reshape(points, (-1, 3)) - pose[:3, 3]) @ pose[:3, :3] * np.reshape(scales, (-1, 1))
    ranges = np.linalg.norm(centers, axis=1)[:, None, None]
    covariances = RANGE_ERROR**2 * centers[:, :, None] * centers[:, None]
    covariances += (BEARING_ERROR * ranges) ** 2 * np.eye(3)
    count = len(centers)
    if rng is not None:
        centers += 0.4 * (np.linalg.cholesky(covariances) @ rng.normal(size=(count, 3, 1)))[..., 0]
    return Detections(
        [label] * count,
        np.full(count, 0.5),
        np.tile([0, 0, 10, 10], (count, 1)),
        centers,
        np.tile(size, (count, 1)),
        upright_rotations(UPRIGHT, np.full(count, yaw)),
        covariances,
        np.tile(np.eye(3), (count, 1, 1)),
    )


@pytest.mark.parametrize("origin", [(0, 0, 0), (5e5, 100, 5e6)])
def test_a_moving_camera_triangulates_still_objects(origin):
    rng, tracker = np.random.default_rng(0), Tracker()
    points = np.column_stack([[-8, 8] * 3, np.ones(6), 35 + 4 * np.arange(6)]) + origin
    scales = [0.85, 1.1, 1.15, 0.9, 1.05, 0.95]
    for frame in range(30):
        pose = pose_at(np.add(origin, [0, 0, frame]), 0.005 * frame)
        found = seen(points, pose, scales, rng)
        tracks = tracker.update(found, frame / 10, pose)
    errors = tracks.detections.centers - points
    single = found.transformed(pose)
    assert tracks.ids == [1, 2, 3, 4, 5, 6]
    assert np.linalg.norm(errors) < 0.45 * np.linalg.norm(single.centers - points)
    assert np.linalg.norm(tracks.velocities, axis=1).max() < 0.5
    assert np.trace(tracks.detections.covariances.sum(0)) < 0.4 * np.trace(single.covariances.sum(0))
    distances = errors[:, None] @ np.linalg.solve(tracks.detections.covariances, errors[..., None])
    assert distances.max() < 11.3  # the 99% ellipsoid


def test_an_object_of_quite_another_size_is_triangulated():
    tracker, point = Tracker(), np.array([8, 1, 40])
    for frame in range(30):
        pose = pose_at([0, 0, frame])
        found = seen(point, pose, 1.4)
        along = 0.3**2 * found.centers[:, :, None] * found.centers[:, None]
        tracks = tracker.update(replace(found, covariances=found.covariances + along), frame / 10, pose)
    assert np.linalg.norm(tracks.detections.centers[0] - point) < 0.03 * np.linalg.norm(point - pose[:3, 3])


def test_a_box_that_slides_as_it_is_uncovered_is_less_taken_for_parallax():
    def last_error(nearer_box):
        tracker, points = Tracker(), np.array([[-8.0, 1, 40], [-8, 1, 34]])
        for frame in range(21):
            pose, slide = pose_at([0, 0, frame]), [[0.6 * (1 - frame / 20), 0, 0], [0, 0, 0]]
            found = seen(points + slide, pose)
            loose = found.covariances + 0.3**2 * np.eye(3)
            found = replace(found, covariances=loose, boxes2d=[[100, 0, 150, 40], nearer_box])
            tracks = tracker.update(found, frame / 10, pose)
        return np.linalg.norm(tracks.detections.centers[0] - points[0])

    assert last_error([30, 0, 100, 50]) < 0.8 * last_error([0, 0, 70, 50])


@pytest.mark.parametrize("pose", [None, np.eye(4)])
def test_looking_longer_does_not_shrink_the_covariance(pose):
    tracker, found = Tracker(), seen([2, 1, 20])
    for frame in range(600):
        tracks = tracker.update(found, frame / 30, pose)
    assert np.linalg.eigvalsh(tracks.detections.covariances - found.covariances).min() > -1e-9
    assert np.trace(tracks.detections.covariances[0]) < 1.1 * np.trace(found.covariances[0])


@pytest.mark.parametrize("velocity", [(10, 0, 0), (0, 0, -12), (0, 0, 10), (0, 0, 5)])
def test_a_moving_object_gets_its_velocity_and_is_not_triangulated(velocity):
    rng, tracker = np.random.default_rng(1), Tracker()
    for frame in range(40):
        pose, point = (
            pose_at([0, 0, frame]),
            np.array([-6, 1, 30]) + np.multiply(np.subtract([0, 0, 10], velocity), 3),
        )
        point = point + np.multiply(velocity, frame / 10)
        tracks = tracker.update(seen(point, pose, rng=rng), frame / 10, pose)
    assert tracks.ids == [1]
    assert np.linalg.norm(tracks.velocities[0] - velocity) < 3
    assert np.linalg.norm(tracks.detections.centers[0] - point) < 0.06 * np.linalg.norm(point - pose[:3, 3])


def test_a_parked_car_that_drives_off_is_followed():
    rng, tracker = np.random.default_rng(2), Tracker()
    for frame in range(130):
        driven = max(frame / 10 - 10, 0)
        tracks = tracker.update(seen([1.5 * driven**2, 1, 20], rng=rng), frame / 10, np.eye(4))
    assert tracks.ids == [1]
    assert tracks.velocities[0] == pytest.approx([3 * driven, 0, 0], abs=2)


def test_ids_last_while_a_camera_with_no_pose_starts_to_turn():
    rng, tracker = np.random.default_rng(3), Tracker()
    cups = [[-0.4, 0.2, 1.5], [0, 0.2, 1.4], [0.4, 0.2, 1.6]]
    for frame in range(60):
        pose = pose_at([0, 0, 0], 0.05 * max(frame - 45, 0))
        tracks = tracker.update(seen(cups, pose, rng=rng, size=(0.1, 0.08, 0.1)), frame / 10)
        assert tracks.ids == [1, 2, 3]
    assert tracks.detections.centers == pytest.approx(seen(cups, pose).centers, abs=0.15)


def test_crossing_objects_keep_their_ids_in_any_order():
    rng, tracker = np.random.default_rng(4), Tracker()
    for frame in range(30):
        order = rng.permutation(2) if frame else np.arange(2)
        points = np.array([[frame - 15, 1, 30], [15 - frame, 1, 33]])[order]
        assert tracker.update(seen(points, rng=rng), frame / 10).ids == (order + 1).tolist()


@pytest.mark.parametrize(
    ("period", "missed", "same"),
    [(0.1, 10, True), (0.1, 20, False), (2, 2, True), (2, 3, False), (60, 0, False)],
)
def test_tracks_survive_short_gaps_only(period, missed, same):
    tracker = Tracker()
    for frame in range(5 + missed):
        tracks = tracker.update(seen([0, 1, 20]) if frame < 5 else Detections.empty(), frame * period)
        assert len(tracks) == (frame < 5)
    assert (tracker.update(seen([0, 1, 20]), (5 + missed) * period).ids == [1]) == same


def test_ids_are_new_after_a_jump_back_a_reset_or_a_change_of_frame():
    tracker, found = Tracker(), seen([0, 1, 20])
    assert [tracker.update(found, seconds).ids[0] for seconds in (5.0, 5.1, 2.0, 2.1, 13)] == [1, 1, 2, 2, 3]
    tracker.reset()
    assert tracker.update(found, 2.2).ids == [4]
    assert tracker.update(found, 2.3, np.eye(4)).ids == [5]
    with pytest.raises(InputError, match="nan"):
        tracker.update(found, float("nan"))


def test_a_first_observation_is_the_detection_in_the_fixed_frame():
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_rotvec([0.3, -1, 2]).as_matrix(), (4, 5, 6)
    found = replace(seen([3, 1, 20], yaw=0.4), rotation_covariances=[np.diag([1.0, 2, 3])])
    boxes, expected = Tracker().update(found, 0.0, pose).detections, found.transformed(pose)
    assert boxes.corners == pytest.approx(expected.corners)
    assert boxes.rotation_covariances == pytest.approx(expected.rotation_covariances)
    assert boxes.covariances == pytest.approx(expected.covariances, rel=0.5)


def test_a_track_keeps_its_label():
    tracker = Tracker()
    tracker.update(seen([0, 1, 20]), 0.0)
    assert tracker.update(seen([0, 1, 20], label="bus"), 0.1).ids == [2]


def test_size_and_heading_are_smoothed_and_a_half_turn_changes_nothing():
    tracker = Tracker()
    for frame in range(20):
        sign = (-1) ** frame
        found = seen([0, 1, 20], size=np.multiply(CAR, 1 + 0.2 * sign), yaw=0.5 + 0.2 * sign + np.pi * frame)
        boxes = tracker.update(found, frame / 10).detections
    assert boxes.sizes[0] == pytest.approx(CAR, rel=0.03)
    assert boxes.rotations[0] == pytest.approx(upright_rotations(UPRIGHT, np.array(0.5)), abs=0.05)


@pytest.mark.parametrize("seed", range(4))
def test_any_sequence_gives_unique_ids_rotations_and_valid_covariances(seed):
    rng, tracker, seconds = np.random.default_rng(seed), Tracker(), 1.7e9
    for _ in range(150):
        seconds += rng.choice([1e-6, 0.03, 0.1, 3.0])
        found = seen(rng.normal(0, rng.choice([0.01, 3, 300]), (rng.integers(8), 3)), yaw=rng.uniform(-4, 4))
        if rng.random() < 0.2:
            found = Detections.without_covariance(*list(vars(found).values())[:6])
        tracks = tracker.update(
            found, seconds, pose_at(rng.normal(size=3), rng.normal()) if seed % 2 else None
        )
        boxes = tracks.detections
        assert len(set(tracks.ids)) == len(found)
        assert np.allclose(boxes.rotations @ boxes.rotations.swapaxes(1, 2), np.eye(3))
        assert (np.linalg.eigvalsh(boxes.covariances) > 0).all()
        assert (np.linalg.eigvalsh(tracks.velocity_covariances) > 0).all()


@pytest.mark.parametrize("pose", [None, np.eye(4)])
def test_a_slow_camera_keeps_the_id_of_a_passing_car(pose):
    tracker = Tracker()
    assert [tracker.update(seen([6 * frame - 12, 1, 20]), frame, pose).ids for frame in range(5)] == [[1]] * 5


def test_ids_survive_a_repeated_or_slightly_earlier_stamp():
    tracker, found = Tracker(), seen([0, 1, 20])
    assert [tracker.update(found, seconds).ids for seconds in (5.0, 5.1, 5.1, 5.2, 5.05, 5.3)] == [[1]] * 6


def test_a_velocity_is_unknown_until_it_has_been_seen():
    rng, tracker = np.random.default_rng(6), Tracker()
    known = [
        tracker.update(seen([frame - 15, 1, 15], rng=rng), frame / 10, np.eye(4)).velocity_known[0]
        for frame in range(20)
    ]
    assert not any(known[:2]) and all(known[10:])


def test_a_far_car_that_jumps_does_not_read_as_standing():
    tracker = Tracker()
    for frame, far in enumerate([200] * 10 + [230, 260, 290]):
        tracks = tracker.update(seen([0, 1, far]), frame / 10, np.eye(4))
    assert tracks.ids == [1] and not tracks.velocity_known[0]
    assert tracks.velocity_covariances[0, 2, 2] > 10**2


@pytest.mark.parametrize("sides", [CAR, (0.5, 0.45, 0.9)])
def test_a_box_that_comes_a_quarter_turned_now_and_then_does_not_turn_its_track(sides):
    tracker = Tracker()
    for frame in range(12):
        found = seen([0, 1, 20], size=sides, yaw=0.3 + np.pi / 2 * (frame % 3 == 2))
        rotation = tracker.update(found, frame / 3, np.eye(4)).detections.rotations[0]
        assert rotation == pytest.approx(upright_rotations(UPRIGHT, np.array(0.3)), abs=0.01)


def test_the_front_of_a_track_is_where_most_detections_put_it():
    tracker = Tracker()
    for frame in range(12):
        tracks = tracker.update(seen([0, 1, 20], yaw=np.pi * (frame in (0, 9))), frame / 3, np.eye(4))
        assert frame < 4 or tracks.detections.rotations[0, 2, 0] == pytest.approx(1)


def test_known_ids_overrule_the_matching():
    tracker, found = Tracker(), seen([[0, 1, 20], [5, 1, 20]])
    tracker.update(found, 0.0)
    assert tracker.update(found, 0.1, ids=np.array([2, 0]), elsewhere=np.array([1])).ids == [2, 3]
