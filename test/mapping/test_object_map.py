import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ovmono3d_core import Camera, Detections
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.cuboid import corners, outlines
from ovmono3d_core.geometry.ground import UPRIGHT, level_axes
from ovmono3d_core.io.map_file import load_map, save_map
from ovmono3d_core.object_map import ObjectMap
from ovmono3d_core.tracking import Tracker

CAMERA = Camera([[500, 0, 320], [0, 500, 240], [0, 0, 1]], 640, 480)
PERIOD = 0.25


def rigid(x=0.0, y=0.0, yaw_deg=0.0, z=0.0):
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_euler("z", yaw_deg, degrees=True).as_matrix(), (x, y, z)
    return pose


def looking(x=0.0, y=0.0, yaw_deg=0.0):
    mount = np.eye(4)
    mount[:3, :3] = level_axes(UPRIGHT).T
    return rigid(x, y, yaw_deg, 0.5) @ mount


class Eye:
    """A camera with a tracker. Its detector's bearings are good, and its ranges `scale` times too long."""

    def __init__(self, remembered, scale=1.0, range_error=0.05, prompts=("chair", "person")):
        self.remembered, self.scale, self.range_error, self.prompts = remembered, scale, range_error, prompts
        self.tracker, self.seconds, self.rng = Tracker(), 0.0, np.random.default_rng(0)
        self.thumbnail = None

    def detect(self, things, pose):
        centers = np.reshape([(x, y, 0.4) for _, x, y in things], (-1, 3))
        sizes = np.reshape([[0.5, 0.5, 1.7 if thing[0] == "person" else 0.8] for thing in things], (-1, 3))
        boxes = np.full(len(things), 0.5), np.zeros((len(things), 4)), centers, sizes
        found = Detections.without_covariance(
            [thing[0] for thing in things], *boxes, [np.eye(3)] * len(things)
        )
        found = found.transformed(np.linalg.inv(pose))
        boxes2d, outside = outlines(CAMERA, corners(found.centers, found.sizes, found.rotations))
        found = replace(found, boxes2d=boxes2d, tight_boxes2d=boxes2d)
        found = found[(outside < 0.3) & (found.centers[:, 2] > 0.3)]
        along = found.centers[:, :, None] * found.centers[:, None] * self.range_error**2
        centers = found.centers * self.scale + self.rng.normal(0, 0.005, found.centers.shape)
        return replace(
            found, centers=centers, sizes=found.sizes * self.scale, covariances=along + 0.02**2 * np.eye(3)
        )

    def watch(self, things, pose, seconds=1.5, odometry_error=None, jumped=None, **more):
        """The ids of the last frame. `things` are (label, x, y), and `pose` is the true one."""
        believed = pose if odometry_error is None else odometry_error @ pose
        for _ in range(round(seconds / PERIOD)):
            self.seconds += PERIOD
            tracks = self.tracker.update(self.detect(things, pose), self.seconds, believed)
            shift = np.eye(4) if jumped is None else jumped  # as a stream does when its fixed frame jumps
            tracks = replace(tracks.transformed(shift), prompts=self.prompts, thumbnail=self.thumbnail)
            ids = self.remembered.update(tracks, CAMERA, shift @ believed, **more)
        return ids


@pytest.fixture
def remembered():
    return ObjectMap()


@pytest.fixture
def eye(remembered):
    return Eye(remembered)


def places(remembered):
    return remembered.objects.detections.centers[:, :2]


CHAIRS = [("chair", 4, -0.35), ("chair", 4, 0.35)]


def test_objects_keep_their_ids_while_the_camera_looks_away_and_from_another_side(remembered, eye):
    ids = eye.watch(CHAIRS, looking())
    assert remembered.objects.ids == ids == [1, 2]
    assert eye.watch(CHAIRS, looking(yaw_deg=180), 20) == []
    revision = remembered.revision
    eye.watch(CHAIRS, looking(yaw_deg=180))
    assert remembered.revision == revision
    assert eye.watch(CHAIRS, looking(7, 2, 215)) == remembered.objects.ids == ids
    assert places(remembered) == pytest.approx(np.array([[4, -0.35], [4, 0.35]]), abs=0.03)
    assert remembered.objects.last_seen.tolist() == [eye.seconds] * 2


