"""Compiling takes many seconds, and loading compiled code a moment. A live camera must wait for neither."""

from functools import cache

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.tracking.frames import Frame
from ovmono3d_core.tracking.objects import Objects, report, to_rows
from ovmono3d_core.tracking.points import Points
from ovmono3d_core.tracking.poses import UNMOVED, Odometry, checked_pose


@cache
def warm_up() -> None:
    """Follow one object through two tiny frames, which calls each compiled function of a stream."""
    camera = Camera([[32, 0, 16], [0, 32, 16], [0, 0, 1]], 32, 32)
    gray = np.random.default_rng(0).integers(256, size=(32, 32), dtype=np.uint8)
    found = Detections.without_covariance([""], [1], [[8, 8, 24, 24]], [[0, 0, 2]], [[1, 1, 1]], [np.eye(3)])
    odometry, points, objects = Odometry(UNMOVED), Points(), Objects()

    first = Frame(gray, (1.0, 1.0), camera, 0.0, odometry.pose, odometry.rates)
    points.renew(first, found.boxes2d, first, found.boxes2d)
    objects.detect(to_rows(found), found.labels, first, points.pixels, None)

    odometry.advance(checked_pose(UNMOVED + 0.01 * np.eye(4, k=3)), 1.0)
    second = first._replace(seconds=1.0, pose=odometry.pose)
    objects.follow(points.follow(first, second), first, second)
    depths = points.depths(second)
    assert depths is not None
    objects.triangulate(second, points.pixels, depths)
    report(objects.shown(), second, UNMOVED)
