from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from ovmono3d_core.evaluation.nhd import nhd
from ovmono3d_core.geometry.cuboid import corners


def test_errors_of_one_known_box(boxes, frame, score):
    truth = boxes([0, 0, 25])
    found = replace(boxes([0, 0, 26], sizes=(4.4, 2, 1.6), yaws=np.radians(180 - 60)), boxes2d=truth.boxes2d)
    report = score(frame(truth, found))
    expected = {"found": 100, "center_error": 4, "center_error_m": 1, "size_error": 10, "yaw_error_deg": 60}
    assert {key: report[key] for key in expected} == pytest.approx(expected)
    assert report["yaw_error_mod90_deg"] == pytest.approx(30)
    assert [(row["from_m"], row["to_m"], row["found"]) for row in report["by_range"]] == [(20, 35, 100)]
    assert report["inside_ellipsoid"] is None  # the box states no covariance


def test_found_counts_small_and_hidden_truths_but_not_truncated_ones_or_cones(boxes, frame, score):
    small, hidden, cut_off, cone = [9, 0, 60], [5, 0, 15], [-9.5, 0, 15], [0, 0, 15]
    truths = boxes([small, hidden, cut_off, cone], ["car", "car", "car", "traffic cone"])
    report = score(frame(truths, truths[0], ignored=[False, True, False, False]))
    assert (report["findable"], report["found"]) == (2, 50)
    assert report["per_category"]["traffic cone"]["found"] == 0
    assert score(frame(truths[3], truths[3]))["found"] == 100


def test_the_threshold_changes_plain_figures_but_not_ap(boxes, frame, score):
    weak = frame(boxes([0, 0, 15]), boxes([0, 0, 15], scores=0.3))
    strict = score(weak, score_threshold=0.5)
    assert (strict["ap3d"], strict["found"], strict["counts"]) == (100, 0, {})
    assert score(weak, score_threshold=0.5, prompt_thresholds={"Car": 0.3})["found"] == 100


def test_strays_duplicates_and_wrong_labels_are_false(boxes, frame, score):
    truth = boxes([0, 0, 15])
    found = boxes([[0, 0, 15]] * 3 + [[6, 0, 15]], ["car", "car", "tram", "car"])
    assert (
        score(frame(truth, found), frame(truth, truth), categories=["car", "tram"])["false_per_frame"] == 1.5
    )


def test_an_honest_covariance_holds_the_truth_95_times_in_100(boxes, frame, score):
    rng, truth = np.random.default_rng(0), boxes([0, 0, 15])
    root = Rotation.from_rotvec([0.3, -0.5, 0.2]).as_matrix() * (0.05, 0.1, 1)
    found = replace(truth, covariances=[root @ root.T])
    frames = [
        frame(truth, replace(found, centers=found.centers + root @ rng.normal(size=3))) for _ in range(800)
    ]
    report = score(*frames)
    assert report["inside_ellipsoid"] == pytest.approx(95, abs=2)
    assert report["ellipsoid_reach_m"] == pytest.approx(2.7955, abs=1e-3)
    assert report["ellipsoid_volume_m3"] == pytest.approx(4 / 3 * np.pi * 0.005 * 2.7955**3, rel=1e-3)


def test_nhd_parts_equal_their_definition():
    rng = np.random.default_rng(1)
    found, truth = (
        (
            rng.normal(5, 1, (30, 3)),
            rng.uniform(0.2, 4, (30, 3)),
            Rotation.from_quat(rng.normal(size=(30, 4))).as_matrix(),
        )
        for _ in range(2)
    )
    mixtures = [
        found,
        (np.where([1, 1, 0], found[0], truth[0]), truth[1], truth[2]),
        (np.where([0, 0, 1], found[0], truth[0]), truth[1], truth[2]),
        (truth[0], found[1], truth[2]),
        (truth[0], truth[1], found[2]),
    ]
    for ours, mixture in zip(nhd(found, truth).T, mixtures, strict=True):
        for value, a, b in zip(ours, corners(*mixture), corners(*truth), strict=True):
            costs = cdist(a, b)
            assert value == pytest.approx(
                costs[linear_sum_assignment(costs)].sum() / np.linalg.norm(np.ptp(b, axis=0))
            )


def test_nhd_takes_every_box_that_is_close_in_2d(boxes, frame, score):
    found = boxes([[0, 0, 15.5], [0, 0, 15], [0, 0, 19]], scores=0.01, yaws=[0, np.pi, 0])
    report = score(frame(boxes([0, 0, 15]), found, ignored=True))["nhd"]
    half = pytest.approx(8 * 0.5 / np.sqrt(24) / 2)
    assert report == {
        "pairs": 2,
        "overall": half,
        "xy": 0,
        "depth": half,
        "size": 0,
        "pose": pytest.approx(0),
    }