def test_a_last_view_that_the_border_cuts_does_not_move_an_object(remembered, eye):
    eye.watch([("chair", 4, 0)], looking())
    tracks = eye.tracker.update(eye.detect([("chair", 4, 0)], looking()), eye.seconds + PERIOD, looking())
    found = replace(tracks.detections, boxes2d=np.zeros((1, 4)))  # or the turn would pass for a jump
    surer = replace(found, centers=found.centers + np.array([0.15, 0, 0]), covariances=found.covariances / 2)
    remembered.update(replace(tracks, detections=surer), CAMERA, looking(yaw_deg=32))
    assert places(remembered) == pytest.approx(np.array([[4, 0]]), abs=0.03)
    remembered.update(replace(tracks, detections=surer), CAMERA, looking())
    assert places(remembered) == pytest.approx(np.array([[4.15, 0]]), abs=0.03)


def test_the_nearest_object_of_a_label(remembered, eye):
    assert not remembered.nearest([0, 0, 0])
    eye.watch([*CHAIRS, ("person", 6, 2)], looking())
    assert remembered.nearest([5, 3, 0]).detections.labels == ["person"]
    assert remembered.nearest([5, 3, 0], "Chairs").ids == [2]
    assert not remembered.nearest([5, 3, 0], "sofa")
    with pytest.raises(InputError, match="finite x, y and z"):
        remembered.nearest([1, 2])


def test_an_object_taken_away_goes_within_three_seconds_and_a_moved_one_leaves_no_ghost(remembered, eye):
    eye.watch(CHAIRS, looking())
    eye.watch([], looking(yaw_deg=180), 5)
    eye.watch(CHAIRS[:1], looking(), 1)
    assert len(remembered.objects) == 2  # a few misses are the detector's
    eye.watch(CHAIRS[:1], looking(), 2)
    assert remembered.objects.ids == [1]
    eye.watch([("chair", 3, 1.2)], looking(), 3)
    assert places(remembered) == pytest.approx(np.array([[3, 1.2]]), abs=0.03)


def test_an_object_that_was_always_half_covered_goes_too(remembered, eye):
    front = ("chair", 3, 0.27)
    eye.watch([front, ("chair", 5, 0)], looking())
    assert len(remembered.objects) == 2
    eye.watch([front], looking(), 3)
    assert places(remembered) == pytest.approx(np.array([front[1:]]), abs=0.03)


@pytest.mark.parametrize(
    "things, pose, more",
    [
        ([], looking(-4), {}),  # from farther than it was ever detected
        ([], looking(4, 4, -90), {}),  # from a side on which there may be a wall
        ([], looking(yaw_deg=33), {}),  # at the image's border
        ([("person", 2, 0)], looking(), {}),
        ([], looking(), {"depth": np.full((48, 64), 2.0)}),
    ],
)
def test_an_object_is_not_forgotten_without_a_clear_view(remembered, eye, things, pose, more):
    eye.watch([("chair", 4, 0)], looking())
    eye.watch(things, pose, 6, **more)
    assert remembered.nearest([4, 0, 0], "chair").ids == [1]


@pytest.mark.parametrize("things, depth", [([], np.full((48, 64), 7.0)), ([("person", 4, -1)], None)])
def test_depth_or_something_behind_it_proves_a_clear_view_from_a_new_side(remembered, eye, things, depth):
    eye.watch([("chair", 4, 0)], looking())
    eye.watch(things, looking(4, 4, -90), 3, depth=depth)
    assert not remembered.nearest([4, 0, 0], "chair")


def test_an_object_that_was_hidden_by_something_unknown_gets_its_id_back(remembered, eye):
    eye.watch(CHAIRS, looking())
    eye.watch([], looking(), 5)
    assert not remembered.objects
    assert eye.watch(CHAIRS, looking()) == remembered.objects.ids == [1, 2]


