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


def demo_pair() -> list[tuple[np.ndarray, Camera, np.ndarray]]:
    """The demo's picture and the other of its stereo pair, each with its pose in the first one's frame."""
    rgb, camera = demo_frame()
    matrix, pose = camera.K.copy(), np.eye(4)
    matrix[0, 2], pose[0, 3] = matrix[0, 2] + 31.086, 0.193001
    right = read_rgb(FOLDER / "stereo/motorcycle_right.jpg")
    return [(rgb, camera, np.eye(4)), (right, Camera(matrix, camera.width, camera.height), pose)]


def vga_frames() -> Iterator[tuple[np.ndarray, Camera]]:
    """Each picture at 640x480, for timing only: the camera is made up, and has a ground plane to fuse."""
    camera = Camera([[525, 0, 320], [0, 525, 240], [0, 0, 1]], 640, 480).mounted(*BENCH_MOUNT)
    for path in sorted(FOLDER.glob("*.jpg")):
        yield cv2.resize(read_rgb(path), (640, 480)), camera
