import numpy as np

from ovmono3d_core import samples


def test_the_lifters_rotations_are_rotations(detector):
    """They were not, on processors with BF16."""
    boxes = [[115, 75, 690, 450], [10, 20, 200, 300], [400, 300, 460, 380]]
    rotations = detector.lift(*samples.demo_frame(), boxes, ["motorbike"] * 3).rotations
    np.testing.assert_allclose(rotations @ rotations.transpose(0, 2, 1), [np.eye(3)] * 3, atol=1e-5)
