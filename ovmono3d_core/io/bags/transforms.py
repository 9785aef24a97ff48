"""A bag's TF tree. pytransform3d finds the path; each link is interpolated as tf2 does it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pytransform3d.transform_manager import TemporalTransformManager, TimeVaryingTransform
from scipy.spatial.transform import Rotation

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.bags.timeline import Entry, Moment, Timeline
from ovmono3d_core.io.messages.geometry import nanoseconds, transform_matrix


class MissingTransformError(InputError):
    """TF does not cover this frame, as is usual for the first and last few of a recording."""


class _Link(TimeVaryingTransform):
    def __init__(self, name: str, static: bool, window: int) -> None:
        self.name, self.static, self.timeline = name, static, Timeline(window)

    def as_matrix(self, query_time: Any) -> np.ndarray:
        """`query_time` is a `Moment`, which the library passes on untouched."""
        if self.static:
            return transform_matrix(self.timeline.latest(query_time).value)
        entries = self.timeline.around(query_time)
        if entries[0].stamp == query_time.stamp:
            return transform_matrix(entries[0].value)
        if len(entries) == 1:
            gap = (entries[0].stamp - query_time.stamp) / 1e9
            side = f"starts {gap:.3f} s after" if gap > 0 else f"ends {-gap:.3f} s before"
            raise MissingTransformError(f"TF for {self.name} {side} the image's stamp")
        share = (query_time.stamp - entries[0].stamp) / (entries[1].stamp - entries[0].stamp)
        start, end = (transform_matrix(entry.value) for entry in entries)
        turn = Rotation.from_matrix(start[:3, :3].T @ end[:3, :3]).as_rotvec()
        start[:3, :3] = start[:3, :3] @ Rotation.from_rotvec(share * turn).as_matrix()
        start[:3, 3] += share * (end[:3, 3] - start[:3, 3])
        return start

    def check_transforms(self) -> "_Link":
        return self


class Transforms:
    def __init__(self, window: int) -> None:
        self._window = window
        self._graph = TemporalTransformManager()
        self._links: dict[tuple[str, str], _Link] = {}

    def add(self, message: Any, logged: int, static: bool) -> None:
        for stamped in message.transforms:
            child, parent = stamped.child_frame_id.lstrip("/"), stamped.header.frame_id.lstrip("/")
            if (child, parent) not in self._links:
                self._links[child, parent] = _Link(f"{parent} -> {child}", static, self._window)
                self._graph.add_transform(child, parent, self._links[child, parent])
            stamp = 0 if static else nanoseconds(stamped.header.stamp) or logged
            self._links[child, parent].timeline.add(Entry(stamp, logged, stamped.transform))

    def at(self, moment: Moment) -> Callable[[str, str], np.ndarray]:
        def target_from_source(target: str, source: str) -> np.ndarray:
            target, source = target.lstrip("/"), source.lstrip("/")
            if target == source:
                return np.eye(4)
            try:
                return self._graph.get_transform_at_time(source, target, moment)
            except KeyError:
                known = ", ".join(sorted(map(str, self._graph.nodes))) or "none"
                raise MissingTransformError(
                    f"TF does not join {source!r} to {target!r} (its frames: {known:.500})"
                ) from None

        return target_from_source
