"""Lookups in TF. tf2_ros is imported, and /tf read, only once something needs it."""

import time
from importlib.util import find_spec
from threading import Event
from typing import Any

import numpy as np
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.time import Time

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.messages.geometry import nanoseconds, transform_matrix

NO_TF = "tf2_ros is not installed (apt install ros-$ROS_DISTRO-tf2-ros-py)"
_JUMP = 10**9  # nanoseconds
_DISCOVERY_SECONDS = 1.5


class Transforms:
    """`lookup` is for the worker's thread, and the rest for the executor's."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._listener: Any = None
        self._listening = Event()
        self._last_stamp = 0
        self.ready_at = 0.0  # the time.monotonic() from which images should find their transforms

    def listen(self) -> None:
        if self._listener is None:
            try:
                from tf2_ros import Buffer, TransformListener
            except ImportError:
                return  # each lookup says so
            self._listener = TransformListener(Buffer(), self._node)
            self.ready_at = time.monotonic() + _DISCOVERY_SECONDS
            self._listening.set()

    def saw_image(self, stamp: int) -> None:
        # After a bag loops, tf2 would ignore the new transforms as too old and answer with the last lap's.
        if self._listener is not None and 0 < stamp < self._last_stamp - _JUMP:
            self.close()
            self.listen()
        self._last_stamp = stamp

    def lookup(self, target: str, source: str, stamp: int, timeout: float) -> np.ndarray:
        failure = f"no transform from {source!r} to {target!r} at the image's stamp"
        if self._listener is None and find_spec("tf2_ros") is None:
            raise InputError(f"{failure}: {NO_TF}")
        self._listening.wait(timeout)
        if (listener := self._listener) is None:
            raise InputError(f"{failure}: TF is not being read yet")
        from tf2_ros import TransformException

        try:
            found = listener.buffer.lookup_transform(
                target, source, Time(nanoseconds=max(stamp, 0)), Duration(seconds=timeout)
            )
        except TransformException as error:
            raise InputError(f"{failure}, after {timeout:g} s (tf_timeout): {error}") from None
        if stamp <= 0 and nanoseconds(found.header.stamp):  # to tf2, zero means the latest, however old
            raise InputError(f"{failure}: the stamp is zero, and that transform is not static")
        return transform_matrix(found.transform)

    def close(self) -> None:
        if self._listener is not None:
            self._listening.clear()
            self._listener.unregister()
            self._listener = None
