"""The solver's use of the fast model, given guesses that are made from a known cuboid."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ovmono3d_core import Camera
from ovmono3d_core.detections import Detections
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.cuboid import corners, outlines, upright_rotations
from ovmono3d_core.geometry.ground import level_axes
from ovmono3d_core.geometry.windows import Windows
from ovmono3d_core.lift.fusion.noise import fitted_noise
from ovmono3d_core.lift.fusion.pipeline import detections_from
from ovmono3d_core.lift.lifter import LiftInput
from ovmono3d_core.lift.size_table import SizePrior
from ovmono3d_core.networks.crop_design import Estimates
from ovmono3d_core.roadside.road import check_sees_the_road, on_the_road

CAMERA = Camera([[600, 0, 640], [0, 600, 360], [0, 0, 1]], 1280, 720)
CAR, QUARTER_TURN = np.array([4.4, 1.8, 1.5]), np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1.0]])
VAGUE = 0.94 / fitted_noise().network_scale  # what the network states of a scale that it hardly knows


def standing(camera, height, size, places, yaws):
    count = len(places)
    centers = np.column_stack([places, np.full(count, size[2] / 2 - height)]) @ level_axes(camera.up).T
    return centers, np.tile(size, (count, 1)), upright_rotations(camera.up, np.array(yaws))


def lift(camera, truth, usual, std=0.1, looks=1.0, guess=1, upright=1.0, on_ground=1.0, sure=0.15, **changes):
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
        changes.pop("fronts", np.zeros((count, 2))),
    )
    priors = SizePrior.stack([SizePrior(np.log(usual), std, 0.08, on_ground, upright)] * count)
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
    found = lift(CAMERA, named, size, std=0.03, looks=3, guess=3, upright=0.7, sure=VAGUE)
    assert errors(found, named) < 0.01 and np.allclose(found.sizes, size, rtol=0.02)
    assert np.allclose(np.abs(found.rotations[0].T @ turned), np.eye(3), atol=1e-4)


def test_the_look_of_a_thing_corrects_a_vague_size():
    camera = CAMERA.mounted(None, 5, 0)
    truth = standing(camera, 1, CAR, [[20, 2]], [0.3])
    assert errors(lift(camera, truth, 1.4 * CAR, std=0.5, on_ground=0), truth) < 0.1


@pytest.mark.parametrize("height", [0.35, 0.8, 1.4, 3, 7])
def test_things_on_one_floor_correct_an_odd_one_at_any_camera_height(height):
    camera, size = CAMERA.mounted(None, 20, 0), np.array([0.5, 0.4, 0.4]) * height
    truth = standing(
        camera, height, size, height * np.array([[3, y] for y in np.linspace(-2, 2, 6)]), [0] * 6
    )
    truth[1][0] *= 1.3
    truth[0][0] += 0.15 * size[2] * camera.up
    looks = np.array([1 / 1.3, 1, 1, 1, 1, 1])[:, None]
    together = lift(camera, truth, size, 0.2, looks, labels=list("abcdef"))
    apart = lift(camera, [part[:1] for part in truth], size, 0.2, looks[:1], on_ground=0)
    assert errors(apart, truth)[0] > 0.2 and errors(together, truth)[0] < 0.12
    assert errors(together, truth)[1:].max() < 0.07


@pytest.mark.parametrize("height", [1.0, 1.7])
def test_a_camera_on_a_road_is_not_taken_for_one_in_a_hand(height):
    camera = CAMERA.mounted(None, 0, 0)
    truth = standing(camera, height, CAR, [[12, 3], [16, -3], [22, 0]], [0] * 3)
    assert errors(lift(camera, truth, CAR), truth).max() < 0.025


@pytest.mark.parametrize("scale", [0.5, 0.6, 0.7])
def test_a_small_one_stands_on_the_ground_and_is_not_buried_to_fit_its_usual_size(scale):
    camera = CAMERA.mounted(1.2, 10, 0)
    truth = standing(camera, 1.2, scale * CAR, [[5, 0.5]], [0.4])
    assert errors(lift(camera, truth, CAR, looks=1 / scale, sure=VAGUE), truth) < 0.12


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
    assert 0.5 > near > far > 0.4


@pytest.mark.parametrize("yaw", [0.2, 1.5, 3.0, -2.0])
@pytest.mark.parametrize("size", [CAR, np.array([0.55, 0.5, 0.9])])
def test_x_points_to_the_front_and_the_variance_says_when_that_is_unknown(size, yaw):
    camera = CAMERA.mounted(1.5, 5, 0)
    truth = standing(camera, 1.5, size, [[12, 0]], [yaw])
    named = truth[0], truth[1], upright_rotations(camera.up, np.array([yaw + np.pi]))
    fronted = SizePrior.stack([SizePrior(np.log(size), 0.1, 0.08, 1, 1, 0, 1)])
    sure, unsure = (
        lift(camera, named, size, priors=fronted, fronts=length * np.array([[np.cos(yaw), np.sin(yaw)]]))
        for length in (40, 0)
    )
    assert sure.rotations == pytest.approx(truth[2], abs=1e-3)
    known, unknown = (camera.up @ found.rotation_covariances[0] @ camera.up for found in (sure, unsure))
    assert unknown > known + 3


def test_a_part_ranks_under_a_whole():
    camera = CAMERA.mounted(1.5, 0, 0)
    truth = standing(camera, 1.5, CAR, [[20, -4], [20, 4]], [0, 0])
    whole, part = lift(camera, truth, CAR, framing=np.array([5, -5.0])).scores
    assert part < 0.95 * whole


@pytest.mark.parametrize("pitch", [0, 12, 30])
def test_a_pitch_that_is_left_out_is_found_from_the_objects(pitch):
    camera, size = CAMERA.mounted(1.3, pitch, 0), np.array([0.5, 0.4, 0.8])
    truth = standing(camera, 1.3, size, [[3, -1], [3.5, 1], [4, 0], [5, -2], [4.5, 2]], [0] * 5)
    looks = np.array([1.3, 1, 1, 1, 1])[:, None]
    alone, with_height = (
        errors(lift(view, truth, size, 0.3, looks, sure=0.1), truth)
        for view in (replace(camera, up=None, ground=None), CAMERA.mounted(1.3, None, None))
    )
    assert with_height.max() < 0.12 and with_height[0] < alone[0]


def test_things_on_one_table_correct_an_odd_one():
    camera, size = CAMERA.mounted(1.4, 35, 0), np.array([0.12, 0.09, 0.1])
    truth = standing(camera, 0.6, size, [[0.9, y] for y in np.linspace(-0.4, 0.4, 5)], [0] * 5)
    looks = np.array([1.3, 1, 1, 1, 1])[:, None]
    assert errors(lift(camera, truth, size, 0.4, looks, on_ground=0), truth)[0] < 0.15


@pytest.mark.parametrize("guess", [1, 3])
def test_what_always_stands_does_not_topple_where_gravity_is_known(guess):
    camera = CAMERA.mounted(1.5, 10, 0)
    centers, sizes, rotations = standing(camera, 1.5, CAR, [[15, 1]], [0.3])
    fallen = centers, sizes[:, ::-1], rotations
    assert lift(camera, fallen, CAR, guess=guess, upright=0.98).rotations[0, :, 2] == pytest.approx(camera.up)
    lying = lift(camera, fallen, CAR, guess=guess, upright=0.7)
    assert abs(lying.rotations[0, :, 2] @ camera.up) < 0.01
    assert lying.rotation_covariances[0, 0, 0] > np.radians(20) ** 2  # about a level axis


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
