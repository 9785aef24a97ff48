"""Run as a program, it prints the functions that were compiled or loaded after the first stream and map."""

import subprocess
import sys
from dataclasses import replace
from itertools import product

import numpy as np
from numba.core.dispatcher import Dispatcher

from ovmono3d_core import ObjectMap
from ovmono3d_core.geometry.camera import Distortion


def test_no_input_makes_a_running_stream_or_map_compile():
    assert subprocess.check_output([sys.executable, __file__], text=True).split() == []


def signature_counts():
    modules = [module for name, module in sys.modules.items() if name.startswith("ovmono3d_core")]
    functions = {value for m in modules for value in vars(m).values() if isinstance(value, Dispatcher)}
    assert len(functions) > 10
    return {function: len(function.signatures) for function in functions}


def unusual(array):
    """Single precision if it is not a picture, in Fortran's order, and read-only."""
    array = np.asfortranarray(array, np.float32 if array.dtype == float else None)
    array.flags.writeable = False
    return array


def play(world, camera, is_posed, convert, count):
    stream, remembered = world.stream(), ObjectMap()
    for frame in range(6):
        pose = world.pose(x=0.05 * frame + (frame == 5))
        rgb, found = world.picture(pose), world.detections(pose)[[0] * count]
        arrays = {name: convert(value) for name, value in vars(found).items() if name != "labels"}
        found = replace(found, **arrays) if frame % 2 == 0 else None
        pose = convert(pose) if is_posed else None
        seconds = np.float32(frame / 8) if frame else 0
        tracks = stream(convert(rgb), camera, seconds, pose, found=found)
        depth = convert(np.full((240, 320), 6.0)) if frame == 4 else None
        remembered.update(
            tracks if frame < 4 else replace(tracks, ids=[9] * len(tracks)), camera, pose, depth=depth
        )


if __name__ == "__main__":
    from conftest import World

    world = World()
    world.stream(), ObjectMap()
    before, lenses = signature_counts(), [(0.01, 0, 0, 0), Distortion((0.3, 0, 0, 0), fisheye=True)]
    cameras = [world.camera.mounted(1, 0, 0), *(replace(world.camera, distortion=lens) for lens in lenses)]
    for camera, is_posed in product(cameras, [True, False]):
        for convert, count in [(unusual, 0), (np.asarray, 1), (unusual, 2)]:
            play(world, camera, is_posed, convert, count)
    print(*(f.__name__ for f, count in signature_counts().items() if count != before[f]))
