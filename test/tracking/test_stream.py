from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from ovmono3d_core import Camera, Detections, samples
from ovmono3d_core.errors import EngineError, InputError
from ovmono3d_core.geometry.boxes2d import box_iou


def play(world, stream, frames, rate=30, posed=True, before=lambda frame: None, speed=0.3):
    results = []
    for frame in frames:
        before(frame)
        pose = world.pose(x=speed * frame / rate, yaw=0.05 * np.sin(frame / rate))
        results.append(stream(world.picture(pose), world.camera, frame / rate, pose if posed else None))
        if len(results[-1]) and world.poster is not None and world.is_detected:
            assert box_iou(results[-1].detections.boxes2d, world.detections(pose).boxes2d).min() > 0.8
    return results


def key_frames(results):
    return [frame for frame, tracks in enumerate(results) if tracks.key_frame]


@pytest.mark.parametrize("posed", [True, False])
@pytest.mark.parametrize(
    ("rate", "interval", "step"), [(30, 1 / 3, 10), (10, 1 / 3, 3), (30, 0, 1), (2, 1 / 3, 1)]
)
def test_the_networks_run_on_key_frames_and_every_frame_has_boxes(world, posed, rate, interval, step):
    stream = world.stream(key_frame_interval=interval)
    results = play(world, stream, range(21), rate, posed, speed=0.01 * rate)
    assert key_frames(results) == list(range(0, 21, step)) and world.runs == len(key_frames(results))
    assert [tracks.ids for tracks in results] == [[1]] * 21


@pytest.mark.parametrize("arrival", [1, 5, 10])
def test_a_new_object_appears_within_the_interval(world, arrival):
    place = world.poster

    def arrive(frame):
        world.poster = place if frame >= arrival else None

    results = play(world, world.stream(), range(14), before=arrive)
    assert arrival <= next(frame for frame, tracks in enumerate(results) if len(tracks)) <= arrival + 10


@pytest.mark.parametrize("interval", [0, 1 / 3])
def test_something_that_is_in_one_frame_only_is_not_shown(world, interval):
    place = world.poster

    def flash(frame):
        world.poster = place if frame == 10 else None

    assert not any(map(len, play(world, world.stream(key_frame_interval=interval), range(25), before=flash)))


@pytest.mark.parametrize(("detected", "shown"), [([10], False), ([10, 20], True)])
def test_a_weak_detection_needs_a_second(world, detected, shown):
    world.score = 0.1
    results = play(
        world, world.stream(), range(25), before=lambda n: setattr(world, "is_detected", n in detected)
    )
    assert [len(tracks) for tracks in results] == [0] * 20 + [shown] * 5


def test_an_object_that_a_key_frame_misses_does_not_blink_and_one_that_stays_missed_ends(world):
    def miss(frame):
        world.is_detected = frame not in (40, 50) and frame <= 60

    results = play(world, world.stream(), range(105), before=miss, speed=0.1)
    assert [tracks.ids for tracks in results[:90]] == [[1]] * 90 and results[-1].ids == []


def test_an_object_that_is_taken_away_goes_at_once(world):
    def take(frame):
        world.poster = None if frame >= 24 else world.poster

    assert [len(tracks) for tracks in play(world, world.stream(), range(30), before=take)] == [1] * 24 + [
        0
    ] * 6


def test_a_label_does_not_flicker_and_changes_when_it_is_outvoted(world):
    def rename(frame):
        world.label = "sign" if frame == 6 or frame >= 12 else "poster"

    results = play(world, world.stream(), range(30), rate=10, before=rename, speed=0.1)
    labels = [label for tracks in results for label in tracks.detections.labels]
    assert labels == sorted(labels) and set(labels[:15]) == {"poster"} and labels[-1] == "sign"
    assert [tracks.ids for tracks in results] == [[1]] * 30


@pytest.mark.parametrize("posed", [True, False])
def test_a_cut_is_detected_at_once(world, posed):
    stream = world.stream()
    play(world, stream, range(4), posed=posed)
    world.wall, world.floor, world.poster = world.floor, world.wall, np.array([-0.9, 0.2, 2.5])
    (tracks,) = play(world, stream, [4], posed=posed)
    assert tracks.key_frame and tracks.ids == [2]


@pytest.mark.parametrize("pose", [None, np.eye(4)])
def test_a_black_frame_has_no_boxes_and_costs_no_id(world, pose):
    stream, rgb = world.stream(), world.picture(np.eye(4))
    world.found[hash(bytes(rgb.size))] = Detections.empty()
    ids = [stream(rgb * (frame != 3), world.camera, frame / 30, pose).ids for frame in range(6)]
    assert ids == [[1], [1], [1], [], [1], [1]]


def test_a_fast_turn_brings_on_a_key_frame(world):
    stream, world.poster = world.stream(key_frame_interval=1), None
    poses = [world.pose(yaw=0.05 * frame - 0.5) for frame in range(20)]
    results = [stream(world.picture(pose), world.camera, n / 30, pose) for n, pose in enumerate(poses)]
    assert 2 <= len(key_frames(results)) <= 3


