"""The number and time of each picture in a video file, and the frames that damage has cost."""

import heapq
import math
from collections.abc import Iterator
from typing import Any

import av

_LONGEST_MATROSKA_GAP = 512  # bytes between two blocks; more were skipped as damaged
_MAX_LISTED, _MAX_LATE = 10, 4


def is_avi(container: Any) -> bool:
    return container.format.name == "avi"


def has_timestamps(container: Any) -> bool:
    return not container.format.flags & av.format.Flags.no_timestamps.value


def can_seek(container: Any) -> bool:
    return not container.format.flags & (
        av.format.Flags.ts_discont.value | av.format.Flags.no_timestamps.value
    )


class Timeline:
    """Decodes a stream, and finds each picture's number and time, and the packets that gave no picture."""

    def __init__(self, container: Any, stream: Any, period: float) -> None:
        self.number, self.seconds = -1, -math.inf
        self._container, self._stream, self._period = container, stream, period
        self._step, self._offset = period, -float((stream.start_time or 0) * stream.time_base)
        self._unstamped = is_avi(container) or not has_timestamps(container)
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
                if late <= _MAX_LATE and (behind < 1 or can_seek(self._container)):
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
