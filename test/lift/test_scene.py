"""The scene model's window, and its ranges as a cue."""

import numpy as np
import pytest

from ovmono3d_core import Camera, samples
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Distortion
from ovmono3d_core.geometry.crops import Pyramid
from ovmono3d_core.lift.fusion.noise import fitted_noise
from ovmono3d_core.lift.fusion.rescaling import Voters
from ovmono3d_core.lift.fusion.scene import SceneRanges, with_scene
from ovmono3d_core.lift.lifter import Cuboids, LiftInput
from ovmono3d_core.lift.scene import BOXES, SceneRanger, boxes_in, scene_window
from ovmono3d_core.settings import DetectorSettings

NOISE = fitted_noise()._replace(scene=1.0, scene_scale=1.0)


def fused(own, own_stds, scene, shared_std=0.3, scene_stds=0.05, scores=1.0, labels=None):
    """The ranges and their log stds, of objects along one ray."""
    own, count = np.array(own, float), len(own)
    ray, same = np.array([0.6, 0, 0.8]), np.ones((count, 1, 1))
    covariances = (own * own_stds)[:, None, None] ** 2 * np.outer(ray, ray) + 1e-9 * np.eye(3)
    cuboids = Cuboids(
        own[:, None] * ray, own[:, None] * [0.1, 0.2, 0.3], same * np.eye(3), covariances, covariances
    )
    labels = labels or list(map(str, range(count)))
    seen = LiftInput(None, None, None, labels, scores * np.ones(count), None, None)
    ranges = SceneRanges(np.log(scene), scene_stds * np.ones(count), float(shared_std))
    found = with_scene(cuboids, Voters.of(seen), ranges, NOISE)
    assert found.sizes / found.centers[:, 2:] == pytest.approx(cuboids.sizes / cuboids.centers[:, 2:])
    assert np.linalg.eigvalsh(found.covariances).min() > 0
    return found.centers @ ray, np.sqrt(found.covariances @ ray @ ray) / (found.centers @ ray)


def test_things_of_known_size_fix_the_range_of_a_vague_one():
    ranges, stds = fused([1, 1.2, 3], [0.03, 0.03, 0.6], 1.5 * np.array([1, 1.2, 1.1]))
    assert ranges == pytest.approx([1, 1.2, 1.1], rel=0.04) and stds[2] < 0.12


def test_an_object_does_not_confirm_itself():
    (found,), (std,) = fused([2], [0.2], [3], shared_std=100)
    assert (found, std) == pytest.approx((2, 0.2), rel=1e-3)


def test_doubtful_boxes_and_one_wrong_box_hardly_move_the_others():
    ranges, _ = fused([2, 9, 9, 9], 0.15, [2, 2, 2, 2], scores=np.array([1, 0.03, 0.03, 0.03]))
    assert ranges[0] == pytest.approx(2, rel=0.02)
    ranges, _ = fused([2, 2, 2, 9], 0.15, [2, 2, 2, 2])
    assert ranges[:3] == pytest.approx(2, rel=0.04) and np.log(ranges[3] / 2) < np.log(9 / 2) / 3


def test_a_scene_whose_scale_is_far_off_is_overruled():
    own = np.array([40.0, 50, 60])
    assert fused(own, 0.1, own / 10, shared_std=0.15)[0] == pytest.approx(own, rel=0.05)


def test_a_box_that_the_model_was_not_shown_stays():
    ranges, stds = fused([2, 5], 0.2, [3, 1], scene_stds=np.array([0.05, np.inf]))
    assert (ranges[1], stds[1]) == pytest.approx((5, 0.2), rel=1e-4) and ranges[0] > 2.1


@pytest.mark.parametrize("seed", range(3))
def test_the_variances_are_honest(seed):
    rng, errors, scores = np.random.default_rng(seed), [], []
    for _ in range(150):
        truths, own_stds = rng.uniform(1, 5, 5), rng.uniform(0.05, 0.4, 5)
        scene = truths * np.exp(rng.normal(0, 0.3) + rng.normal(0, 0.05, 5))
        ranges, stds = fused(truths * np.exp(rng.normal(0, own_stds)), own_stds, scene)
        errors.extend(np.log(ranges / truths))
        scores.extend(np.log(ranges / truths) / stds)
    assert np.std(errors) < 0.13 and 0.8 < np.std(scores) < 1.2


@pytest.mark.parametrize("seed", range(8))
def test_boxes_lie_where_the_window_shows_them(seed):
    rng = np.random.default_rng(seed)
    lens = Distortion((0.05, 0, 0, 0), fisheye=True) if seed % 2 else None
    focal = rng.uniform(400, 1500)
    camera = Camera([[focal, 0, 330], [0, focal, 230], [0, 0, 1]], 640, 480, distortion=lens)
    camera = camera.mounted(None, rng.uniform(-10, 70), 90 * rng.integers(4) + rng.uniform(-8, 8))
    x, y = rng.integers((150, 120), (450, 320))
    rgb, window = np.zeros((480, 640, 3), np.uint8), scene_window(camera)
    rgb[y : y + 40, x : x + 60] = 255
    rows, columns = np.nonzero(window.crops(rgb, camera, 200)[0, ..., 0] > 200)
    low, high = (np.array([end(columns), end(rows)]) / 100 - 0.995 for end in (np.min, np.max))
    (box,) = boxes_in(window, camera, np.array([[x, y, x + 60, y + 40]]))
    assert box == pytest.approx(np.concatenate([low + high, high - low]) / 2, abs=0.025)


def test_the_shipped_model_puts_the_shelves_behind_the_motorcycle_whatever_they_are_called(detector):
    rgb, camera = samples.demo_frame()
    boxes = np.array([[115, 60, 685, 450], [525, 30, 590, 98]] + [[10, 10, 50, 50]] * BOXES, float)
    scene = detector.models.lifter._scene(LiftInput(rgb, camera, None, [], None, boxes, None), Pyramid(rgb))
    assert 1.2 < np.exp(scene.log_ranges[1] - scene.log_ranges[0]) < 2.1  # stereo says 1.55
    assert np.isfinite(scene.stds).tolist() == [True] * BOXES + [False] * 2


def test_the_lifters_weights_are_refused_as_the_scenes():
    with pytest.raises(InputError, match="not a 'scene' one"):
        SceneRanger.recipe(DetectorSettings(scene_weights="open"))
