"""Video files to RGB frames."""

import heapq
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.images import check_pixel_count
from ovmono3d_core.io.orientation import AS_STORED, Orientation

VIDEO_SUFFIXES = (
    *(".mp4", ".avi", ".mkv", ".mov", ".m4v", ".webm", ".mpg", ".mpeg", ".ts"),
    *(".mts", ".m2ts", ".wmv", ".asf", ".flv", ".3gp", ".dav", ".h264", ".264", ".h265", ".265", ".hevc"),
)
# A playlist fetches nothing, and an AVI is read by its index, which keeps its times right after damage.
_OPTIONS = {"protocol_whitelist": "file", "fflags": "+sortdts"}
_USUAL_RATE = 30  # for a file that declares none
_LONGEST_MATROSKA_GAP = 512  # bytes between two blocks; more were skipped as damaged
_SEEK_MARGIN = 2.0  # seconds
_MAX_LISTED, _MAX_LATE = 10, 4
# Older versions of PyAV refuse a file whose title is not UTF-8.
_ANY_METADATA: Any = (
    {"metadata_errors": "replace"} if hasattr(av.container.Container, "metadata_errors") else {}
)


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
            if _is_avi(container):  # which fills its time with empty frames
                self.rate = float(stream.guessed_rate or self.rate)
            elif not _has_timestamps(container):  # FFmpeg makes up a mean rate for a bare stream
                self.rate = float(stream.codec_context.framerate or self.rate)
            self._duration = _declared_seconds(container, stream)
            self.length = round(self._duration * self.rate)

    def read(self, after: float = -math.inf) -> Iterator[Frame]:
        """The frames later than `after` seconds. With `after`, their numbers are only estimates."""
        self.problems = []
        with self._open() as container:
            stream = _picture_stream(container)
            timeline = _Timeline(container, stream, 1 / self.rate)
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
        for number in np.linspace(0, length - 1, min(most, length)).round():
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
        self._seeks = _can_seek(container)
        return container


def _picture_stream(container: Any) -> Any:
    return container.streams.best("video")


def _is_avi(container: Any) -> bool:
    return container.format.name == "avi"


def _has_timestamps(container: Any) -> bool:
    return not container.format.flags & av.format.Flags.no_timestamps.value


def _can_seek(container: Any) -> bool:
    return not container.format.flags & (
        av.format.Flags.ts_discont.value | av.format.Flags.no_timestamps.value
    )


