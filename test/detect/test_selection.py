import numpy as np
import pytest

from ovmono3d_core.detect.selection import select
from ovmono3d_core.detect.views import Candidates, View

FRAME = View(0, 0, 768, 576, 768, 576)
WIDE = [View(0, 0, 1536, 384, 768, 192), View(0, 0, 864, 384, 864, 384), View(672, 0, 1536, 384, 864, 384)]


def candidates(*rows):
    table = np.array(rows, dtype=float).reshape(-1, 6)
    return Candidates(table[:, :4], table[:, 4], table[:, 5].astype(int))


def kept(*rows, thresholds=(0.1, 0.1), most=100):
    return select([FRAME], [candidates(*rows)], np.array(thresholds), most)


def test_one_object_under_two_prompts_is_one_box_with_the_better_label():
    assert kept((100, 100, 300, 300, 0.3, 0), (102, 101, 300, 303, 0.5, 1)).queries.tolist() == [1]


def test_a_rider_and_a_bicycle_are_two_objects():
    assert kept((110, 50, 210, 290, 0.5, 0), (100, 120, 220, 300, 0.4, 1)).queries.tolist() == [0, 1]


def test_a_weak_part_goes_but_a_sure_neighbour_in_front_stays():
    whole, inner = (100, 100, 400, 400, 0.6, 0), (120, 120, 200, 300)
    assert len(kept(whole, (*inner, 0.2, 0)).scores) == 1
    assert len(kept(whole, (*inner, 0.55, 0)).scores) == 2


def test_a_negative_query_takes_its_look_alike_with_it_and_uses_no_place():
    rows = (100, 100, 200, 200, 0.6, 1), (101, 100, 200, 201, 0.4, 0), (400, 100, 500, 200, 0.3, 0)
    assert kept(*rows, thresholds=(0.1, np.inf), most=1).boxes == pytest.approx(np.array([rows[2][:4]]))


def test_a_box_does_not_depend_on_the_threshold():
    rows = (100, 100, 200, 200, 0.3, 0), (110, 100, 210, 200, 0.05, 0)
    assert kept(*rows).boxes == pytest.approx(kept(*rows, thresholds=(0, 0)).boxes)


def test_an_object_in_two_tiles_is_one_box_in_source_pixels():
    found = [candidates(), candidates((700, 100, 800, 200, 0.5, 0)), candidates((28, 100, 128, 200, 0.4, 0))]
    assert select(WIDE, found, np.array([0.1]), 100).boxes == pytest.approx(np.array([[700, 100, 800, 200]]))


def test_an_object_across_a_seam_comes_whole_from_the_whole_view():
    halves = candidates((500, 100, 863, 300, 0.6, 0)), candidates((1, 100, 328, 300, 0.6, 0))
    boxes = select(WIDE, [candidates((250, 50, 500, 150, 0.3, 0)), *halves], np.array([0.1]), 100).boxes
    assert boxes == pytest.approx(np.array([[500, 100, 1000, 300]]))
