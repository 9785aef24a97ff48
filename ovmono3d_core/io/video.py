"""Video files to and from RGB frames."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.images import check_pixel_count

VIDEO_SUFFIXES = (".mp4", ".avi", ".mkv", ".mov", ".m4v", ".webm", ".mpg", ".mpeg", ".ts")


def _open(path: Path) -> cv2.VideoCapture:
    # Absolute, so that FFmpeg takes no part of the name for a protocol.
    capture = cv2.VideoCapture(str(path.resolve()), cv2.CAP_FFMPEG)
    if not capture.isOpened():
        raise InputError(f"cannot read {path}: it is not a video, or is cut short")
    check_pixel_count(int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)), int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT)))
    return capture


def video_length(path: Path) -> tuple[int, float]:
    """The frame count and frame rate that the file declares."""
    capture = _open(path)
    return max(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0), capture.get(cv2.CAP_PROP_FPS)


def read_video(path: Path) -> Iterator[tuple[float, np.ndarray]]:
    """Each frame's time in seconds, and its pixels."""
    capture = _open(path)
    try:
        while (bgr := capture.read()[1]) is not None:
            yield capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)
    finally:
        capture.release()


def sample_video(path: Path, most: int) -> Iterator[np.ndarray]:
    """Frames spread evenly over the file, found by seeking; or its first, if it declares no length."""
    length, capture = video_length(path)[0] or most, _open(path)
    try:
        for number in np.linspace(0, length - 1, min(most, length)).round():
            if number != capture.get(cv2.CAP_PROP_POS_FRAMES):
                capture.set(cv2.CAP_PROP_POS_FRAMES, number)
            if (bgr := capture.read()[1]) is not None:
                yield cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)
    finally:
        capture.release()


class VideoWriter:
    """An MPEG-4 file of the first frame's size; later frames are resized to it."""

    def __init__(self, path: Path, fps: float) -> None:
        self._path, self._fps = path, fps
        self._writer: cv2.VideoWriter | None = None

    def write(self, rgb: np.ndarray) -> None:
        if self._writer is None:
            self._size = rgb.shape[1], rgb.shape[0]
            codec = cv2.VideoWriter.fourcc(*"mp4v")
            self._writer = cv2.VideoWriter(str(self._path.resolve()), codec, self._fps, self._size)
            if not self._writer.isOpened():
                raise InputError(f"cannot write a video to {self._path}; use a name that ends in .mp4")
        self._writer.write(cv2.cvtColor(cv2.resize(rgb, self._size), cv2.COLOR_RGB2BGR))

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, *_: object) -> None:
        if self._writer is not None:
            self._writer.release()
