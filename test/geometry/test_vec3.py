import numpy as np
import pytest

from ovmono3d_core.geometry import vec3


@pytest.mark.parametrize("seed", range(5))
def test_it_agrees_with_numpy(seed):
    m, n, (a, b, _) = np.random.default_rng(seed).normal(size=(3, 3, 3))
    pairs = [
        (vec3.cross(a, b), np.cross(a, b)),
        (vec3.unit(a), a / np.linalg.norm(a)),
        (vec3.apply(m, a), m @ a),
        (vec3.combine(a, m), a @ m),
        (vec3.sandwich(m, n), m @ n @ m.T),
        (vec3.blend(2, m, -3, vec3.outer(a, b)), 2 * m - 3 * np.outer(a, b)),
        (vec3.inverse(m), np.linalg.inv(m)),
        (vec3.trace(m), np.trace(m)),
    ]
    for actual, expected in pairs:
        np.testing.assert_allclose(actual, expected)


@pytest.mark.parametrize("seed", range(5))
def test_a_covariance_of_unknown_range_keeps_its_directions_when_inverted(seed):
    axes, _ = np.linalg.qr(np.random.default_rng(seed).normal(size=(3, 3)))
    variances = np.array([1e-4, 1e-3, 1e6])
    inverse = vec3.inverse_covariance(axes * variances @ axes.T)
    np.testing.assert_allclose(inverse, axes / variances @ axes.T, atol=0.1)
