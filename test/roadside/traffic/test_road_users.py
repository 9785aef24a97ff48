from dataclasses import replace

import numpy as np
import pytest

from ovmono3d_core.roadside.traffic import joining
from ovmono3d_core.roadside.traffic.road_users import road_users
from ovmono3d_core.settings import DetectorSettings

SETTINGS = DetectorSettings(prompts="car, truck")


def users(site, *tracks, settings=SETTINGS):
    rows = np.concatenate(tracks)
    rows = rows[np.argsort(rows["seconds"], kind="stable")]
    parts = np.split(rows, np.searchsorted(rows["seconds"], np.arange(3, rows["seconds"].max(), 20)))
    return list(road_users(parts, site, settings))


def oncoming(seconds):
    return 75 - 10 * seconds, 2


def test_an_oncoming_car_faces_us_at_its_speed_from_its_first_frame(site, observed):
    (user,) = users(site, observed(1, 0, 5.5, oncoming))
    assert user.speeds == pytest.approx(10, rel=0.08) and np.median(user.speeds) == pytest.approx(
        10, rel=0.02
    )
    assert np.degrees(abs(user.headings)) == pytest.approx(180, abs=4)
    assert (abs(user.speeds - 10) < 3 * user.speed_deviations).all()


def test_a_track_broken_by_an_occlusion_is_one_road_user_of_one_class(site, observed):
    beside = observed(3, 3.5, 5.5, lambda t: (20 + 10 * (t - 3.5), -2))
    found = users(site, observed(1, 0, 1.5, oncoming, label=1), observed(2, 3.5, 5.5, oncoming), beside)
    assert [(user.label, *user.seconds[[0, -1]]) for user in found] == [("car", 0, 5.5), ("car", 3.2, 5.5)]
    assert found[0].places[25] == pytest.approx([50, 2], abs=0.5)


def test_a_queue_that_is_hidden_while_it_waits_keeps_its_order_and_headings(site, observed):
    def queued(stop):
        return lambda t: (stop + max(4 - t, 0) ** 2 - max(t - 45, 0) ** 2, 2)

    pieces = [
        observed(10 * stop + n, *span, queued(stop))
        for stop in (35, 42)
        for n, span in enumerate([(0, 8), (41, 49)])
    ]
    found = users(site, *pieces)
    assert sorted(user.places[250, 0] for user in found) == pytest.approx([35, 42], abs=1)
    for user in found:
        assert not user.moving[250] and np.degrees(abs(user.headings)) == pytest.approx(180, abs=10)


def test_flashes_parts_and_faint_scenery_are_no_road_users(site, observed):
    cab = observed(2, 1, 4, lambda t: np.add(oncoming(t), (0.2, 0.1)), score=0.2)
    flash = observed(3, 2, 2.5, lambda t: (30, -9), score=0.45)
    bin_ = observed(4, 0, 6, lambda t: (40, 12), score=0.35)
    found = users(
        site, observed(1, 0, 5.5, oncoming), cab, flash, bin_, observed(5, 0, 6, lambda t: (25, -6))
    )
    assert sorted((user.moved, round(user.places[-1, 1])) for user in found) == [(False, -6), (True, 2)]


def test_a_parked_car_faces_as_most_of_its_detections_do(site, observed):
    (rows := observed(1, 0, 2, lambda t: (25, -6)))["yaw"] = 2.5, 2.6, 2.5 - np.pi, 2.4, 2.5
    assert users(site, rows)[0].headings == pytest.approx(2.5, abs=0.02)


def test_a_fast_car_counts_after_two_sure_detections(site, observed):
    (user,) = users(site, observed(1, 1, 1.5, lambda t: (30, 30 * t - 38)))
    assert user.speeds == pytest.approx(30, rel=0.03)


