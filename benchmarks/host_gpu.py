"""A whole frame's time and its share outside the networks, and the rate of eight cameras in threads.

    python benchmarks/host_gpu.py [--seconds S] [detector options]

Frames are 640x480 and give ten objects each. With a GPU and its engines built, this takes about 30 s.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from itertools import count

import numpy as np

from ovmono3d_core import Detector, samples
from ovmono3d_core.cli.options import add_settings, read_settings
from ovmono3d_core.detect.batching import BatchingExecutor
from ovmono3d_core.engines import usage
from ovmono3d_core.engines.gpu import RUNS_BEFORE_RECORDING
from ovmono3d_core.evaluation.speed import video
from ovmono3d_core.settings import DetectorSettings

CAMERAS = 8
FRAMES = list(samples.vga_frames())
CLIP = list(video.bundled_clip(round(np.pi * video.RATE)))  # one sway, so that it loops


def time_frames(detector: Detector, seconds: float) -> None:
    first = detector(*FRAMES[0])
    for number in range(1, RUNS_BEFORE_RECORDING + 2):
        detector(*FRAMES[number])
    moved = np.abs(detector(*FRAMES[0]).centers - first.centers).max()
    print(f"A replayed frame's centres are {moved:.2g} m from those of its first run")

    times, end = defaultdict(list), time.perf_counter() + seconds
    for number in count():
        usage.seconds.clear()
        if (started := time.perf_counter()) > end:
            break
        detector(*FRAMES[number % len(FRAMES)])
        times["A whole frame"].append(whole := time.perf_counter() - started)
        times["  outside the networks"].append(whole - sum(usage.seconds.values()))
        for entry, inside in usage.seconds.items():
            times[f"  inside {entry.parent.name.rpartition('-')[0]}"].append(inside)
    for name, values in times.items():
        print(f"{name}: {1000 * np.median(values):.2f} ms")


def rate(cameras: list[Callable[[int], object]], seconds: float) -> float:
    """Frames a second of all cameras together, each in its own thread, after as long a time to warm up."""
    start = time.perf_counter() + seconds

    def run(camera: Callable[[int], object]) -> int:
        frames = 0
        for number in count():
            camera(number)
            if (now := time.perf_counter()) > start + seconds:
                break
            frames += now > start
        return frames

    with ThreadPoolExecutor(len(cameras)) as threads:
        return sum(threads.map(run, cameras)) / seconds


def streams(detector: Detector, number: int) -> list[Callable[[int], object]]:
    """Each runs its own key frames, so none is skipped however fast the frames come."""

    def camera() -> Callable[[int], object]:
        stream = detector.stream()
        return lambda frame: stream(*CLIP[frame % len(CLIP)]._replace(seconds=frame / video.RATE))

    return [camera() for _ in range(number)]


def single_frames(detector: Detector, executor: Executor) -> list[Callable[[int], object]]:
    return CAMERAS * [lambda frame: executor.submit(detector.timed, *FRAMES[frame % len(FRAMES)]).result()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0], allow_abbrev=False)
    parser.add_argument("--seconds", type=float, default=1.5, help="for each figure")
    add_settings(parser, DetectorSettings, "detector")
    arguments = parser.parse_args()
    settings, seconds = read_settings(arguments, DetectorSettings), arguments.seconds
    detector = Detector(
        **dict(settings.replace(prompts=samples.BENCH_PROMPTS, score_threshold=0, max_detections=10))
    )
    print(f"{detector.backend} {detector.precision}", *detector.warnings, sep="\n")
    time_frames(detector, seconds)
    for number in (1, CAMERAS):
        print(f"Streams, {number} at once: {rate(streams(detector, number), seconds):.0f} frames/s")
    for name, executor in (("in turn", ThreadPoolExecutor(1)), ("batched", BatchingExecutor(detector.timed))):
        with executor:
            frames = rate(single_frames(detector, executor), seconds)
        print(f"The networks on every frame of {CAMERAS} cameras, {name}: {frames:.0f} frames/s")


if __name__ == "__main__":
    main()
