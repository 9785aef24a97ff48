"""Time and peak memory on photos of mixed sizes, against the same photos at 640x480.

    python benchmarks/mixed_sizes.py PHOTOS [--count N] [detector options]

The two take turns in one process, so that other work on the machine slows both alike. Every photo gives
ten objects. Use photos under 1,344 pixels a side: larger ones are tiled, and cost a pass for each tile.
"""

import argparse
import resource
import time
from pathlib import Path

import cv2
import numpy as np

from ovmono3d_core import Camera, Detector, samples
from ovmono3d_core.cli.options import add_settings, read_settings
from ovmono3d_core.io.images import read_rgb
from ovmono3d_core.settings import DetectorSettings


def seconds_for(detector: Detector, rgb: np.ndarray) -> tuple[float, float]:
    """On the clock, and of the processor."""
    height, width = rgb.shape[:2]
    camera = Camera([[width, 0, width / 2], [0, width, height / 2], [0, 0, 1]], width, height)
    started = time.perf_counter(), time.process_time()
    detector(rgb, camera)
    return time.perf_counter() - started[0], time.process_time() - started[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0], allow_abbrev=False)
    parser.add_argument("photos", type=Path, help="a folder of JPEG files")
    parser.add_argument("--count", type=int, default=100)
    add_settings(parser, DetectorSettings, "detector")
    arguments = parser.parse_args()
    settings = read_settings(arguments, DetectorSettings)
    detector = Detector(
        **dict(settings.replace(prompts=samples.BENCH_PROMPTS, score_threshold=0, max_detections=10))
    )
    detector(*next(iter(samples.vga_frames())))

    seconds, sizes = [], set()
    for path in sorted(arguments.photos.glob("*.jpg"))[: arguments.count]:
        rgb = read_rgb(path)
        sizes.add(rgb.shape)
        seconds.append([seconds_for(detector, picture) for picture in (cv2.resize(rgb, (640, 480)), rgb)])
    print(f"{len(seconds)} photos of {len(sizes)} sizes, {detector.backend} {detector.precision}")
    for clock, (one, mixed) in zip(("Clock", "Processor"), 1000 * np.mean(seconds, axis=0).T, strict=True):
        print(
            f"{clock} time a photo: {one:.0f} ms at one size, {mixed:.0f} ms mixed ({mixed / one:.2f} times)"
        )
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
