"""A rendered scene as an image and its annotations in Omni3D's JSON."""

from typing import Any

import numpy as np
from scipy import ndimage

from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.boxes2d import box_areas
from ovmono3d_core.io.datasets.omni3d import to_omni3d
from ovmono3d_core.training.rendering.renderer import Rendering
from ovmono3d_core.training.rendering.scene import Scene

_FEWEST_PIXELS = 12
_IDS_A_FRAME = 256


def image_entry(number: int, file: str, kind: str, scene: Scene) -> dict[str, Any]:
    camera = scene.view.camera
    assert camera.ground is not None
    return {
        "id": number,
        "file_path": file,
        "scene": kind,
        "width": camera.width,
        "height": camera.height,
        "K": camera.K.tolist(),
        "up": camera.ground[:3].tolist(),
        "ground": camera.ground.tolist(),
    }


def annotations(
    number: int, scene: Scene, rendering: Rendering, category_ids: dict[str, int]
) -> list[dict[str, Any]]:
    counts = np.bincount(rendering.mask.ravel(), minlength=len(rendering.labelled) + 1)[1:]
    shown = np.flatnonzero(counts >= _FEWEST_PIXELS)
    if not len(shown):
        return []
    view, items = scene.view, [scene.items[index] for index in rendering.labelled[shown]]
    spans = ndimage.find_objects(rendering.mask)
    tight = np.array([(x.start, y.start, x.stop, y.stop) for y, x in (spans[index] for index in shown)])
    projected = rendering.projected[shown]
    cut = projected.clip(0, [view.camera.width, view.camera.height] * 2)
    boxes = Detections.without_covariance(
        [item.category for item in items],
        np.ones(len(items)),
        tight,
        view.seen(np.array([item.center for item in items])),
        np.array([item.size for item in items]),
        view.rotation @ np.array([item.rotation for item in items]),
    )
    dimensions, poses = to_omni3d(boxes)
    columns = {
        "id": number * _IDS_A_FRAME + shown,
        "category_name": np.array([item.category for item in items]),
        "category_id": np.array([category_ids[item.category] for item in items]),
        "asset": np.array([item.asset for item in items]),
        "behind_camera": boxes.centers[:, 2] <= 0,
        "center_cam": boxes.centers.round(4),
        "dimensions": dimensions.round(4),
        "R_cam": poses.round(6),
        "bbox2D_tight": tight,
        "bbox2D_proj": projected.round(1),
        "bbox2D_trunc": cut.round(1),
        "truncation": (1 - box_areas(cut) / box_areas(projected)).round(3),
        "visibility": (counts[shown] / np.maximum(rendering.areas[shown], counts[shown])).round(3),
        "segmentation_pts": counts[shown],
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [{"image_id": number, "valid3D": True, **dict(zip(columns, row, strict=True))} for row in rows]
