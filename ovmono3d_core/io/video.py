"""Video files to RGB frames."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.images import check_pixel_count
from ovmono3d_core.io.orientation import AS_STORED, Orientation
from ovmono3d_core.io.video_timeline import Timeline, can_seek, has_timestamps, is_avi

VIDEO_SUFFIXES = (
    *(".mp4", ".avi", ".mkv", ".mov", ".m4v", ".webm", ".mpg", ".mpeg", ".ts"),
    *(".mts", ".m2ts", ".wmv", ".asf", ".flv", ".3gp", ".dav", ".h264", ".264", ".h265", ".265", ".hevc"),
)
# A playlist fetches nothing, and an AVI is read by its index, which keeps its times right after damage.
_OPTIONS = {"protocol_whitelist": "file", "fflags": "+sortdts"}
_USUAL_RATE = 30  # for a file that declares none
_SEEK_MARGIN = 2.0  # seconds
# Older versions of PyAV refuse a file whose title is not UTF-8.
_ANY_METADATA: Any = (
    {"metadata_errors": "replace"} if hasattr(av.container.Container, "metadata_errors") else {}
)


def evenly_spaced(length: int, most: int) -> list[int]:
    """Up to `most` of the numbers under `length`, from the first to the last."""
    return np.linspace(0, length - 1, min(most, length)).round().astype(int).tolist()


class Frame(NamedTuple):
    """One picture of a file or folder.

    Attributes:
        rgb: HxWx3 uint8, turned as a viewer shows it.
        path: The file that it is in.
        number: Its place in a video or a folder of frames, from 0. Lost frames keep their numbers.
        seconds: Its time from the start, if that is known.
        orientation: The turn that was made.
        pixel_aspect: A stored pixel's width over its height.
    """

    rgb: np.ndarray
    path: Path
    number: int = 0
    seconds: float | None = None
    orientation: Orientation = AS_STORED
    pixel_aspect: float = 1.0


class Video:
    """A video file, which is read past any damage.

    Args:
        path: The file.
        turned: Whether to make the turn that the file asks for.

    Attributes:
        length: The frames that it declares, or 0.
        rate: Its mean frames a second.
        problems: What `read` has lost, in words; complete once the reading ends.
    """

    def __init__(self, path: Path, turned: bool = True) -> None:
        self.path, self._turned, self.problems = path, turned, list[str]()
        with self._open() as container:
            stream = _picture_stream(container)
            if stream.codec_context.width:
                check_pixel_count(stream.codec_context.width, stream.codec_context.height)
            self.rate = float(stream.average_rate or stream.guessed_rate or _USUAL_RATE)
            if is_avi(container):  # which fills its time with empty frames
                self.rate = float(stream.guessed_rate or self.rate)
            elif not has_timestamps(container):  # FFmpeg makes up a mean rate for a bare stream
                self.rate = float(stream.codec_context.framerate or self.rate)
            self._duration = _declared_seconds(container, stream)
            self.length = round(self._duration * self.rate)

    def read(self, after: float = -math.inf) -> Iterator[Frame]:
        """The frames later than `after` seconds. With `after`, their numbers are only estimates."""
        self.problems = []
        with self._open() as container:
            stream = _picture_stream(container)
            timeline = Timeline(container, stream, 1 / self.rate)
            if after > _SEEK_MARGIN and self._seeks:
                timeline.seek(after - _SEEK_MARGIN)
            aspect, orientation = float(stream.sample_aspect_ratio or 1), None
            converter = av.video.reformatter.VideoReformatter()
            for picture in timeline.pictures(after):
                check_pixel_count(picture.width, picture.height)
                if orientation is None:
                    matrix = picture.side_data.get("DISPLAYMATRIX") if self._turned else None
                    orientation = (
                        AS_STORED if matrix is None else Orientation.from_display_matrix(bytes(matrix))
                    )
                rgb = np.ascontiguousarray(converter.reformat(picture, format="rgb24").to_ndarray())
                yield Frame(
                    orientation.turn(rgb), self.path, timeline.number, timeline.seconds, orientation, aspect
                )
            self.problems = [f"{self.path}: {problem}" for problem in timeline.problems(self._duration)]

    def sample(self, most: int) -> Iterator[Frame]:
        """Frames spread evenly over the file; or its first, if it declares no length."""
        length, frames, reached = self.length or most, None, -math.inf
        for number in evenly_spaced(length, most):
            after = (number - 0.5) / self.rate
            if frames is None or (self._seeks and after - reached > 3 * _SEEK_MARGIN):
                frames = self.read(after)
            frame = next((frame for frame in frames if (frame.seconds or 0) > after), None)
            if frame is None:
                return
            reached = frame.seconds or 0.0
            yield frame

    def _open(self) -> Any:
        try:
            # Absolute, so that no part of the name is taken for a protocol.
            container = av.open(str(self.path.absolute()), options=dict(_OPTIONS), **_ANY_METADATA)
        except av.FFmpegError as error:
            reason = "it is not a video, or is cut short before its index, as a half-copied MP4 is"
            known = isinstance(error, FileNotFoundError | PermissionError)
            raise InputError(f"cannot read {self.path}: {error.strerror if known else reason}") from None
        if _picture_stream(container) is None or _picture_stream(container).codec_context is None:
            container.close()
            raise InputError(f"cannot read {self.path}: it holds no video in a known codec")
        self._seeks = can_seek(container)
        return container


def _picture_stream(container: Any) -> Any:
    return container.streams.best("video")


def _declared_seconds(container: Any, stream: Any) -> float:
    if is_avi(container):  # FFmpeg shortens a cut file's duration, but not its count
        return float(stream.frames * stream.time_base)
    if stream.duration:
        return float(stream.duration * stream.time_base)
    try:  # Matroska gives the time of the end. The container's may be that of a longer sound track.
        hours, minutes, seconds = map(float, stream.metadata["DURATION"].split(":"))
        end = 3600 * hours + 60 * minutes + seconds
    except (KeyError, ValueError):
        end = (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0
    return max(end - float((stream.start_time or 0) * stream.time_base), 0.0) if math.isfinite(end) else 0.0
