"""The solver's use of the fast model, given guesses that are made from a known cuboid."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ovmono3d_core import Camera
from ovmono3d_core.detections import Detections
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.cuboid import corners, outlines, upright_rotations
from ovmono3d_core.geometry.ground import level_axes
from ovmono3d_core.geometry.windows import Windows
from ovmono3d_core.lift.learned import detections_from
from ovmono3d_core.lift.lifter import LiftInput
from ovmono3d_core.lift.size_table import SizePrior
from ovmono3d_core.networks.crop_design import Estimates
from ovmono3d_core.roadside.road import check_sees_the_road, on_the_road

CAMERA = Camera([[600, 0, 640], [0, 600, 360], [0, 0, 1]], 1280, 720)
CAR, QUARTER_TURN = np.array([4.4, 1.8, 1.5]), np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1.0]])


def standing(camera, height, size, places, yaws):
    count = len(places)
    centers = np.column_stack([places, np.full(count, size[2] / 2 - height)]) @ level_axes(camera.up).T
    return centers, np.tile(size, (count, 1)), upright_rotations(camera.up, np.array(yaws))


def lift(
    camera, truth, usual, spread=0.1, looks=1.0, guess=1, upright=1.0, on_ground=1.0, sure=0.15, **changes
):
    """The model sees the true shape, at `looks` times the true distance."""
    centers, sizes, rotations = truth
    count, (boxes, _) = len(centers), outlines(camera, corners(*truth))
    windows = Windows.around(camera, boxes)
    seen = (windows.frames @ centers[..., None])[..., 0]
    states = np.hstack([seen[:, :2] / seen[:, 2:], np.log(looks * seen[:, 2:]), np.log(sizes / seen[:, 2:])])
    estimates = Estimates(
        np.tile(20.0 * np.eye(4)[guess], (count, 1)),
        np.repeat(states[:, None], 4, axis=1),
        np.tile(np.diag(1 / np.array([0.001, 0.001, sure, 0.02, 0.02, 0.02])), (count, 4, 1, 1)),
        np.repeat((windows.frames @ rotations)[:, None], 4, axis=1),
        np.full((count, 4, 2), -3.0),
        changes.pop("framing", np.full(count, 5.0)),
        np.column_stack([states[:, 2], np.full(count, np.log(0.15))]),
    )
    priors = SizePrior.stack([SizePrior(np.log(usual), spread, 0.08, on_ground, upright)] * count)
    seen = LiftInput(None, camera, None, ["thing"] * count, np.full(count, 0.5), boxes, priors)
    return detections_from(seen._replace(**changes), windows, estimates)


def errors(found, truth):
    return np.linalg.norm(found.centers - truth[0], axis=1) / np.linalg.norm(truth[0], axis=1)


@pytest.mark.parametrize("seed", range(10))
def test_the_long_side_is_the_length_however_the_model_names_it(seed):
    rng = np.random.default_rng(seed)
    height = rng.uniform(0.5, 8)
    camera = CAMERA.mounted(height, rng.uniform(0, 20), rng.uniform(-10, 10))
    truth = standing(camera, height, CAR, [[rng.uniform(15, 40), rng.uniform(-5, 5)]], [rng.uniform(-3, 3)])
    named = (truth[0], truth[1][:, [1, 0, 2]], truth[2] @ QUARTER_TURN) if seed % 2 else truth
    found = lift(camera, named, CAR)
    assert errors(found, truth) < 0.002 and np.allclose(found.sizes, CAR, rtol=0.005)
    assert np.allclose(np.abs(found.rotations[0].T @ truth[2][0]), np.eye(3), atol=1e-4)
    assert np.linalg.det(found.rotations[0]) == pytest.approx(1)
    assert np.linalg.eigvalsh([*found.covariances, *found.rotation_covariances]).min() > 0


@pytest.mark.parametrize("seed", range(6))
def test_a_tumbled_thing_of_known_size_gets_its_rotation_and_distance(seed):
    size, turned = np.array([0.16, 0.05, 0.25]), Rotation.random(random_state=seed).as_matrix()
    center, order = np.array([[0.1, 0.05, 0.9]]), np.roll([0, 1, 2], seed)
    named = center, size[None, order], turned[None][:, :, order]
    found = lift(CAMERA, named, size, spread=0.03, looks=3, guess=3, upright=0.7)
    assert errors(found, named) < 0.01 and np.allclose(found.sizes, size, rtol=0.02)
    assert np.allclose(np.abs(found.rotations[0].T @ turned), np.eye(3), atol=1e-4)


def test_the_look_of_a_thing_corrects_a_vague_size():
    camera = CAMERA.mounted(None, 5, 0)
    truth = standing(camera, 1, CAR, [[20, 2]], [0.3])
    assert errors(lift(camera, truth, 1.4 * CAR, spread=0.5, on_ground=0), truth) < 0.1


@pytest.mark.parametrize("height", [0.35, 0.8, 1.4, 3, 7])
def test_things_on_one_floor_correct_an_odd_one_at_any_camera_height(height):
    camera, size = CAMERA.mounted(None, 20, 0), np.array([0.5, 0.4, 0.4]) * height
    truth = standing(
        camera, height, size, height * np.array([[3, y] for y in np.linspace(-2, 2, 6)]), [0] * 6
    )
    truth[1][0] *= 1.3
    truth[0][0] += 0.15 * size[2] * camera.up
    looks = np.array([1 / 1.3, 1, 1, 1, 1, 1])[:, None]
    together, apart = (lift(camera, truth, size, 0.2, looks, on_ground=chance) for chance in (1, 0))
    assert errors(apart, truth)[0] > 0.2 and errors(together, truth)[0] < 0.12
    assert errors(together, truth)[1:].max() < 0.07


@pytest.mark.parametrize("scale", [0.5, 0.6, 0.7])
def test_a_small_one_stands_on_the_ground_and_is_not_buried_to_fit_its_usual_size(scale):
    camera = CAMERA.mounted(1.2, 10, 0)
    truth = standing(camera, 1.2, scale * CAR, [[5, 0.5]], [0.4])
    assert errors(lift(camera, truth, CAR, looks=1 / scale), truth) < 0.12


def test_a_given_size_that_is_unusual_overrules_the_look():
    truth = standing(CAMERA.mounted(None, 0, 0), 1, 0.8 * CAR, [[15, 1]], [0.4])
    given = SizePrior.stack([SizePrior(np.log(0.8 * CAR), 0.03, 0.04, 1, 1, 0.2)])
    assert errors(lift(CAMERA, truth, CAR, looks=1.25, sure=0.05, priors=given), truth) < 0.02


def test_a_depth_image_overrules_both_the_usual_size_and_the_look():
    camera = CAMERA.mounted(None, 0, 0)
    truth = standing(camera, 0.2, CAR / 2, [[8, 0]], [0])
    found = lift(camera, truth, CAR, looks=2, depth=np.full((720, 1280), 7.2))
    assert errors(found, truth) < 0.1


def test_a_far_car_ranks_under_a_near_one_but_is_still_reported():
    camera = CAMERA.mounted(1.5, 0, 0)
    near, far = lift(camera, standing(camera, 1.5, CAR, [[10, -3], [70, 8]], [0, 0]), CAR).scores
    assert near > 0.5 > far > 0.15


def test_a_repeat_and_a_part_lose_score_but_foreign_boxes_stay():
    camera = CAMERA.mounted(1.5, 0, 0)
    truth = standing(camera, 1.5, CAR, [[20, 0], [20, 0.1], [20, 8]], [0, 0, 0])
    given = {"scores": np.array([0.5, 0.4, 0.3]), "framing": np.array([5, 5, -5.0])}
    first, repeat, part = lift(camera, truth, CAR, **given).scores
    assert repeat < 0.09 < part < 0.2 < 0.35 < first < 0.5
    assert lift(camera, truth, CAR, foreign=True, **given).scores.tolist() == [0.5, 0.4, 0.3]


@pytest.mark.parametrize("above_the_road", [0, 6.2, 12])
def test_a_box_at_or_above_the_horizon_stays_at_the_distance_its_size_gives(above_the_road):
    camera = CAMERA.mounted(7, 10, 0)
    truth = standing(camera, 7 - above_the_road, CAR, [[60, 3]], [0.2])
    assert errors(lift(camera, truth, CAR, fixed_camera=True), truth) < 0.02


def test_roadside_boxes_stand_on_the_road_unless_they_hang():
    camera = CAMERA.mounted(7, 12, 2)
    centers, sizes, rotations = standing(camera, 7, CAR, [[30, 0]] * 3, [0, 1, 2])
    centers += np.outer([0.3, 0.3, 5], camera.up)
    found = Detections.without_covariance("abc", np.ones(3), np.ones((3, 4)), centers, sizes, rotations)
    priors = SizePrior(*np.ones((3, 3)), np.array([1, 0, 1]), np.ones(3))
    bases = (on_the_road(found, camera, priors).corners @ camera.up).min(axis=1) + 7
    assert np.allclose(bases, [0, 0.3, 5])


@pytest.mark.parametrize(
    ("pitch", "says"), [(None, "set camera_pitch_deg"), (-12.3, "positive looking down")]
)
def test_roadside_mode_needs_a_possible_pitch(pitch, says):
    with pytest.raises(InputError, match=says):
        check_sees_the_road(CAMERA.mounted(None, pitch, None))
