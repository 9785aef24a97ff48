"""Lookups in TF. tf2_ros is imported, and /tf read, only once something can use it."""

import math
import time
from functools import cache
from threading import RLock
from typing import Any

import numpy as np
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.time import Time

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.messages.geometry import extrapolate, nanoseconds, transform_matrix

NO_TF = "tf2_ros is not installed (apt install ros-$ROS_DISTRO-tf2-ros-py)"
_DISCOVERY_SECONDS = 1.5
_LONGEST_GUESS, _SHORTEST_SPAN = 250_000_000, 50_000_000  # nanoseconds
_REST_SECONDS = 3.0


class LateTransformError(InputError):
    """TF has the frames, but is far behind the images."""


@cache
def _tf2() -> Any:
    try:
        import tf2_ros
    except ImportError:
        return None
    return tf2_ros


class Transforms:
    """Any thread may use it. Each lookup gives the 4x4 target_from_source, or raises `InputError`."""

    def __init__(self, node: Node) -> None:
        self._node, self._lock = node, RLock()
        self._listener: Any = None
        self._late_at: dict[tuple[str, str], float] = {}
        self.ready_at = 0.0  # the time.monotonic() from which images should find their transforms

    def listen(self) -> None:
        with self._lock:
            if self._listener is None and _tf2() is not None:
                self._listener = _tf2().TransformListener(_tf2().Buffer(), self._node)
                self.ready_at = time.monotonic() + _DISCOVERY_SECONDS

    def restart(self) -> None:
        """Empties the buffer. After a bag loops, tf2 would ignore the new transforms as too old."""
        with self._lock:
            if self._listener is not None:
                self.close()
                self.listen()

    def close(self) -> None:
        with self._lock:
            if self._listener is not None:
                self._listener.unregister()
            self._listener, self._late_at = None, {}

    def lookup(self, target: str, source: str, stamp: int, timeout: float) -> np.ndarray:
        """At `stamp` (nanoseconds), waiting up to `timeout` seconds for TF to reach it."""
        failure = f"no transform from {source!r} to {target!r} at the image's stamp"
        try:
            pose, found_at = self._find(target, source, max(stamp, 0), timeout)
        except InputError as error:
            raise InputError(f"{failure}, after {timeout:g} s (tf_timeout): {error}") from None
        if stamp <= 0 and found_at:  # to tf2, zero means the latest, however old
            raise InputError(f"{failure}: the stamp is zero, and that transform is not static")
        return pose

    def latest(self, target: str, source: str) -> np.ndarray:
        return self._find(target, source, 0)[0]

    def estimate(self, target: str, source: str, stamp: int) -> np.ndarray:
        """At `stamp`, with no wait: if TF is up to a quarter second behind, its last motion is continued.

        A transform that has been later than that is refused for a while, so that it does not come and go.
        """
        newest, newest_at = self._find(target, source, 0)
        lag, now = stamp - newest_at, time.monotonic()
        if not newest_at:  # static
            return newest
        if stamp <= 0:
            raise InputError("the image has no stamp")
        if lag > _LONGEST_GUESS:
            self._late_at[target, source] = now
        if now - self._late_at.get((target, source), -math.inf) < _REST_SECONDS:
            raise LateTransformError(f"Going on without {target!r}: its TF is over 0.25 s behind the images")
        if lag <= 0:
            return self._find(target, source, stamp)[0]
        span = max(lag, _SHORTEST_SPAN)
        return extrapolate(self._find(target, source, max(newest_at - span, 1))[0], newest, lag / span)

    def _find(self, target: str, source: str, stamp: int, timeout: float = 0.0) -> tuple[np.ndarray, int]:
        with self._lock:
            listener = self._listener
        if listener is None:
            raise InputError(NO_TF if _tf2() is None else "TF is not being read yet")
        try:
            found = listener.buffer.lookup_transform(
                target, source, Time(nanoseconds=stamp), Duration(seconds=timeout)
            )
        except _tf2().TransformException as error:
            raise InputError(str(error)) from None
        return transform_matrix(found.transform), nanoseconds(found.header.stamp)
