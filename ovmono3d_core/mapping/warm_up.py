"""Compiles or loads the map's code before a live camera needs it."""

from functools import cache

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.boxes2d import box_iou
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.mapping.association import candidate_pairs
from ovmono3d_core.mapping.store import Store
from ovmono3d_core.tracking import Tracks


@cache
def warm_up() -> None:
    """Observe one object, and call each other compiled function that a map uses."""
    camera, store = Camera(np.eye(3), 2, 2), Store(1)
    found = Detections.without_covariance([""], [1], [[0, 0, 1, 1]], [[0, 0, 2]], [[1, 1, 1]], [np.eye(3)])
    tracks = Tracks(found, [1], np.zeros((1, 3)), found.covariances, thumbnail=np.zeros((2, 2), np.uint8))
    seen = store.observations(tracks, camera, np.eye(4), 0.0, 0.0)
    candidate_pairs(seen, store.index.around(np.zeros(3), 0.0))
    box_iou(found.boxes2d, found.boxes2d)
    camera.rays(np.zeros(2))
