"""How far the solver trusts the networks and the size table. `benchmarks/fit_noise.py` fits the numbers."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import yaml

FILE = Path(__file__).with_name("noise.yaml")


class NoiseModel(NamedTuple):
    """Each is a factor on a stated standard deviation."""

    network_shape: float  # the direction of the centre, and the sides over the distance
    network_scale: float  # how far away the object looks
    table_shape: float  # the size table's proportions, which the network knows too
    scene: float  # the scene model's ranges, relative to one another
    scene_scale: float  # the error that those share
    result: float  # the solver's own, which takes the cues' errors to be independent
    center: float  # no factor: what is added to the result in every direction, over the mean side


@cache
def fitted_noise() -> NoiseModel:
    return NoiseModel(
        **{name: float(value) for name, value in yaml.safe_load(FILE.read_bytes())["factors"].items()}
    )
