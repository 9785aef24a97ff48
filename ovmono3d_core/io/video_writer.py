"""RGB frames to a video file."""

from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.outputs import atomic_output

_WRITTEN = (".mp4", ".m4v", ".mov", ".mkv", ".avi", ".webm", ".ts")
_ENCODER_OPTIONS = {
    "libx264": {"preset": "ultrafast", "crf": "23"},
    "libvpx": {"deadline": "realtime", "cpu-used": "8", "crf": "10", "b": "8M"},
    "mpeg4": {"qmax": "4"},
}
_BT601 = 6  # FFmpeg's number for the colours that OpenCV converts to


class VideoWriter:
    """A video of the first frame's size; later frames are resized to it. Use it in a `with` block.

    The file appears on leaving the block, also after Ctrl-C, but not after an error.

    Args:
        path: Its suffix chooses the container.
        fps: The rate of frames that are written without a time.
    """

    def __init__(self, path: Path, fps: float) -> None:
        if path.suffix.lower() not in _WRITTEN:
            raise InputError(f"cannot write a video to {path}; use a name that ends in .mp4")
        self._path, self._rate = path, Fraction(max(fps, 0.01)).limit_denominator(1001)
        self._open, self._tick = ExitStack(), -1
        self._stream: Any = None

    def write(self, rgb: np.ndarray, seconds: float | None = None) -> None:
        """Adds an HxWx3 uint8 frame, shown at `seconds` from the start."""
        if self._stream is None:
            self._start(rgb.shape[1], rgb.shape[0])
        if rgb.shape[1::-1] != self._size:
            rgb = cv2.resize(rgb, self._size)
        if any(side % 2 for side in self._size):
            rgb = cv2.copyMakeBorder(rgb, 0, len(rgb) % 2, 0, rgb.shape[1] % 2, cv2.BORDER_REPLICATE)
        picture = av.VideoFrame.from_numpy_buffer(cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420), "yuv420p")
        seconds = (
            (self._tick >= 0) * float(self._tick * self._unit + 1 / self._rate)
            if seconds is None
            else seconds
        )
        self._tick = max(round(seconds / self._unit), self._tick + 1)
        picture.pts, picture.time_base = self._tick, self._unit
        self._mux(picture)

    def _mux(self, picture: Any) -> None:
        for packet in self._stream.encode(picture):
            packet.duration = max(round(1 / self._rate / packet.time_base), 1)  # the last one's counts
            self._stream.container.mux(packet)

    def _start(self, width: int, height: int) -> None:
        partial = self._open.enter_context(atomic_output(self._path))
        container = self._open.enter_context(av.open(str(partial), "w"))
        suffix = self._path.suffix.lower()
        codec = "libvpx" if suffix == ".webm" else "libx264" if "libx264" in av.codecs_available else "mpeg4"
        self._size, self._unit = (width, height), 1 / self._rate if suffix == ".avi" else Fraction(1, 30_000)
        self._stream = container.add_stream(codec, self._rate, _ENCODER_OPTIONS[codec])
        encoder = self._stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = width + width % 2, height + height % 2, "yuv420p"
        self._stream.time_base = encoder.time_base = self._unit
        encoder.colorspace = _BT601

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, kind: Any, error: Any, trace: Any) -> None:
        if error is not None and not isinstance(error, KeyboardInterrupt):
            self._open.__exit__(kind, error, trace)
        elif self._stream is not None:
            with self._open:
                self._mux(None)
