import numpy as np
import pytest

from ovmono3d_core.detections import Detections
from ovmono3d_core.roadside.calibration.drift import PlaneWatch


@pytest.fixture
def play(traffic):
    watch, rng = PlaneWatch(), np.random.default_rng(0)

    def messages(configured, real, frames, sizes=None, **scene):
        return [watch.observe(configured, traffic(real, rng, **scene), sizes) for _ in range(frames)]

    return messages


@pytest.mark.parametrize("scene", [{"scale": 0.9}, {"scale": 1.15}, {"boxy": True}])
def test_a_good_plane_is_left_alone_whatever_the_local_cars(play, pole, scene):
    assert not any(play(pole(roll=2), pole(roll=2), 80, **scene))


@pytest.mark.parametrize("moved", [{"pitch": 15}, {"pitch": 9}, {"roll": 8}, {"height": 4.0}])
def test_a_moved_camera_is_reported_in_one_wording_but_not_at_once(play, pole, moved):
    messages = play(pole(), pole(**moved), 70)
    assert not any(messages[:20])
    assert "calibrate" in messages[-1] and len(set(messages)) == 2


def test_a_passing_disturbance_is_not_reported(play, pole):
    assert not any(play(pole(), pole(pitch=16), 15) + play(pole(), pole(), 40))


def test_the_warning_ends_when_the_camera_or_the_settings_are_put_right(play, pole):
    assert play(pole(), pole(pitch=16), 60)[-1]
    assert not play(pole(), pole(), 30)[-1]
    assert play(pole(), pole(pitch=16), 60)[-1]
    assert not any(play(pole(pitch=16), pole(pitch=16), 5))


def test_given_sizes_are_believed(play, pole):
    doubled = {"Car": (8.8, 3.6, 3.1), "pedestrian": (1, 1, 3.44)}
    assert not any(play(pole(14), pole(14), 60, doubled, scale=2))


def test_parked_cars_and_empty_frames_prove_nothing(pole, traffic):
    watch, parked = PlaneWatch(), traffic(pole(pitch=20), np.random.default_rng(0), 25)
    assert not any(watch.observe(pole(), found) for found in [parked, Detections.empty()] * 50)
    assert watch.observe(pole(height=None), parked) == ""


def test_one_row_of_traffic_raises_no_alarm(play, pole):
    assert not any(play(pole(20, 12), pole(20, 12), 200, count=3, where=((0, 535), (1920, 545))))
