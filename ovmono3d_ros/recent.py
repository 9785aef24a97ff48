"""The last few messages of a topic, found by stamp."""

from collections import deque
from typing import Any

from ovmono3d_core.io.messages.geometry import nanoseconds
from ovmono3d_core.io.messages.video import VideoImage

_MOST_BYTES = 256 * 2**20


class Recent:
    """Of messages with equal stamps, the last to come is found."""

    def __init__(self) -> None:
        self._entries: deque[tuple[int, Any]] = deque()
        self._bytes = 0

    def __bool__(self) -> bool:
        return bool(self._entries)

    def add(self, message: Any, kept: int) -> None:
        self._entries.append((nanoseconds(message.header.stamp), message))
        self._bytes += _size(message)
        while len(self._entries) > kept or (self._bytes > _MOST_BYTES and len(self._entries) > 2):
            self._bytes -= _size(self._entries.popleft()[1])

    def clear(self) -> None:
        self._entries.clear()
        self._bytes = 0

    @property
    def last(self) -> Any:
        return self._entries[-1][1]

    def has_reached(self, stamp: int) -> bool:
        return bool(self._entries) and self._entries[-1][0] >= stamp

    def at(self, stamp: int) -> Any:
        return next((message for own, message in reversed(self._entries) if own == stamp), None)

    def nearest(self, stamp: int) -> tuple[float, Any]:
        """The gap in seconds, and the message."""
        own, message = min(reversed(self._entries), key=lambda entry: abs(entry[0] - stamp))
        return abs(own - stamp) / 1e9, message


def _size(message: Any) -> int:
    if isinstance(message, VideoImage):
        return message.width * message.height * 3 // 2
    return len(getattr(message, "data", ()))
