"""Times the detector and its peers on the same frames, in turns, so that a slow moment hits them all."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import trange

from ovmono3d_core import samples
from ovmono3d_core.detector import Detector
from ovmono3d_core.engines import usage
from ovmono3d_core.geometry.camera import Camera

WHOLE, FLAT = "ovmono3d, picture to 3D boxes", "ovmono3d, its 2D boxes only"
REST_SECONDS = 0.05  # lets the last contender's spinning threads go to sleep


class Peer(NamedTuple):
    name: str
    find: Callable[[np.ndarray], Any]
    every: int = 1  # a very slow one takes only some of the turns


@dataclass
class Turns:
    """The results of `take_turns`. Each list has a value for each frame."""

    seconds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    inside: dict[Path, list[float]] = field(default_factory=lambda: defaultdict(list))  # by engine
    objects: list[int] = field(default_factory=list)

    @property
    def outside_share(self) -> float:
        return 1 - sum(map(sum, self.inside.values())) / sum(self.seconds[WHOLE])


def take_turns(
    detector: Detector, peers: Sequence[Peer], count: int, frames: Sequence[tuple[np.ndarray, Camera]] = ()
) -> Turns:
    frames, turns = frames or list(samples.vga_frames()), Turns()
    detector(*frames[0])
    for peer in peers:
        peer.find(frames[0][0])
    for turn in trange(count, leave=False, disable=None):
        rgb, camera = frames[turn % len(frames)]
        usage.seconds.clear()
        (found, stages), seconds = _timed(detector.timed, rgb, camera)
        turns.objects.append(len(found))
        turns.seconds[WHOLE].append(seconds)
        turns.seconds[FLAT].append(seconds - stages["lift"])
        for entry, inside in usage.seconds.items():
            turns.inside[entry].append(inside)
        for peer in peers:
            if turn % peer.every == 0:
                turns.seconds[peer.name].append(_timed(peer.find, rgb)[1])
    return turns


def _timed(function: Callable[..., Any], *arguments: object) -> tuple[Any, float]:
    time.sleep(REST_SECONDS)
    started = time.perf_counter()
    return function(*arguments), time.perf_counter() - started
