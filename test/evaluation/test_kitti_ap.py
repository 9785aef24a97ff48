from dataclasses import replace

import numpy as np
import pytest

from ovmono3d_core.evaluation.rope import rope_score, similarities
from ovmono3d_core.geometry.ground import UPRIGHT, up_from_angles
from ovmono3d_core.io.datasets.frames import KittiLabels
from ovmono3d_core.io.datasets.kitti_format import OCCLUSION, TRUNCATION, boxes_from_rows, rows_from_boxes

AHEAD = [0, 0, 15]


@pytest.fixture
def labelled(frame):
    def make(truths, found, occlusion=0, truncation=0):
        rows = rows_from_boxes(truths, np.zeros(3), UPRIGHT)
        rows[:, OCCLUSION], rows[:, TRUNCATION] = occlusion, truncation
        return frame(truths, found, kitti=KittiLabels(truths.labels, rows, np.zeros(3), UPRIGHT))

    return make


@pytest.fixture
def perfect(boxes, labelled):
    return [labelled(boxes(AHEAD), boxes(AHEAD, scores=score)) for score in np.linspace(0.1, 0.5, 80)]


def levels(report, key="ap3d", row=0):
    return pytest.approx(list(report["kitti"][row][key].values()))


def test_perfect_detections(perfect, score):
    assert levels(score(*perfect)) == [100] * 3
    assert levels(score(*perfect[:21])) == [50] * 3  # (N - 1) / 40, the benchmark's own quirk
    assert "40 truths or fewer" in score(*perfect[:21])["notes"][0]


@pytest.mark.parametrize(
    ("center", "hardness", "expected"),
    [
        (AHEAD, {"occlusion": 1}, [100, 50, 50]),
        (AHEAD, {"occlusion": 2}, [100, 100, 50]),
        (AHEAD, {"occlusion": 3}, [100, 100, 100]),
        (AHEAD, {"truncation": 0.15}, [50, 50, 50]),
        (AHEAD, {"truncation": 0.31}, [100, 100, 50]),
        ([0, 0, 30], {}, [100, 50, 50]),  # 36 pixels tall
        ([0, 0, 50], {}, [100, 100, 100]),  # 21
    ],
)
def test_a_missed_truth_counts_only_from_its_difficulty(
    center, hardness, expected, perfect, boxes, labelled, score
):
    assert levels(score(*perfect, *[labelled(boxes(center), boxes([]), **hardness)] * 80)) == expected


def test_vans_and_short_detections_are_neutral_but_trucks_are_not(perfect, boxes, labelled, score):
    assert levels(score(*perfect, *[labelled(boxes(AHEAD, "van"), boxes(AHEAD))] * 80)) == [100] * 3
    assert levels(score(*perfect, *[labelled(boxes(AHEAD, "truck"), boxes(AHEAD))] * 80)) == [50] * 3
    assert levels(score(*perfect, *[labelled(boxes([]), boxes([0, 0, 30]))] * 80)) == [100, 50, 50]


def test_a_box_too_high_is_right_from_above_and_at_the_loose_iou(perfect, score):
    raised = [replace(f, recorded=replace(f.recorded, centers=[[0, -0.5, 15]])) for f in perfect]  # IoU 0.6
    report = score(*raised)
    assert levels(report) == [0] * 3
    assert levels(report, "apbev") == [100] * 3
    assert levels(report, row=1) == [100] * 3


def test_roadside_classes_are_merged_and_get_a_rope_score(perfect, score):
    up, frames = up_from_angles(12, 1), []
    for old in perfect:
        found = boxes_from_rows(["van"], old.kitti.rows, np.zeros(3), up)
        frames.append(replace(old, kitti=replace(old.kitti, up=up), recorded=found))
    report = score(*frames)
    assert levels(report) == [100] * 3
    assert levels(report, "rope") == [100] * 3


def test_rope_terms(boxes):
    truth = rows_from_boxes(boxes([0, -1, 20]), np.zeros(3), UPRIGHT)

    def terms(any_yaw=False, center=(0, -1, 20), **changes):
        rows = rows_from_boxes(boxes(center, **changes), np.zeros(3), UPRIGHT)
        rows[:, 3:7] = truth[:, 3:7]
        return similarities(np.zeros(1, int), rows, np.zeros(1, int), truth, any_yaw)

    moved = terms(center=(0, -1, 22))
    assert moved == pytest.approx({"pairs": 1, "acs": 90, "aos": 100, "aas": 100, "ags": 90})
    assert rope_score(50, moved) == pytest.approx(0.8 * 50 + 0.2 * 95)
    assert terms(sizes=(5, 2, 2)) == pytest.approx(
        {"pairs": 1, "acs": 100, "aos": 100, "aas": 75, "ags": 97.5}
    )
    assert terms(yaws=np.radians(180 + 60))["aos"] == pytest.approx(87.5)
    assert terms(yaws=1, any_yaw=True)["aos"] == 100
    assert terms(sizes=(4, 2, 0.9))["pairs"] == 0