def _declared_seconds(container: Any, stream: Any) -> float:
    if _is_avi(container):  # FFmpeg shortens a cut file's duration, but not its count
        return float(stream.frames * stream.time_base)
    if stream.duration:
        return float(stream.duration * stream.time_base)
    try:  # Matroska gives the time of the end. The container's may be that of a longer sound track.
        hours, minutes, seconds = map(float, stream.metadata["DURATION"].split(":"))
        end = 3600 * hours + 60 * minutes + seconds
    except (KeyError, ValueError):
        end = (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0
    return max(end - float((stream.start_time or 0) * stream.time_base), 0.0) if math.isfinite(end) else 0.0


class _Timeline:
    """Decodes a stream, and finds each picture's number and time, and the packets that gave no picture."""

    def __init__(self, container: Any, stream: Any, period: float) -> None:
        self.number, self.seconds = -1, -math.inf
        self._container, self._stream, self._period = container, stream, period
        self._step, self._offset = period, -float((stream.start_time or 0) * stream.time_base)
        self._unstamped = _is_avi(container) or not _has_timestamps(container)
        self._waiting: list[float] = []  # a heap of the times of packets whose pictures are still to come
        self._lost: list[range] = []
        self._damaged: list[range] = []
        self._skipped = self._broken = self._sought = False

    def seek(self, seconds: float) -> None:
        try:
            self._container.seek(int((seconds - self._offset) / self._stream.time_base), stream=self._stream)
            self._sought = True
        except av.FFmpegError:  # a file with no index is read from its start
            pass

    def pictures(self, after: float) -> Iterator[Any]:
        interlaced, late = False, 0
        for picture in self._decoded():
            # Not `picture.time`, which PyAV 17 gets wrong for the pictures that are flushed at the end.
            stamp, missing = None if picture.pts is None else float(picture.pts * self._stream.time_base), 0
            if self._unstamped or stamp is None:
                stamp = self._waiting[0] if self._waiting else self.seconds - self._offset + self._step
            while self._waiting and self._waiting[0] <= stamp + 1e-6:
                missing += heapq.heappop(self._waiting) < stamp - 1e-6
            behind = self.seconds - stamp - self._offset
            if behind >= 0:
                late += 1
                if late <= _MAX_LATE and (behind < 1 or _can_seek(self._container)):
                    self._broken = True  # damage upsets the decoder's order
                    continue
                self._offset = self.seconds + self._step - stamp  # recordings joined end to end
            late = 0
            seconds, interlaced = stamp + self._offset, picture.interlaced_frame
            gap = seconds - self.seconds
            if self.number < 0 and self._sought:
                self.number, missing = round(seconds / self._period) - 1, 0
            elif self._skipped and 1.5 * self._step < gap < math.inf:
                self._skipped, missing = False, round(gap / self._step) - 1
            elif gap < 1.5 * self._step:  # a packet may be one field of a picture, or a hidden reference
                missing = 0
            if missing and seconds > after:
                self._lost.append(range(self.number + 1, self.number + 1 + missing))
            self.number, self.seconds = self.number + 1 + missing, seconds
            self._step = (
                float(picture.duration * self._stream.time_base) if picture.duration else self._period
            )
            self._step = self._period if self._unstamped else self._step
            if seconds > after:
                if picture.is_corrupt:
                    self._damaged.append(range(self.number, self.number + 1))
                yield picture
        if missing := len(self._waiting) - interlaced if self._waiting else 0:
            self._lost.append(range(self.number + 1, self.number + 1 + missing))
            self.seconds += missing * self._step

    def _decoded(self) -> Iterator[Any]:
        stream, matroska = self._stream, "matroska" in self._container.format.name
        count, end = 0, math.inf
        try:
            for packet in self._container.demux():
                if matroska and packet.pos:
                    self._skipped |= packet.pos - end > _LONGEST_MATROSKA_GAP and self.number >= 0
                    end = packet.pos + packet.size
                if packet.stream.index != stream.index or not packet.size:
                    continue
                ticks = packet.dts if self._unstamped or packet.pts is None else packet.pts
                stamp = count * self._period if ticks is None else float(ticks * stream.time_base)
                count, self._skipped = count + 1, self._skipped or packet.is_corrupt
                try:
                    pictures = stream.decode(packet)
                except av.FFmpegError:
                    pictures, self._broken = [], True
                    if self._unstamped:  # its time must not go to another picture
                        self._skipped = True
                        continue
                if not packet.is_discard:
                    heapq.heappush(self._waiting, stamp)
                yield from pictures
        except (av.FFmpegError, IndexError):  # PyAV's, when damage looks like a new stream
            self._broken = True
        try:
            yield from stream.decode(None)
        except av.FFmpegError:
            self._broken = True

    def problems(self, duration: float) -> Iterator[str]:
        if self.number < 0:
            yield "no frame can be decoded"
            return
        if self._lost:
            yield f"damage lost {_listed(self._lost)}"
        if self._damaged:
            yield f"damage spoiled part of {_listed(self._damaged)}"
        # Other containers' durations are estimates, or those of their sound.
        slack = {"avi": 0.5, "mov": 2.5, "matroska": 2.5}.get(
            self._container.format.name.split(",")[0], math.inf
        )
        if (end := self.seconds + self._step) < duration - slack * max(self._step, self._period):
            yield f"it is cut short or damaged: its frames end at {end:.2f} s of {duration:.2f} s"
        elif self._broken and not (self._lost or self._damaged or self._sought):
            yield "part of it is damaged, and frames may be missing"


def _listed(runs: list[range]) -> str:
    names = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:_MAX_LISTED]]
    count = sum(map(len, runs))
    listed = ", ".join(names) + (", ..." if len(runs) > _MAX_LISTED else "")
    return f"frame {listed}" if count == 1 else f"{count} frames: {listed}"
