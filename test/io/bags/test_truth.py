import numpy as np
import pytest

from ovmono3d_core.errors import InputError


def centers(frames):
    return [frame.truths and frame.truths.boxes.centers.round(6).tolist() for frame in frames]


def test_truth_in_a_fixed_frame_is_seen_from_where_the_camera_was(recording, opened):
    recording.drive()
    behind, aside = [-5, 0, 0.5], [2, 30, 0.5]
    recording.boxes("/boxes", 100.004, [behind, [5, 1, 0.5], aside], logged=103)
    recording.boxes("/boxes", 100.2, [[5, 1, 0.5]], frame="/odom", logged=103.2)
    dataset = opened(recording.save(), truth_topic="/boxes")
    frames = list(dataset.frames)
    assert centers(frames) == [[[-1, 0.7, 5]], None, [[-1, 0.7, 4.8]]]
    assert dataset.categories == ("chair",)
    assert frames[0].truths.boxes.labels == ["chair"]
    assert frames[0].truths.boxes.boxes2d[0, 0] == pytest.approx(32 - 50 * 1.5 / 4.5)


def test_a_turn_is_interpolated_as_in_tf2(recording, opened):
    recording.tf(0, "base", "camera_optical", recording.mount, 190, "/tf_static")
    recording.info(100)
    recording.odometry(100, 0, np.radians(170))
    recording.odometry(101, 2, np.radians(-170))
    recording.image(100.5)
    recording.boxes("/boxes", 100.5, [[-4, 0, 1.2]])
    assert centers(opened(recording.save(), truth_topic="/boxes").frames) == [[[0, 0, 5]]]


def test_a_reset_of_the_clock_does_not_mix_two_runs(recording, opened):
    recording.tf(0, "base", "camera_optical", recording.mount, 1000, "/tf_static")
    recording.info(1, 1000)
    for run, start in enumerate((1000, 1004)):
        for stamp in (1, 2, 3):
            recording.image(stamp, start + stamp)
            recording.odometry(stamp, run, logged=start + stamp + 0.01)
            recording.boxes("/boxes", stamp, [[5, run, 1.2]], logged=start + stamp + 0.3)
    frames = opened(recording.save(), truth_topic="/boxes").frames
    assert centers(frames) == [[[0, 0, 5]]] * 3 + [[[-1, 0, 4]]] * 3


def test_recorded_predictions_tell_a_dropped_frame_from_an_empty_one(recording, opened):
    recording.drive()
    recording.boxes("/found", 100, [[0, 0, 4]], frame="camera_optical", logged=100.4)
    recording.boxes("/found", 100.2, [], logged=100.6)
    first, dropped, empty = (
        frame.recorded for frame in opened(recording.save(), prediction_topic="/found").frames
    )
    assert first.centers.tolist() == [[0, 0, 4]]
    assert first.boxes2d[0, 2] == pytest.approx(32 + 50 * 0.5 / 3.5)
    assert dropped is None
    assert len(empty) == 0


def test_truth_that_cannot_be_matched_or_placed_is_an_error(recording, opened):
    recording.drive().boxes("/late", 100.13, [[5, 0, 0]])
    recording.boxes("/lost", 100, [[5, 0, 0]], frame="mocap")
    path = recording.save()
    with pytest.raises(InputError, match="--stamp-tolerance"):
        list(opened(path, truth_topic="/late").frames)
    loose = opened(path, truth_topic="/late", stamp_tolerance=0.04).frames
    assert [frame.truths is not None for frame in loose] == [False, True, False]
    with pytest.raises(InputError, match="does not join 'mocap'"):
        list(opened(path, truth_topic="/lost").frames)
    with pytest.raises(InputError, match=r"/tf is tf2_msgs/msg/TFMessage\. .*: /late, /lost"):
        opened(path, truth_topic="/tf")
