"""Pedestrians and riders, for a model that knows only people, bicycles and motorcycles."""

from collections.abc import Sequence

import numpy as np

from ovmono3d_core.detect.selection import Boxes, without_duplicates
from ovmono3d_core.prompts import singular_key

_MACHINES = {"cyclist": "bicycle", "bicyclist": "bicycle", "motorcyclist": "motorcycle"}
_SMALLEST_PERSON, _LARGEST_PERSON = (0.2, 0.2, 1.0), (1.0, 1.0, 2.1)  # metres
_WEAKEST_PART = 0.02
_PAIR_GAIN = 1.5  # two parts in the right places are better evidence than either
_SHORTEST, _TALLEST = 0.5, 2.2  # a rider's box, in heights of the machine's
# The chance that a machine with no rider found has one: low, but for a motorcycle too small to show a rider.
_RIDERLESS, _FAR_MOTORCYCLE, _FAR = 0.1, 0.6, 0.08  # the last is of the frame's long side


class RoadUsers:
    """The `parts` to look for after the prompts and the negative prompts, and what to make of them."""

    def __init__(self, prompts: Sequence[str], negatives: Sequence[str], sizes: np.ndarray) -> None:
        """`sizes` are the prompts' usual ones."""
        keys = [singular_key(phrase) for phrase in (*prompts, *negatives)]
        riders = {row: _MACHINES[key] for row, key in enumerate(keys) if key in _MACHINES}
        people = np.flatnonzero(((sizes > _SMALLEST_PERSON) & (sizes < _LARGEST_PERSON)).all(axis=1)).tolist()
        # Asked for only as a part, "person" would take every box from a prompt such as "road worker".
        wanted = ["person"] * bool("pedestrian" in keys or (riders and not people)) + list(riders.values())
        self.parts = [part for part in dict.fromkeys(wanted) if part not in keys]
        names = keys + self.parts
        self._people = people + [row for row, name in enumerate(names) if name == "person"]
        self._riders = {row: names.index(machine) for row, machine in riders.items()}

        # The prompt that each query's boxes count for by themselves, or -1.
        owners = {machine: rider for rider, machine in riders.items()}
        owners["person"] = keys.index("pedestrian") if "pedestrian" in keys else -1
        self._owners = np.array([*range(len(keys)), *(owners[part] for part in self.parts)], dtype=int)
        self._motorcycles = np.array([name == "motorcycle" for name in names])

    def assemble(self, found: Boxes, long_side: int) -> Boxes:
        """A person on a machine becomes one rider. No query of the result is a part's."""
        if not (self.parts or self._riders):
            return found
        boxes, scores, queries = found
        owners, riders = self._owners[queries], []
        kept = owners >= 0
        for rider, machine in self._riders.items():
            people, machines = (
                np.flatnonzero(np.isin(queries, rows) & (scores > _WEAKEST_PART))
                for rows in ([*self._people, rider], machine)
            )
            on, under = np.nonzero(_rides(boxes[people, None], boxes[machines]))
            on, under = people[on], machines[under]
            low, high = np.minimum(boxes[on], boxes[under]), np.maximum(boxes[on], boxes[under])
            together = _PAIR_GAIN * np.sqrt(scores[on] * scores[under])
            together = np.minimum(together, 1 - (1 - scores[on]) * (1 - scores[under]))
            riders.append((np.hstack([low[:, :2], high[:, 2:]]), together, np.full(len(on), rider)))
            kept[on[together > scores[on]]] = False
            kept[under] &= self._owners[machine] == machine

        far = self._motorcycles[queries] & (boxes[:, 3] - boxes[:, 1] < _FAR * long_side)
        riderless = np.isin(owners, list(self._riders)) & (owners != queries)
        scores = scores * np.where(riderless, np.where(far, _FAR_MOTORCYCLE, _RIDERLESS), 1)
        singles = Boxes(boxes, scores, owners).rows(kept)
        return without_duplicates(Boxes(*map(np.concatenate, zip(singles, *riders, strict=True))))


def _rides(people: np.ndarray, machines: np.ndarray) -> np.ndarray:
    left, top, right, bottom = machines.T
    middle, head, feet = people[..., ::2].mean(axis=-1), people[..., 1], people[..., 3]
    height = bottom - top
    over = (middle > left) & (middle < right) & (head < top + 0.15 * height)
    seated = (feet > top + 0.25 * height) & (feet < bottom + 0.15 * height)
    return over & seated & (feet - head > _SHORTEST * height) & (feet - head < _TALLEST * height)
