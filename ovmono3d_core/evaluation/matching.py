"""Pairing detections with truths, for a whole dataset at once. A set of pairs is two index arrays."""

from collections.abc import Callable

import numpy as np

from ovmono3d_core.geometry.iou import Cuboids

_BATCH = 100_000  # pairs held at a time before they are sifted


def pairs_within_groups(
    left_groups: np.ndarray, right_groups: np.ndarray, accept: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of one group (a frame, say) that `accept` passes, ordered by left and then right index."""
    by_group = np.argsort(right_groups, kind="stable")
    starts = np.searchsorted(right_groups[by_group], left_groups)
    counts = np.searchsorted(right_groups[by_group], left_groups, side="right") - starts
    lefts, rights = [], []
    cuts = np.searchsorted(counts.cumsum(), np.arange(_BATCH, counts.sum(), _BATCH))
    for rows in np.split(np.arange(len(left_groups)), cuts):
        left = np.repeat(rows, counts[rows])
        right = by_group[starts[left] + places_in_runs(left)]
        accepted = accept(left, right)
        lefts.append(left[accepted])
        rights.append(right[accepted])
    return np.concatenate(lefts), np.concatenate(rights)


def places_in_runs(values: np.ndarray) -> np.ndarray:
    """Each value's position, from 0, in its run of equal values. The values must not be negative."""
    places = np.arange(len(values))
    return places - np.maximum.accumulate(places * (np.diff(values, prepend=-1) != 0))


def firsts(indices: np.ndarray) -> np.ndarray:
    """A mask of where each index occurs for the first time."""
    places = np.arange(len(indices))
    first = np.full(indices.max(initial=0) + 1, len(indices))
    np.minimum.at(first, indices, places)
    return first[indices] == places


def greedy(left: np.ndarray, right: np.ndarray, preferred: np.ndarray) -> np.ndarray:
    """Greedy matching: each pair in `preferred`, in order, is taken if both of its ends are still free.

    A pair that is the first choice of both its ends is certain to be taken, so those are taken together.
    """
    taken = [preferred[:0]]
    left_free, right_free = (np.ones(ends.max(initial=0) + 1, dtype=bool) for ends in (left, right))
    while len(preferred):
        lefts, rights = left[preferred], right[preferred]
        mutual = firsts(lefts) & firsts(rights)
        taken.append(preferred[mutual])
        left_free[lefts[mutual]] = right_free[rights[mutual]] = False
        preferred = preferred[left_free[lefts] & right_free[rights]]
    return np.concatenate(taken)


def best_of_each(owners: np.ndarray, merits: np.ndarray, eligible: np.ndarray) -> np.ndarray:
    """For each owner, its eligible pair of the highest merit."""
    pairs = np.flatnonzero(eligible)
    pairs = pairs[np.argsort(-merits[pairs], kind="stable")]
    return pairs[firsts(owners[pairs])]


def paired_overlaps(
    measure: Callable[[Cuboids, Cuboids], np.ndarray],
    a: Cuboids,
    b: Cuboids,
    left: np.ndarray,
    right: np.ndarray,
) -> np.ndarray:
    """`measure` of a[left] with b[right], in bounded memory."""
    overlaps = np.zeros(len(left))
    for start in range(0, len(left), _BATCH):
        batch = slice(start, start + _BATCH)
        overlaps[batch] = measure(pick(a, left[batch]), pick(b, right[batch]))
    return overlaps


def pick(cuboids: Cuboids, rows: np.ndarray) -> Cuboids:
    return cuboids[0][rows], cuboids[1][rows], cuboids[2][rows]


def may_touch(a: Cuboids, b: Cuboids) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """A test of pairs: whether the cuboids' bounding spheres meet."""
    radii_a, radii_b = np.linalg.norm(a[1], axis=1) / 2, np.linalg.norm(b[1], axis=1) / 2
    return lambda left, right: (
        np.linalg.norm(a[0][left] - b[0][right], axis=1) < radii_a[left] + radii_b[right]
    )
