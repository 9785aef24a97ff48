from dataclasses import replace

import numpy as np

from ovmono3d_core.samples import demo_frame


def test_of_boxes_that_grow_into_one_cuboid_only_the_best_is_reported_however_sure(detector, monkeypatch):
    lifter, counts = detector.models.lifter, []

    def into_one(seen):
        found = lifter(seen)
        counts.append(len(found))
        return replace(found[[0] * len(found)], scores=np.linspace(0.99, 0.9, len(found)))

    monkeypatch.setattr(detector.models, "lifter", into_one)
    assert detector(*demo_frame(), prompts="cardboard box").scores.tolist() == [0.99]
    assert counts[0] > 1
