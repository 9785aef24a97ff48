import numpy as np

from ovmono3d_core.geometry.boxes2d import box_intersections
from ovmono3d_core.io.captions import Captions


def test_captions_in_a_crowd_neither_cover_each_other_nor_leave_the_picture():
    rng, captions = np.random.default_rng(0), Captions(np.zeros((240, 320, 3), np.uint8))
    for number in range(15):
        captions.add(f"car #{number}", rng.normal((290, 100), 20), (255, 0, 0), 12)
    boxes = captions.taken
    assert len(boxes) == 15 and (boxes >= 0).all() and (boxes[:, 2:] <= (320, 240)).all()
    assert np.count_nonzero(box_intersections(boxes, boxes)) == 15