@pytest.mark.parametrize("yaw_deg, ids", [(5, []), (50, [1, 2]), (180, [1, 2])])
def test_late_detections_miss_only_what_their_own_picture_showed(remembered, eye, yaw_deg, ids):
    eye.watch(CHAIRS, looking())
    late = np.linalg.inv(looking()) @ looking(yaw_deg=yaw_deg)
    for step in range(1, 5):
        tracks = eye.tracker.update(Detections.empty(), eye.seconds + step, looking())
        remembered.update(replace(tracks, camera_from_searched=late), CAMERA, looking())
    assert remembered.objects.ids == ids


def scenery(seed):
    return cv2.resize(np.random.default_rng(seed).integers(40, 200, (30, 40), np.uint8), (320, 240))


def test_an_object_that_the_detector_misses_stays_while_its_place_looks_the_same(remembered, eye, tmp_path):
    eye.thumbnail = scenery(0)
    eye.watch(CHAIRS, looking(), 4)
    save_map(remembered, tmp_path / "map.json")
    for later in (eye, Eye(load_map(tmp_path / "map.json")[0])):
        later.thumbnail = np.roll(scenery(0), 2, axis=1) // 2 + 30  # another exposure, and a pose that is off
        later.watch([], looking(), 6)
        assert later.remembered.objects.ids == [1, 2]
        later.thumbnail[:, 160:] = scenery(1)[:, 160:]
        later.watch([], looking(), 3)
        assert later.remembered.objects.ids == [2]


def test_a_passing_false_detection_goes_although_its_place_looks_the_same(remembered, eye):
    eye.thumbnail = scenery(0)
    eye.watch(CHAIRS, looking(), 1)
    assert len(remembered.objects) == 2
    eye.watch([], looking(), 7)
    assert not remembered.objects


def test_an_object_that_was_seen_through_another_goes_too_but_not_from_aside(remembered, eye):
    front = ("person", 3, 0)
    eye.watch([front, ("chair", 5, 0)], looking())
    eye.watch([("person", 3, 0.4)], looking(0, 1, -11), 4, map_from_fixed=np.eye(4))
    assert remembered.nearest([5, 0, 0], "chair")
    eye.watch([front], looking(), 3, map_from_fixed=np.eye(4))
    assert not remembered.nearest([5, 0, 0], "chair")


@pytest.mark.parametrize("center, side, error", [((3.5, 0, 0), 3.0, 0.5), ((4, -2.3, 0.4), 0.8, 0.8)])
def test_a_vague_box_of_another_size_or_at_the_border_does_not_take_an_objects_id(
    remembered, eye, center, side, error
):
    eye.watch([("chair", 4, 0)], looking())
    tracks = Tracker().update(eye.detect([("chair", 4, 0)], looking()), eye.seconds, looking())
    vague = replace(
        tracks.detections, centers=[center], sizes=[[side] * 3], covariances=[error**2 * np.eye(3)]
    )
    assert remembered.update(replace(tracks, detections=vague), CAMERA, looking()) == [2]


def test_what_is_no_longer_looked_for_is_kept(remembered, eye):
    eye.watch(CHAIRS, looking())
    eye.prompts = ("person",)
    eye.tracker.reset()
    eye.watch([], looking(), 6)
    eye.prompts = ("chairs",)
    assert eye.watch([("chairs", x, y) for _, x, y in CHAIRS], looking()) == remembered.objects.ids == [1, 2]


def test_a_walker_leaves_no_trail_and_is_remembered_once_it_stands(remembered, eye):
    ids = set()
    for step in range(16):
        ids |= {*eye.watch([("person", 5, step / 4 - 2)], looking(), PERIOD)}
        assert not remembered.objects
    ids |= {*eye.watch([("person", 5, 2)], looking(), 4)}
    assert set(remembered.objects.ids) == ids == {1}
    for step in range(12):
        eye.watch([("person", 5, 2 - step / 4)], looking(), PERIOD)
    assert not remembered.objects


def test_two_cameras_give_one_id_and_their_bearings_fix_the_range(remembered):
    front, side = Eye(remembered, 1.3, 0.25), Eye(remembered, 1.3, 0.25)
    things = [("chair", 4, 0), ("chair", 4, -4)]
    for _ in range(8):
        seen = front.watch(things, looking(), PERIOD), side.watch(things, looking(2, 3, -65), PERIOD)
    assert seen == ([1], [1, 2])
    assert places(remembered)[0] == pytest.approx([4, 0], abs=0.05)  # each alone is 1.2 m out
    assert remembered.objects.detections.sizes[0] == pytest.approx([0.5, 0.5, 0.8], rel=0.05)


