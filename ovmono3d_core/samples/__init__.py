"""Real pictures that ship with the package: for the demo, and to calibrate and check engines."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.io.images import read_rgb

FOLDER = Path(__file__).parent
DEMO_IMAGE = FOLDER / "motorcycle.jpg"
DEMO_PROMPTS = ("motorcycle", "cardboard box")
BENCH_PROMPTS = ("person", "box", "wheel", "cup", "tower")
BENCH_MOUNT = 1.2, 10.0, 0.0  # height, pitch and roll


def demo_frame() -> tuple[np.ndarray, Camera]:
    """The Middlebury motorcycle, with its published intrinsics."""
    matrix = np.array([[994.978, 0, 311.193], [0, 994.978, 254.877], [0, 0, 1]])
    return read_rgb(DEMO_IMAGE), Camera(matrix, 741, 500)


def vga_frames() -> Iterator[tuple[np.ndarray, Camera]]:
    """Each picture at 640x480, for timing only: the camera is made up, and has a ground plane to fuse."""
    camera = Camera([[525, 0, 320], [0, 525, 240], [0, 0, 1]], 640, 480).mounted(*BENCH_MOUNT)
    for path in sorted(FOLDER.glob("*.jpg")):
        yield cv2.resize(read_rgb(path), (640, 480)), camera
