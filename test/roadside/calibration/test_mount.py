from dataclasses import replace

import numpy as np
import pytest

from ovmono3d_core import Distortion
from ovmono3d_core.errors import InputError
from ovmono3d_core.roadside.calibration.evidence import Evidence
from ovmono3d_core.roadside.calibration.mount import estimate_mount
from ovmono3d_core.settings import CameraSettings


@pytest.fixture
def gather(traffic):
    def evidence(camera, frames=15, **scene):
        seen, rng = Evidence(replace(camera, up=None, ground=None)), np.random.default_rng(1)
        for _ in range(frames):
            seen.add(traffic(camera, rng, **scene))
        return seen

    return evidence


def test_any_pole_is_found_within_its_stated_uncertainty(pole, gather):
    for height, pitch, roll, focal in np.random.default_rng(0).uniform(
        (4, 5, -5, 1500), (12, 16, 5, 2600), (8, 4)
    ):
        mount, _ = estimate_mount(gather(pole(height, pitch, roll, focal), 30), {}, CameraSettings())
        errors = abs(np.subtract(mount[:3], (pitch, roll, height)))
        assert (errors < 3 * mount.deviations).all()
        assert errors[0] < 2 and errors[2] < 0.15 * height


def test_a_bending_lens_is_allowed_for(pole, gather):
    camera = pole(6, 25, 2, 1000, Distortion((0.02, 0, 0, 0), fisheye=True))
    mount, _ = estimate_mount(gather(camera), {}, CameraSettings())
    assert mount[:3] == pytest.approx((25, 2, 6), abs=0.9)


def test_what_is_known_is_kept_exactly(pole, gather):
    mount, _ = estimate_mount(gather(pole(roll=90)), {}, CameraSettings(camera_height=7, camera_roll_deg=90))
    assert (mount.roll_deg, mount.height) == pytest.approx((90, 7), abs=1e-12)
    assert mount.pitch_deg == pytest.approx(12, abs=0.5) and mount.deviations[2] < 0.01


def test_the_height_follows_the_given_sizes(pole, gather):
    evidence, larger = gather(pole(10), scale=1.5), {"car": (6.6, 2.7, 2.325), "person": (1.05, 0.9, 2.58)}
    usual, large = (estimate_mount(evidence, sizes, CameraSettings()).mount for sizes in ({}, larger))
    assert (usual.height, large.height) == pytest.approx((10 / 1.5, 10), rel=0.1)


def test_a_parked_car_counts_once(pole, traffic):
    evidence, parked = Evidence(pole()), traffic(pole(), np.random.default_rng(0))
    for _ in range(100):
        evidence.add(parked)
    assert 0 < len(evidence) <= len(parked)
    with pytest.raises(InputError, match="too little evidence"):
        estimate_mount(evidence, {}, CameraSettings())


def test_traffic_at_one_range_cannot_tell_pitch_from_height(pole, gather):
    evidence = gather(pole(20, 30), 60, count=1, where=((0, 535), (1920, 545)))
    with pytest.raises(InputError, match="near and far"):
        estimate_mount(evidence, {}, CameraSettings())


def test_boxes_on_no_one_plane_are_refused(pole, gather):
    evidence, rng = gather(pole()), np.random.default_rng(0)
    middles, sides = rng.uniform(200, 900, (len(evidence), 2)), rng.lognormal(3.5, 0.8, (len(evidence), 1))
    evidence.boxes = np.hstack([middles - sides, middles + sides])
    with pytest.raises(InputError, match="one plane"):
        estimate_mount(evidence, {}, CameraSettings())
