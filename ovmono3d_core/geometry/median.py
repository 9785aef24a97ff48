"""The median, for compiled code. `np.median` takes Numba seconds to compile."""

import numpy as np

from ovmono3d_core.compiled import inner


@inner
def median(values: np.ndarray) -> float:
    """By Hoare's selection, which reorders `values`. It is 0 if there are none."""
    if not len(values):
        return 0.0
    middle, first, last = len(values) // 2, 0, len(values) - 1
    while first < last:
        pivot, left, right = values[middle], first, last
        while left <= right:
            while values[left] < pivot:
                left += 1
            while values[right] > pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        first, last = left if right < middle else first, right if left > middle else last
    below = values[(len(values) - 1) // 2]
    for index in range(middle):
        below = max(below, values[index])
    return (below + values[middle]) / 2
