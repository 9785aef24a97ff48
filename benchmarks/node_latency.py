"""What the node adds to the Detector's time, publisher to subscriber, on small and large images.

Usage: python benchmarks/node_latency.py [--dds-profile] [--frames N]

Every frame is one view (`max_tiles: 1`), which keeps the run short and changes nothing outside the Detector.
"""

import argparse
from dataclasses import replace

import cv2
import numpy as np

from ovmono3d_core import samples
from ovmono3d_ros.latency import bench

SIZES = (320, 240), (640, 480), (1920, 1440), (3328, 2496)  # the last has the pixels of 4K
SECONDS_A_ROW = 11


def frames_of(width: int, height: int) -> list:
    scale = np.array([[width / 640], [height / 480], [1]])
    return [
        (cv2.resize(rgb, (width, height)), replace(camera, K=camera.K * scale, width=width, height=height))
        for rgb, camera in samples.vga_frames()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--dds-profile", action="store_true", help="use the shipped Fast DDS profile")
    parser.add_argument("--frames", type=int, default=30, help="the most for one row (default: 30)")
    arguments = parser.parse_args()
    print("Median ms. Added is the whole time less the node's time in its Detector, and includes decode.")
    print(f"{'':16}{'Detector':>10}{'added':>10}{'decode':>10}{'p99 added':>10}")
    with bench({"prompts": list(samples.BENCH_PROMPTS), "max_tiles": 1}, arguments.dds_profile) as timer:
        for kind in ("raw", "JPEG"):
            timer.plug_in(jpeg=kind == "JPEG")
            for width, height in SIZES:
                times = timer.measure(frames_of(width, height), arguments.frames, SECONDS_A_ROW)
                name = f"{width}x{height} {kind}"
                print(f"{name:16}" + "".join(f"{1000 * seconds:10.1f}" for seconds in times), flush=True)


if __name__ == "__main__":
    main()
