"""The solver's Kalman updates against least squares, and the cues' slopes against finite differences."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.spatial.transform import Rotation

from ovmono3d_core import Camera
from ovmono3d_core.lift.fusion.ground import ground_residual, ground_under
from ovmono3d_core.lift.fusion.outline import OUTLINE_MEASUREMENTS, Outline, edges_of, outline_residual
from ovmono3d_core.lift.fusion.solver import Problem, solve

CAMERA = Camera([[500, 0, 320], [0, 500, 240], [0, 0, 1]], 640, 480)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("applies", [True, False])
def test_linear_cues_give_least_squares_and_a_wild_distance_is_dropped(seed, applies):
    rng = np.random.default_rng(seed)
    slopes, truth = rng.normal(0, 30, (9, 6)), rng.normal(0, 0.2, 6)
    rows = np.column_stack([slopes, rng.normal(0, 0.3, 9) - slopes @ truth])
    rows[-1, -1] += 0 if applies else 200
    ground = ground_under(np.eye(3), CAMERA.mount, 1.0, False)
    cues = rows[None, :-1], rows[None, -1:], np.array([[30.0]])
    solution = solve(
        Problem(np.eye(3), np.eye(3)[None], np.zeros(1), np.zeros((1, 6)), *cues, ground), None, 2, 2
    )

    used = rows if applies else rows[:-1]
    state = np.linalg.lstsq(used[:, :6], -used[:, 6], rcond=None)[0]
    center = np.exp(state[2]) * np.array([*state[:2], 1])
    gradients = np.column_stack([center[2] * np.eye(3)[:, :2], center])
    covariance = gradients @ np.linalg.inv(used[:, :6].T @ used[:, :6])[:3, :3] @ gradients.T
    np.testing.assert_allclose(solution.center, center, atol=1e-6)
    np.testing.assert_allclose(solution.size, np.exp(state[2] + state[3:]), rtol=1e-6)
    np.testing.assert_allclose(solution.covariance, covariance, atol=1e-4 * covariance.max())


@pytest.mark.parametrize("seed", range(6))
def test_the_slopes_are_those_of_the_errors(seed):
    rng = np.random.default_rng(seed)
    state, rotation = rng.normal((0, 0, 1.5, -1, -1, -1), 0.1), Rotation.random(random_state=seed).as_matrix()
    outline = Outline.of(CAMERA, np.array([[0.0, 200, 180, 400]]))  # its left edge is only a bound
    frame, edges = outline.ray_frames[0], edges_of(outline, 0)
    for number in range(OUTLINE_MEASUREMENTS):
        measured = approx_fprime(
            state, lambda at, n=number: outline_residual(edges, n, frame, rotation, at).error
        )
        assert outline_residual(edges, number, frame, rotation, state).slopes == pytest.approx(
            measured, abs=1e-3
        )

    # The ground's standard deviation is taken as constant, which it is where only the tilt counts.
    ground = ground_under(frame, CAMERA.mounted(1.2, 10, 0).mount, 1.0, False)
    ground = ground._replace(noise=ground.noise._replace(height=0.0))
    measured = approx_fprime(state, lambda at: ground_residual(ground, rotation, at).error)
    assert ground_residual(ground, rotation, state).slopes == pytest.approx(measured, abs=1e-3)