def test_a_velocity_is_unknown_at_first_and_soon_known(world):
    world.scale, start = 1.0, np.array([-1, 0.5, 3])
    results = play(
        world,
        world.stream(),
        range(12),
        before=lambda n: setattr(world, "poster", np.add(start, (n / 20, 0, 0))),
        speed=0,
    )
    assert not results[0].velocity_known[0] and results[-1].velocity_known[0]
    assert results[-1].velocities[0] == pytest.approx([1.5, 0, 0], abs=0.15)


def test_a_box_that_moves_over_points_that_do_not_gets_its_own_velocity(world):
    stream, world.poster, world.scale, world.deviation = world.stream(), None, 1.0, 0.03
    rgb = world.picture(np.eye(4))
    for frame in range(12):
        world.poster = np.array([frame / 10 - 0.8, 0.5, 3])
        tracks = stream(rgb, world.camera, frame / 10, np.eye(4), found=world.detections(np.eye(4)))
    assert tracks.ids == [1] and tracks.velocities[0] == pytest.approx([1, 0, 0], abs=0.15)
    assert tracks.detections.centers[0] == pytest.approx(world.poster, abs=0.02)


def test_from_a_fixed_camera_what_stands_on_the_ground_moves_along_it(world):
    stream, world.scale, pose = world.stream(key_frame_interval=5), 1.0, world.pose(y=-1.0)
    pose[:3, :3] = [[1, 0, 0], [0, np.cos(0.4), np.sin(0.4)], [0, -np.sin(0.4), np.cos(0.4)]]
    camera = replace(world.camera, ground=[*-pose[1, :3], 1.85])
    for frame in range(16):
        world.poster = np.array([0.3, 0.5, 3 + frame / 15])
        tracks = stream(world.picture(pose), camera, frame / 15, pose)
    assert tracks.detections.centers[0] == pytest.approx(world.poster, abs=0.05)  # 0.1 by growth alone
    assert tracks.velocities[0] == pytest.approx([0, 0, 1], abs=0.1)


def test_ids_survive_bad_stamps_and_end_with_the_clock_the_prompts_or_a_reset(world):
    stream, rgb = world.stream(), world.picture(np.eye(4))

    def ids(*stamps):
        return [stream(rgb, world.camera, seconds, np.eye(4)).ids[0] for seconds in stamps]

    assert ids(5.0, 5.1, 5.1, 5.2, 5.15, 5.3, 2.0, 2.1, 20) == [1, 1, 1, 1, 1, 1, 2, 2, 3]
    world.settings = world.settings.replace(score_threshold=0.5)
    assert ids(20.1) == [3]
    world.settings = world.settings.replace(prompts="poster")
    assert ids(20.2) == [4]
    stream.reset()
    assert ids(20.3) == [5]


def test_frozen_stamps_do_not_stop_the_networks(world):
    stream, rgb = world.stream(), world.picture(np.eye(4))
    assert key_frames([stream(rgb, world.camera, 1.0) for _ in range(21)]) == [0, 10, 20]


def test_the_range_limits_hold_for_the_measured_range(world):
    world.scale, world.settings = 0.75, world.settings.replace(max_range=2.6)
    results = play(world, world.stream(), range(20), rate=10)
    assert len(results[0]) == 1 and len(results[-1]) == 0


def test_another_detectors_boxes_stand_in_for_ours(world):
    stream, found = world.stream(), replace(world.detections(np.eye(4)), labels=["theirs"])
    tracks = [stream(world.picture(np.eye(4)), world.camera, n / 30, found=found) for n in range(3)]
    assert world.runs == 0 and [one.detections.labels for one in tracks] == [["theirs"]] * 3


class Delayed:
    """An executor whose first job ends at once, and each later one when the test says."""

    def __init__(self):
        self.jobs = []

    def submit(self, function, *arguments):
        self.jobs.append((Future(), function(*arguments)))
        if len(self.jobs) == 1:
            self.finish()
        return self.jobs[-1][0]

    def finish(self):
        if not self.jobs[-1][0].done():
            self.jobs[-1][0].set_result(self.jobs[-1][1])


@pytest.mark.parametrize("posed", [True, False])
def test_a_late_result_is_brought_forward_to_the_newest_frame(world, posed):
    executor, start = Delayed(), np.array([-0.6, 0.4, 3])

    def step(frame):
        world.poster = np.add(start, (frame / 50, 0, 0)) if frame else None
        if frame in (18, 28):
            executor.finish()

    results = play(world, world.stream(executor), range(32), posed=posed, before=step)
    assert key_frames(results) == [0, 18, 28]
    assert [tracks.ids for tracks in results] == [[]] * 19 + [[1]] * 13


def test_the_frames_lost_to_one_wait_do_not_cause_another(world, monkeypatch):
    monkeypatch.setattr("time.perf_counter", lambda: 0.0)  # the next frame is always there already
    executor = Delayed()
    stream = world.stream(executor)
    play(world, stream, [0])
    world.wall, world.floor, world.poster = world.floor, world.wall, np.array([-0.6, 0.2, 2.5])
    assert not any(map(len, play(world, stream, range(20, 26))))
    executor.finish()
    assert len(play(world, stream, [26])[0]) == 1  # `play` checks its place