def test_two_cameras_give_a_walker_one_id(remembered):
    eyes, ids = [(Eye(remembered), looking()), (Eye(remembered), looking(0, 1, -10))], set()
    for step in range(12):
        for eye, pose in eyes:
            ids |= {*eye.watch([("person", 5, step / 4 - 1.5)], pose, PERIOD)}
    assert ids == {1}


def test_without_a_pose_tracks_get_ids_of_their_own_and_nothing_is_remembered(remembered, eye):
    tracker, found = Tracker(), eye.detect(CHAIRS, looking())
    ids = [remembered.update(tracker.update(found, step / 10), CAMERA, None) for step in range(5)]
    assert ids == [[1, 2]] * 5 and not remembered.objects
    assert eye.watch(CHAIRS, looking()) == [3, 4]


@pytest.mark.parametrize("told", [True, False])
def test_objects_follow_a_jump_of_the_maps_frame(remembered, eye, told):
    things, jump = [*CHAIRS, ("chair", -3, 0)], rigid(1.5, -2, 30)
    before = {"map_from_fixed": np.eye(4)} if told else {}
    eye.watch(things, looking(yaw_deg=180), **before)
    ids = eye.watch(things, looking(), **before)
    eye.watch(things, looking(), PERIOD, **{"map_from_fixed" if told else "jumped": jump})
    assert remembered.objects.ids == [1, *ids]
    expected = np.array([[-3, 0], [4, -0.35], [4, 0.35]]) @ jump[:2, :2].T + jump[:2, 3]
    assert places(remembered) == pytest.approx(expected, abs=0.1)


def test_a_jump_counts_once_for_two_cameras_and_different_fixed_frames_are_no_jump(remembered):
    front, rear, other = (Eye(remembered) for _ in range(3))
    things, elsewhere = [("chair", 4, 0), ("chair", -3, 0)], rigid(7, 7, 45)
    for _ in range(4):
        front.watch(things, looking(), PERIOD, map_from_fixed=np.eye(4))
        rear.watch(things, looking(yaw_deg=180), PERIOD, map_from_fixed=np.eye(4))
        other.watch([], looking(), PERIOD, map_from_fixed=elsewhere)
    for eye in (front, rear):
        eye.watch([], looking(yaw_deg=90), PERIOD, map_from_fixed=rigid(y=2))
    assert places(remembered) == pytest.approx(np.array([[4, 2], [-3, 2]]), abs=0.05)


def test_the_whole_map_moves_to_another_frame(remembered, eye):
    ids, before = eye.watch(CHAIRS, looking()), remembered.objects.detections
    remembered.transform(move := rigid(50, 20, 100))
    for name in ("centers", "rotations", "covariances"):
        assert getattr(remembered.objects.detections, name) == pytest.approx(
            getattr(before.transformed(move), name)
        )
    assert eye.watch(CHAIRS, looking(), map_from_fixed=move) == remembered.objects.ids == ids


def test_a_thing_that_a_removed_one_had_hidden_does_not_keep_its_ghost(remembered, eye):
    eye.watch([("chair", 4, 0)], looking())
    eye.watch([], looking(yaw_deg=180), 3)
    eye.range_error = 0.07
    eye.watch([("chair", 5, 0)], looking(), 3)
    assert places(remembered) == pytest.approx(np.array([[5, 0]]), abs=0.05)


