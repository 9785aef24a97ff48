import numpy as np
import pytest

from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera, Distortion
from ovmono3d_core.geometry.intrinsics import check_intrinsics


def camera(fx, fy, cx, cy, size=(640, 480), lens=None):
    return Camera([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], *size, distortion=lens)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ((1, 1, 0, 0), "identity"),
        ((3.6, 3.6, 320, 240), "millimetres"),
        ((50, 50, 320, 240), "millimetres"),
        ((0.82, 1.09, 0.5, 0.5), "divided by"),
        ((525, 525, 0.5, 0.5), "principal point"),
        ((3150, 3150, 1920, 1440), "not its own"),
        ((525, 525, -20, 240), "not its own"),
        ((525, 5250, 320, 240), "no camera's"),
    ],
)
def test_the_impossible_is_refused(values, cause):
    with pytest.raises(InputError, match=cause):
        check_intrinsics(camera(*values))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ((277, 277, 160, 120), "another resolution, about 320x240"),
        ((656, 656, 400, 300), "about 800x600"),
        ((85, 85, 320, 240), "field of view"),
        ((52500, 52500, 320, 240), "field of view"),
        ((525, 394, 320, 240), "far from square"),
    ],
)
def test_the_implausible_is_warned_of(values, cause):
    assert cause in check_intrinsics(camera(*values))


def test_a_true_crop_works():
    assert check_intrinsics(camera(721, 721, 609, 172, (640, 368)))
    assert check_intrinsics(camera(721, 721, 609, 172, (400, 368)), cropped=True) == ""


@pytest.mark.parametrize(
    "real",
    [
        camera(721.5, 721.5, 609.6, 172.9, (1242, 375)),
        camera(984, 981, 690, 233, (1392, 512), (-0.373, 0.204, 0.0022, 0.0014, -0.072)),
        camera(458.7, 457.3, 367.2, 248.4, (752, 480), (-0.283, 0.074, 0.0002, 0.00002)),
        camera(504, 504, 323, 330, (640, 576), (5.4, 3.4, 0, 0, 0.17, 5.7, 5.2, 0.92)),
        camera(191, 191, 255, 257, (512, 512), Distortion((0.0035, 0.0007, -0.002, 0.0002), fisheye=True)),
        camera(9000, 9000, 960, 540, (1920, 1080), (0.9, -40, 0.003, 0.002, 900)),
    ],
)
def test_real_lenses_pass_without_a_word(real):
    assert check_intrinsics(real) == ""


@pytest.mark.parametrize(
    "lens",
    [
        (-5, 0, 0, 0),
        (50, 0, 0, 0),
        (1e6,) * 5,
        (-0.2, 0.1, 0.9, 0, 0),
        Distortion((-9, 0, 0, 0), fisheye=True),
    ],
)
def test_coefficients_that_no_lens_has_are_refused(lens):
    with pytest.raises(InputError, match="no lens has"):
        check_intrinsics(camera(525, 525, 320, 240, lens=lens))


def test_a_camera_stays_plausible_at_any_resolution():
    rng = np.random.default_rng(0)
    for _ in range(100):
        size = rng.integers(100, 4000, 2)
        focal, center = size.max() * rng.uniform(0.5, 8), size * rng.uniform(0.45, 0.55, 2)
        assert check_intrinsics(camera(focal, focal, *center, size, (rng.uniform(-0.2, 0.2), 0, 0, 0))) == ""
