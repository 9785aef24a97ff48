"""Pedestrians and riders, for a model that knows only people, bicycles and motorcycles."""

from collections.abc import Sequence

import numpy as np

from ovmono3d_core.detect.views import Candidates
from ovmono3d_core.prompts import singular_key

_MACHINES = {"cyclist": "bicycle", "bicyclist": "bicycle", "motorcyclist": "motorcycle"}
_SMALLEST_PERSON, _LARGEST_PERSON = (0.2, 0.2, 1.0), (1.0, 1.0, 2.1)  # metres
_WEAKEST_PART = 0.04
_PAIR_GAIN = 1.5  # two parts in the right places are better evidence than either
# A machine with no rider found may be parked, or too far off to tell. Most bicycles are parked.
_RIDERLESS = {"bicycle": 0.3, "motorcycle": 0.6}
_SHORTEST, _TALLEST = 0.5, 2.2  # a rider's box, in heights of the machine's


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

        # What each query's boxes stand for by themselves, and how surely.
        self._owners, self._gains = np.arange(len(names)), np.ones(len(names))
        for row, part in enumerate(self.parts, len(keys)):
            if part != "person":
                self._owners[row] = next(rider for rider, machine in riders.items() if machine == part)
                self._gains[row] = _RIDERLESS[part]
            else:
                self._owners[row] = keys.index("pedestrian") if "pedestrian" in keys else -1

    def assemble(self, found: Candidates) -> Candidates:
        """A person on a machine becomes one rider. No query of the result is a part's."""
        if not (self.parts or self._riders):
            return found
        boxes, scores, queries = found[:3]
        kept, riders = self._owners[queries] >= 0, []
        for rider, machine in self._riders.items():
            people, machines = (
                np.flatnonzero(np.isin(queries, rows) & (scores > _WEAKEST_PART))
                for rows in (self._people, machine)
            )
            on, under = np.nonzero(_rides(boxes[people, None], boxes[machines]))
            on, under = people[on], machines[under]
            low, high = np.minimum(boxes[on], boxes[under]), np.maximum(boxes[on], boxes[under])
            together = np.minimum(_PAIR_GAIN * np.sqrt(scores[on] * scores[under]), 1)
            riders.append((np.hstack([low[:, :2], high[:, 2:]]), together, np.full(len(on), rider)))
            kept[on[together > scores[on]]] = False
            kept[under] &= self._owners[machine] == machine
        singles = boxes[kept], (scores * self._gains[queries])[kept], self._owners[queries[kept]]
        return Candidates(*map(np.concatenate, zip(singles, *riders, strict=True)))


def _rides(people: np.ndarray, machines: np.ndarray) -> np.ndarray:
    left, top, right, bottom = machines.T
    middle, head, feet = people[..., ::2].mean(axis=-1), people[..., 1], people[..., 3]
    height = bottom - top
    over = (middle > left) & (middle < right) & (head < top + 0.15 * height)
    seated = (feet > top + 0.25 * height) & (feet < bottom + 0.15 * height)
    return over & seated & (feet - head > _SHORTEST * height) & (feet - head < _TALLEST * height)