def test_a_loop_closure_straightens_the_way_and_joins_what_drift_had_doubled(remembered, eye):
    things, corners_of_loop = [("chair", 4, 0), ("chair", 24, 20)], [(20, 0), (20, 20), (0, 20), (0, 0)]
    eye.watch(things, looking(), map_from_fixed=np.eye(4))
    for leg, (x, y) in enumerate(corners_of_loop, 1):
        near = [thing for thing in things if thing[2] == y and thing[1] == x + 4]
        eye.watch([], looking(x, y, 180), 3, rigid(y=leg * 0.6), map_from_fixed=np.eye(4))
        eye.watch(near, looking(x, y), 1.5, rigid(y=leg * 0.6), map_from_fixed=np.eye(4))
    assert remembered.objects.ids == [1, 2, 3]
    assert eye.watch(things[:1], looking(), PERIOD, rigid(y=2.4), map_from_fixed=rigid(y=-2.4)) == [1]
    assert places(remembered) == pytest.approx(np.array([[4, 0], [24, 20]]), abs=0.1)


def test_memory_is_bounded_and_the_oldest_objects_go_first(monkeypatch):
    monkeypatch.setattr("ovmono3d_core.mapping.store._SPARE_ROWS", 10)
    remembered = ObjectMap(max_objects=6)
    eye = Eye(remembered)
    for step in range(20):
        eye.watch([], looking(30 * step, yaw_deg=180), PERIOD)
        ids = eye.watch([(label, x + 30 * step, y) for label, x, y in CHAIRS], looking(30 * step), 1)
    assert remembered.objects.ids == list(range(ids[-1] - 5, ids[-1] + 1))
    assert len(remembered.store.table) <= 16


@pytest.mark.parametrize("seed", range(4))
def test_ids_are_distinct_and_boxes_finite_whatever_is_seen(seed):
    rng, remembered = np.random.default_rng(seed), ObjectMap(max_objects=5)
    eyes = [Eye(remembered, scale, 0.2) for scale in (0.8, 1.3)]
    things = [("chair", *place) for place in rng.normal(0, 2, (14, 2))]
    for _ in range(40):
        pose, jump = looking(*rng.normal(0, [3, 3, 90])), rigid(*rng.normal(0, 0.3, 3) * (rng.random() < 0.2))
        visible = [thing for thing in things if rng.random() < 0.8] + things[:1]
        ids = eyes[rng.integers(2)].watch(visible, pose, PERIOD * rng.integers(1, 6), map_from_fixed=jump)
        assert len(set(ids)) == len(ids)
        assert len(set(remembered.objects.ids)) == len(remembered.objects) <= 5


def test_a_saved_map_loads_and_goes_on(remembered, eye, tmp_path):
    eye.watch([*CHAIRS, ("Stühl 椅子", 6, 2)], looking())
    save_map(remembered, file := tmp_path / "map.json", "site")
    file.write_text(json.dumps(json.loads(file.read_bytes()), indent=1), "utf-8-sig", newline="\r\n")
    loaded, frame = load_map(file)
    before, after = remembered.objects, loaded.objects
    assert (frame, after.ids, after.detections.labels) == ("site", before.ids, before.detections.labels)
    for name in ("scores", "centers", "sizes", "rotations", "covariances", "rotation_covariances"):
        assert np.array_equal(getattr(after.detections, name), getattr(before.detections, name))
    assert Eye(loaded).watch([CHAIRS[1], ("chair", 3, -1.2)], looking(), 3) == [2, 4]
    assert loaded.objects.ids == [2, 3, 4]

    remembered.clear()
    save_map(remembered, file)
    assert Eye(load_map(file)[0]).watch(CHAIRS, looking()) == [4, 5]


def test_a_cut_corrupted_or_newer_file_is_named(remembered, eye, tmp_path):
    eye.watch(CHAIRS, looking())
    save_map(remembered, file := tmp_path / "map.json")
    whole, rng = file.read_bytes(), np.random.default_rng(0)
    file.write_bytes(whole.replace(b'"version":1', b'"version":2'))
    with pytest.raises(InputError, match="version 2"):
        load_map(file)
    for place in rng.integers(len(whole) - 2, size=150):
        file.write_bytes(whole[:place])
        with pytest.raises(InputError, match=r"map\.json"):
            load_map(file)
        file.write_bytes(whole[:place] + bytes([rng.choice(list(b"09-e,]\xff"))]) + whole[place + 1 :])
        try:
            loaded, _ = load_map(file)
        except InputError as error:
            assert str(file) in str(error)
        else:
            Eye(loaded).watch(CHAIRS, looking(), PERIOD)