def test_busy_networks_do_not_hold_a_camera_up_for_long_after_a_cut(world):
    executor = Delayed()
    stream = world.stream(executor)
    play(world, stream, range(3))
    world.wall, world.floor = world.floor, world.wall
    world.poster = np.array([-0.9, 0.2, 2.5])
    assert not any(len(tracks) or tracks.searched for tracks in play(world, stream, range(3, 6)))
    executor.finish()
    (tracks,) = play(world, stream, [6])
    assert tracks.ids == [2] and tracks.searched


def test_an_error_in_the_background_is_raised_once_and_the_stream_goes_on(world):
    executor = Delayed()
    stream = world.stream(executor)
    play(world, stream, range(11))
    executor.jobs[-1][0].set_exception(EngineError("the GPU fell over"))
    with pytest.raises(EngineError, match="fell over"):
        play(world, stream, [11])
    assert play(world, stream, [12])[0].ids == [1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rgb": np.zeros((240, 320), np.uint8)}, "image"),
        ({"rgb": np.zeros((10, 10, 3), np.uint8)}, "image"),
        ({"seconds": float("nan")}, "time is nan"),
        ({"fixed_from_camera": np.eye(3)}, "rigid 4x4"),
        ({"fixed_from_camera": np.full((4, 4), np.nan)}, "rigid 4x4"),
        ({"fixed_from_camera": 2 * np.eye(4)}, "rigid 4x4"),
    ],
)
def test_a_bad_frame_is_refused_and_costs_no_track(world, change, message):
    stream = world.stream()
    good = {
        "rgb": world.picture(np.eye(4)),
        "camera": world.camera,
        "seconds": 0.0,
        "fixed_from_camera": np.eye(4),
    }
    stream(**good)
    with pytest.raises(InputError, match=message):
        stream(**good | change)
    assert stream(**good).ids == [1]


@pytest.mark.parametrize("seed", range(6))
def test_any_frames_boxes_and_poses_give_valid_tracks(world, seed):
    rng, stream, seconds = np.random.default_rng(seed), world.stream(key_frame_interval=10), 1.7e9
    width, height = [(320, 240), (1, 1), (3000, 8)][seed % 3]
    lens = (-0.2, 0.05, 0, 0) if seed == 3 else None
    camera = Camera(
        [[2000, 0, width / 2], [0, 2000, height / 2], [0, 0, 1]], width, height, (0, -1, 0), distortion=lens
    )
    for _ in range(40):
        seconds += rng.choice([0, 1e-6, 0.03, 0.1, 3.0])
        pose = world.pose(*rng.normal(0, rng.choice([0, 0.02, 0.3]), 4))
        rgb = np.resize(world.picture(pose), (height, width, 3)) * np.uint8(rng.random() < 0.9)
        count = rng.integers(6)
        boxes = np.sort(rng.uniform(0, (width, height), (count, 2, 2)), axis=1).reshape(-1, 4)
        found = Detections.without_covariance(
            rng.choice(["a", "b"], count).tolist(),
            rng.random(count),
            boxes,
            rng.uniform((-2, -2, 0.01), (2, 2, 9), (count, 3)),
            rng.uniform(0.01, 5, (count, 3)),
            np.tile(np.eye(3), (count, 1, 1)),
        )
        found = found if rng.random() < 0.5 else None
        world.found[hash(rgb.tobytes())] = Detections.empty()
        tracks = stream(rgb, camera, seconds, pose if seed < 4 else None, found=found)
        assert len(set(tracks.ids)) == len(tracks) and (tracks.detections.sizes > 0).all()
        assert np.isfinite(tracks.velocities).all()
        for covariances in (tracks.detections.covariances, tracks.velocity_covariances):
            assert (np.linalg.eigvalsh(covariances) > 0).all()


def test_two_streams_share_the_real_detector_and_one_measures_the_stereo_range(detector):
    detector.prompts, (left, right) = "motorcycle", samples.demo_pair()
    with ThreadPoolExecutor(1) as pool:
        moving, standing = detector.stream(pool, key_frame_interval=0), detector.stream()
        for seconds, (rgb, camera, pose) in enumerate([left, right]):
            tracks, other = moving(rgb, camera, seconds, pose), standing(*left[:2], seconds)
    assert tracks.measured[0] and not other.measured.any()
    assert tracks.detections.centers[0, 2] == pytest.approx(2.6, abs=0.25)  # Middlebury's true disparity


def test_a_flat_box_is_followed_with_its_size(world):
    stream, rgb = world.stream(), world.picture(world.pose())
    flat = replace(world.detections(world.pose()), sizes=[[0, 0.7, 0.7]])
    for frame in range(4):
        tracks = stream(rgb, world.camera, frame / 10, found=None if frame % 2 else flat)
        assert tracks.detections.sizes == pytest.approx(flat.sizes, abs=1e-3)
