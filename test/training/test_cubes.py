"""The head's decoding and the loss, against values worked out from the paper."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from ovmono3d_core.io.datasets.omni3d import from_omni3d
from ovmono3d_core.networks.cube_head import Cubes, decode, from_allocentric, rotation_from_6d
from ovmono3d_core.training.loss import corner_errors, cube_loss


def floats(values):
    return torch.tensor(np.array(values), dtype=torch.float32)


def random_cubes(seed, count=50):
    rng = np.random.default_rng(seed)
    centers, sizes = rng.uniform((-5, -5, 1), (5, 5, 60), (count, 3)), rng.uniform(0.1, 4, (count, 3))
    return Cubes.at(*map(floats, (centers, sizes, Rotation.random(count, rng).as_matrix())))


def test_any_six_numbers_give_a_rotation_whose_rows_they_span():
    values = torch.randn(200, 6, generator=torch.manual_seed(0))
    rotations = rotation_from_6d(values)
    np.testing.assert_allclose(rotations @ rotations.mT, np.tile(np.eye(3), (200, 1, 1)), atol=1e-5)
    np.testing.assert_allclose(rotations.det(), 1, atol=1e-5)
    np.testing.assert_allclose(rotations[:, 0] * values[:, :3].norm(dim=1)[:, None], values[:, :3], atol=1e-5)
    assert ((rotations[:, 1] * values[:, 3:]).sum(1) > 0).all()


def test_an_allocentric_rotation_is_turned_from_the_axis_to_its_ray():
    cubes = random_cubes(0)
    x, y, z = (cubes.rays / cubes.rays.norm(dim=1, keepdim=True)).double().numpy().T
    turns = Rotation.from_rotvec((np.array([-y, x, 0 * x]) * np.arccos(z) / np.hypot(x, y)).T).as_matrix()
    turned = from_allocentric(cubes.rotations, cubes.rays.requires_grad_())
    np.testing.assert_allclose(turned, turns @ cubes.rotations.numpy(), atol=1e-4)
    assert not turned.requires_grad


def test_decoding():
    outputs = floats([[0.5, -0.25, 10, 0, np.log(2), 9, 0, 0, 1, 0, 1, 0, -3]])
    cubes, log_stds = decode(outputs, floats([[100, 100, 300, 180]]), floats([[500, 256, 300, 120]]))
    sizes, rotations = from_omni3d([[1, 2, np.exp(5)]], [[[0, 0, 1], [0, 1, 0], [-1, 0, 0]]])
    np.testing.assert_allclose(cubes.centers, [[0, 0, 5]], atol=1e-6)
    np.testing.assert_allclose(cubes.sizes, sizes, rtol=1e-6)
    np.testing.assert_allclose(cubes.rotations, rotations, atol=1e-6)
    assert log_stds.item() == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"rays": [[0.03, 0, 1]]}, {"center": 0.1, "joint": 0.6}),
        ({"depths": [10.3]}, {"depth": 0.1, "joint": 0.6}),
        ({"sizes": [[4.6, 2, 1]]}, {"size": 0.1, "joint": 0.6}),
        ({"rotations": [[[0, -1, 0], [1, 0, 0], [0, 0, 1]]]}, {"pose": 4, "joint": 4}),
        ({"rotations": [np.diag([-1, -1, 1])]}, {}),
    ],
)
def test_each_mistake_costs_its_own_term_and_the_joint_one(change, expected):
    truth = Cubes.at(floats([[0, 0, 10]]), floats([[4, 2, 1]]), torch.eye(3)[None])
    predicted = truth._replace(**{name: floats(value) for name, value in change.items()})
    errors = {name: error.item() for name, error in corner_errors(predicted, truth).items()}
    assert errors == pytest.approx(dict.fromkeys(errors, 0) | expected, abs=1e-5)
    loss = cube_loss(predicted, truth, floats([np.log(2)]))
    assert loss.item() == pytest.approx(sum(expected.values()) / np.sqrt(2) + np.log(2), abs=1e-5)


def test_mixed_precision_leaves_the_loss_exact():
    arguments = random_cubes(0), random_cubes(1), torch.zeros(50)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = cube_loss(*arguments)
    assert torch.equal(mixed, cube_loss(*arguments))
