"""The processor time of a stream's own work, without the networks, by picture size and number of objects.

Usage: python benchmarks/stream_cost.py CLIP/video.json [--frames 60] [--cameras 8]

The clip is resized. In place of the networks, key frames get boxes that stand in the room, spread over the
first picture. OpenCV runs on one thread. It frees the GIL, as the long compiled calls do, and the rest of the
time is counted as holding it.
"""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any
from unittest import mock

import cv2
import numpy as np

from ovmono3d_core import Camera, Detections
from ovmono3d_core.geometry import triangulation
from ovmono3d_core.geometry.cuboid import corners, outlines
from ovmono3d_core.io.datasets import open_dataset
from ovmono3d_core.settings import DetectorSettings
from ovmono3d_core.stream import Stream, StreamSettings
from ovmono3d_core.tracking import following, points, ranging

SIZES, COUNTS = [(320, 240), (640, 480), (1280, 720), (1920, 1080), (3840, 2160)], [0, 10, 50, 200]
WITHOUT_GIL = {
    cv2: ["cvtColor", "resize", "pyrDown", "calcOpticalFlowPyrLK", "goodFeaturesToTrack"],
    triangulation: ["_adjust"],
    following: ["_move_pictures"],
    points: ["_wanted"],
    ranging: ["_measure"],
}
Frame = tuple[np.ndarray, Camera, float, np.ndarray]


class Boxes:
    """Gives `count` boxes that stand 2 m in front of a first pose, as seen at the last `look`."""

    def __init__(self, count: int, camera: Camera, first_pose: np.ndarray) -> None:
        self.settings = DetectorSettings(prompts="thing", max_detections=max(count, 1))
        pixels = np.random.default_rng(0).uniform(0.1, 0.9, (count, 2)) * (camera.width, camera.height)
        sizes, identity = np.full((count, 3), 0.7 / np.sqrt(count + 1)), np.tile(np.eye(3), (count, 1, 1))
        shape = np.zeros((count, 4)), 2 * camera.rays(pixels), sizes, identity
        found = Detections(["thing"] * count, np.full(count, 0.8), *shape, 0.05 * identity, 0.1 * identity)
        self._found = self._in_view = found.transformed(first_pose)

    def timed(self, _: np.ndarray, camera: Camera, depth: Any = None) -> tuple[Detections, dict[str, float]]:
        return self._in_view, {}

    def look(self, camera: Camera, pose: np.ndarray) -> None:
        found = self._found.transformed(np.linalg.inv(pose))
        found.boxes2d[:], outside = outlines(camera, corners(found.centers, found.sizes, found.rotations))
        self._in_view = found[outside < 0.5]


def resized(clip: list[Any], width: int, height: int) -> list[Frame]:
    first = clip[0]
    matrix = np.diag([width / first.camera.width, height / first.camera.height, 1]) @ first.camera.K
    camera = Camera(matrix, width, height, up=first.camera.up)
    return [
        (
            cv2.resize(f.load_rgb(), (width, height)),
            camera,
            (f.stamp - first.stamp) / 1e9,
            f.world_from_camera,
        )
        for f in clip
    ]


def play(frames: list[Frame], count: int, posed: bool = True) -> np.ndarray:
    """For each frame: whether it was a key frame, and its thread's milliseconds."""
    boxes, rows = Boxes(count, frames[0][1], frames[0][3]), []
    stream = Stream(boxes, StreamSettings(), None)
    for frame in frames:
        boxes.look(frame[1], frame[3])
        started = time.thread_time()
        rows.append((stream(*frame[: 3 + posed]).key_frame, 1000 * (time.thread_time() - started)))
    return np.array(rows)


def report(frames: list[Frame], count: int, posed: bool = True) -> None:
    free = []

    def timed(function: Callable) -> Callable:
        def call(*arguments: Any, **options: Any) -> Any:
            started, result = time.thread_time(), function(*arguments, **options)
            free.append(1000 * (time.thread_time() - started))
            return result

        return call

    play(frames[:2], count)  # loads the compiled code
    with ExitStack() as patches:
        for module, names in WITHOUT_GIL.items():
            patches.enter_context(
                mock.patch.multiple(module, **{n: timed(getattr(module, n)) for n in names})
            )
        is_key, times = play(frames, count, posed).T
    print(
        f"{frames[0][1].width}x{frames[0][1].height}, {count:3d} objects{'' if posed else ', no poses'}: "
        f"{np.median(times[is_key == 0]):5.2f} ms between key frames, {np.median(times[is_key == 1]):5.1f} "
        f"on one, {times.mean():5.2f} on average, {times.mean() - sum(free) / len(times):5.2f} with the GIL"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clip", type=Path)
    parser.add_argument("--frames", type=int, default=60)
    parser.add_argument("--cameras", type=int, default=8, help="that run in threads at the end")
    arguments = parser.parse_args()
    clip = list(islice(open_dataset(arguments.clip).frames, arguments.frames))
    cv2.setNumThreads(1)
    for size in SIZES:
        frames = resized(clip, *size)
        for count in COUNTS if size == (640, 480) else [10]:
            report(frames, count)
    frames = resized(clip, 640, 480)
    report(frames, 10, posed=False)
    for cameras in (1, arguments.cameras):
        started = time.perf_counter()
        with ThreadPoolExecutor(cameras) as pool:
            list(pool.map(play, [frames] * cameras, [10] * cameras))
        rate = cameras * len(frames) / (time.perf_counter() - started)
        print(f"{cameras} at once: {rate:.0f} frames a second")


if __name__ == "__main__":
    main()