def test_ids_that_change_places_are_put_back(site, observed):
    rows = np.concatenate(
        [observed(1, 4, 9, lambda t: (25, 6 * t - 39)), observed(2, 4, 9, lambda t: (32, 0))]
    )
    rows["track"] = np.where(rows["seconds"] > 6.6, 3 - rows["track"], rows["track"])
    ends = sorted(user.places[-1].round().tolist() for user in users(site, rows))
    assert ends == [[25, 15], [32, 0]]


def test_two_tracks_of_one_car_at_once_are_one_road_user(site, observed):
    (user,) = users(site, observed(1, 0, 3, oncoming), observed(2, 2.5, 5.5, oncoming))
    assert user.seconds[[0, -1]] == pytest.approx([0, 5.5])


@pytest.mark.parametrize(("radius", "count"), [(1.5, 2), (5, 1)])
def test_a_track_that_doubles_back_is_two_cars_unless_it_is_a_u_turn(site, observed, radius, count):
    def place(seconds):
        turn = np.clip((way := 3 * seconds - 20) / radius, 0, np.pi)
        return 40 + radius * np.sin(turn) - abs(way - radius * turn), -radius * np.cos(turn)

    assert len(users(site, observed(1, 0, 18, place))) == count


def test_a_car_is_not_waiting_where_another_has_driven_through(site, observed):
    first, second = observed(1, 0, 8, lambda t: (30, 2)), observed(2, 41, 49, lambda t: (30, 2))
    assert len(users(site, first, second)) == 1
    assert len(users(site, first, second, observed(3, 14, 19, lambda t: oncoming(t - 13.5)))) == 3


@pytest.mark.parametrize(
    ("size", "prompts", "label"),
    [((5, 2, 2.1), "car, vans", "vans"), ((4.7, 1.9, 1.7), "car, vans", "car"), ((5, 2, 2.1), "car", "car")],
)
def test_a_van_is_told_from_a_car_by_its_size(site, observed, size, prompts, label):
    (rows := observed(1, 0, 5, oncoming))["size"] = size
    assert [user.label for user in users(site, rows, settings=DetectorSettings(prompts=prompts))] == [label]


def test_a_parked_car_does_not_gather_observations_for_ever(site, observed, monkeypatch):
    monkeypatch.setattr(joining, "_LONGEST_STAY", 60)
    found = users(site, observed(1, 0, 160, lambda t: (25, -6)))
    assert len(found) == 3 and not any(user.moved for user in found)


def test_the_calibrations_error_is_that_of_speeds_under_other_mounts(site):
    covariance = np.array([[0.25, 0, 0.02], [0, 1, 0], [0.02, 0, 0.004]])
    ends, speeds = np.array([[40, 3], [40.5, 3]]), []
    for change in np.random.default_rng(0).multivariate_normal(np.zeros(3), covariance, 400):
        camera = site.camera.mounted(8 * np.exp(change[2]), 15 + change[0], change[1])
        rays = camera.rays(site.pixels(ends))
        speeds.append(
            np.linalg.norm(np.diff(rays * (camera.ground[3] / (rays @ camera.up))[:, None], axis=0))
        )
    stated = replace(site, mount_covariance=covariance).speed_errors(ends[:1], np.zeros(1))
    assert stated == pytest.approx(np.std(np.log(speeds)), rel=0.15)


def test_pedestrians_who_leave_and_enter_at_one_spot_are_not_one_who_waited(site, observed):
    walks = [
        observed(1 + n, 30 * n, 30 * n + 12, lambda t, n=n: (20, (-1) ** n * 1.2 * (t - 30 * n - 6)))
        for n in range(3)
    ]
    for rows in walks:
        rows["size"] = 0.7, 0.6, 1.5
    assert [np.median(user.speeds) for user in users(site, *walks)] == pytest.approx([1.2] * 3, rel=0.05)


def test_an_empty_road_has_no_road_users(site, observed):
    (followed := observed(1, 0, 5, oncoming))["score"] = 0
    assert not users(site, followed) and not list(road_users([followed[:0]], site, SETTINGS))
