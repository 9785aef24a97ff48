import numpy as np
import pytest

from ovmono3d_core.detect.selection import select
from ovmono3d_core.detect.views import Candidates, View
from ovmono3d_core.geometry.boxes2d import box_iou, nms

FRAME = View(0, 0, 768, 576, 768, 576)
WIDE = [View(0, 0, 1536, 384, 768, 192), View(0, 0, 864, 384, 864, 384), View(672, 0, 1536, 384, 864, 384)]


def candidates(*rows):
    table = np.array(rows, dtype=float).reshape(-1, 6)
    return Candidates(table[:, :4], table[:, 4], table[:, 5].astype(int))


def kept(*rows, weakest=0.1):
    return select([FRAME], [candidates(*rows)], weakest, 100)


def scored(*rows, rival=-6.0):
    """With the evidence of a model that knows everyday names, the best of which has the logit `rival`."""
    found = candidates(*rows)._replace(evidence=np.tile([rival, -100, -9, 0.2], (len(rows), 1)))
    return select([FRAME], [found], 0, 100).scores


def test_one_object_under_two_prompts_is_one_box_with_the_better_label():
    assert kept((100, 100, 300, 300, 0.3, 0), (102, 101, 300, 303, 0.5, 1)).queries.tolist() == [1]


def test_a_rider_and_a_bicycle_are_two_objects():
    assert kept((110, 50, 210, 290, 0.5, 0), (100, 120, 220, 300, 0.4, 1)).queries.tolist() == [0, 1]


def test_a_weak_part_is_unlikely_but_a_sure_neighbour_in_front_is_likely():
    whole, inner = (100, 100, 400, 400, 0.6, 0), (120, 120, 200, 300)
    assert scored(whole, (*inner, 0.1, 0))[1] < 0.3 < 0.7 < scored(whole, (*inner, 0.55, 0))[1]


def test_more_votes_raise_a_score_and_a_better_name_lowers_it():
    box, echo = (100, 100, 200, 200, 0.1, 0), (102, 101, 201, 200, 0.01, 0)
    assert scored(box, rival=0) < scored(box) < scored(box, echo, echo) < 1


def test_a_look_alike_takes_the_box_from_a_weaker_query():
    rows = (100, 100, 200, 200, 0.6, 1), (101, 100, 200, 201, 0.4, 0), (400, 100, 500, 200, 0.3, 0)
    assert kept(*rows).scores.tolist() == [0.6, 0.3]


@pytest.mark.parametrize("seed", range(5))
def test_nms_keeps_exactly_the_boxes_that_no_kept_better_one_overlaps(seed):
    rng = np.random.default_rng(seed)
    corners, labels = rng.uniform(0, 150, (300, 2)), rng.integers(3, size=300)
    boxes = np.hstack([corners, corners + rng.uniform(30, 60, (300, 2))])
    rows = nms(boxes, labels, 0.4, 0.7)
    clashes = box_iou(boxes, boxes[rows]) > np.where(labels[:, None] == labels[rows], 0.4, 0.7)
    free = ~(clashes & (rows < np.arange(300)[:, None])).any(axis=1)
    assert rows.tolist() == np.flatnonzero(free).tolist()
    assert nms(boxes, labels, 0.4, 0.7, 70).tolist() == rows[:70].tolist()


def test_a_box_does_not_depend_on_the_threshold():
    rows = (100, 100, 200, 200, 0.3, 0), (110, 100, 210, 200, 0.05, 0)
    assert kept(*rows).boxes == pytest.approx(kept(*rows, weakest=0).boxes)


def test_an_object_in_two_tiles_is_one_box_in_source_pixels():
    found = [candidates(), candidates((700, 100, 800, 200, 0.5, 0)), candidates((28, 100, 128, 200, 0.4, 0))]
    assert select(WIDE, found, 0.1, 100).boxes == pytest.approx(np.array([[700, 100, 800, 200]]))


def test_an_object_across_a_seam_comes_whole_from_the_whole_view():
    halves = candidates((500, 100, 863, 300, 0.6, 0)), candidates((1, 100, 328, 300, 0.6, 0))
    boxes = select(WIDE, [candidates((250, 50, 500, 150, 0.3, 0)), *halves], 0.1, 100).boxes
    assert boxes == pytest.approx(np.array([[500, 100, 1000, 300]]))
