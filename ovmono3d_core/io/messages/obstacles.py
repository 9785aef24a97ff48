"""PointCloud2s for costmaps: the surfaces of cuboids, and a ring that clears the old ones."""

from typing import Any

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.ground import level_axes
from ovmono3d_core.io.messages.images import byte_array
from ovmono3d_core.io.messages.types import Make

POINT_BUDGET = 100_000
_FLOAT32 = 7
_RING_RADIUS, _RING_POINTS = 20.0, 4096  # enough rays to cross every 2.5 cm cell within 6 m
_ACROSS, _ALONG, _NORMALS = ([(face // 2 + turn) % 3 for face in range(6)] for turn in range(3))
_ENDS = np.array([0, 1] * 3)[:, None]


def surface_points(found: Detections, spacing: float) -> np.ndarray:
    """Nx3, at most `spacing` apart, unless that would take over about `POINT_BUDGET` points."""
    area = 2 * (found.sizes * np.roll(found.sizes, 1, axis=1)).sum()
    spacing = max(spacing, np.sqrt(area / POINT_BUDGET), 4 * found.sizes.sum() / POINT_BUDGET)
    # Six faces of each box: a corner, two edges from it, and how many points lie along each.
    edges = (found.rotations * found.sizes[:, None]).swapaxes(1, 2)
    counts = np.maximum(np.ceil(found.sizes / spacing).astype(int), 1) + 1
    first = (found.centers - edges.sum(axis=1) / 2)[:, None]
    starts = (first + edges[:, _NORMALS] * _ENDS).reshape(-1, 3)
    steps = edges / (counts - 1)[..., None]
    # Each face is lines of points.
    lines, faces = _numbered(counts[:, _ACROSS].ravel())
    starts = starts[faces] + lines[:, None] * steps[:, _ACROSS].reshape(-1, 3)[faces]
    places, lines = _numbered(counts[:, _ALONG].ravel()[faces])
    return starts.take(lines, axis=0) + places[:, None] * steps[:, _ALONG].reshape(-1, 3)[faces].take(
        lines, axis=0
    )


def _numbered(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For groups of these sizes, end to end: each member's place in its group, and that group."""
    groups = np.repeat(np.arange(len(counts)), counts)
    return np.arange(len(groups)) - (counts.cumsum() - counts)[groups], groups


def obstacles_message(make: Make, header: Any, found: Detections, spacing: float = 0.05) -> Any:
    return _cloud_message(make, header, surface_points(found, spacing))


def clearing_message(make: Make, header: Any, up: np.ndarray) -> Any:
    """A wide level ring around the origin of the header's frame, in which `up` is a unit vector.

    A costmap's obstacle layer clears only along rays to points, and then marks. With this to clear,
    the layer holds just the obstacles that were sent last.
    """
    angles = np.linspace(0, 2 * np.pi, _RING_POINTS, endpoint=False)
    ring = np.column_stack([np.cos(angles), np.sin(angles)]) @ level_axes(up).T[:2]
    return _cloud_message(make, header, _RING_RADIUS * ring)


def _cloud_message(make: Make, header: Any, points: np.ndarray) -> Any:
    points = points.astype("<f4")
    fields = [
        make("sensor_msgs/msg/PointField", name=name, offset=4 * column, datatype=_FLOAT32, count=1)
        for column, name in enumerate("xyz")
    ]
    return make(
        "sensor_msgs/msg/PointCloud2",
        header=header,
        height=1,
        width=len(points),
        fields=fields,
        point_step=12,
        row_step=points.nbytes,
        data=byte_array(points),
        is_dense=True,
    )
