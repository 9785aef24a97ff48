import numpy as np

from ovmono3d_core.geometry.median import median


def test_it_is_numpys_median_with_any_count_and_with_ties():
    rng = np.random.default_rng(0)
    for count in 5 * [*range(1, 30), 333]:
        for values in (rng.normal(size=count), rng.integers(3, size=count).astype(float)):
            assert median(values.copy()) == np.median(values)
    assert median(np.empty(0)) == 0
