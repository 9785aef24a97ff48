import numpy as np
import pytest

from ovmono3d_core import samples
from ovmono3d_core.cli.demo import follow_pair


def test_every_object_of_the_stereo_pair_is_at_about_its_true_range(detector):
    """Boxes on the shelves show through a corner of the motorcycle's 2D box."""
    detector.prompts = samples.DEMO_PROMPTS
    detector.configure(score_threshold=0.25)
    found = follow_pair(detector)[-1]
    boxes = np.array(found.labels) == "cardboard box"
    assert found.centers[~boxes, 2] == pytest.approx([2.6], rel=0.15)
    surest = found.centers[boxes, 2][:3]
    assert len(surest) >= 2 and surest == pytest.approx(3.9, rel=0.2)
