"""Training the scene model. A depth image teaches it far more than boxes alone."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from tqdm import tqdm

from ovmono3d_core.detections import Detections
from ovmono3d_core.engines.weights import model_folder
from ovmono3d_core.geometry.boxes2d import box_areas
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.crops import OUTSIDE
from ovmono3d_core.geometry.windows import Windows
from ovmono3d_core.io.datasets import Dataset, Frame
from ovmono3d_core.lift.scene import boxes_in, scene_inputs, scene_window
from ovmono3d_core.networks.crop_design import SCENE_MODEL, Design, read_design, weights_path
from ovmono3d_core.networks.scene import DEPTH_CELLS, SceneModel
from ovmono3d_core.training.crop_cache import TokenCache, read_example
from ovmono3d_core.training.crop_examples import relit
from ovmono3d_core.training.crop_styles import restyled
from ovmono3d_core.training.crop_task import fine_tuning_options, with_cuboids
from ovmono3d_core.training.loss import laplace_loss, weighted_mean
from ovmono3d_core.training.recipe import TrainingRecipe

_WINDOWS, _BOXES = 2, 24  # of a frame, and of a window
_SMALLEST_SIDE = 0.015  # of the window's
_BLIND_SHARE = 0.35  # of windows, in which gravity is not given


class SceneOptions(Design):
    cached_views: int = Field(
        0,
        ge=0,
        description="Freeze the backbone, and train the head on this many cached pairs of each frame.",
    )


class SceneLosses(nn.Module):
    """Errors are split into one that the whole scene shares and each box's own, so that both get a std."""

    def __init__(self, network: SceneModel) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        geometry, shown, mapped = batch["geometry"], batch["shown"], batch["mapped"]
        if (tokens := batch.get("tokens")) is None:
            tokens = self.network.tokens(restyled(batch["crops"]), geometry)
        with torch.autocast(tokens.device.type, enabled=False):
            (log_ranges, stds, scales), maps = self.network.estimate(tokens, geometry, batch["boxes"])
            log_map, map_stds = maps.flatten(2).unbind(1)
            errors, map_errors = log_ranges - batch["log_ranges"], scales[:, :1] + log_map - batch["log_map"]
            # The map's cells are many, and err together.
            precisions = torch.cat([shown / stds**2, mapped / map_stds**2 * _BOXES / mapped.shape[1]], dim=1)
            precisions = precisions.detach() + 1e-6
            shared = (precisions * torch.cat([errors, map_errors], dim=1)).sum(1) / precisions.sum(1)
            return {
                "ranges": weighted_mean(laplace_loss(errors - shared[:, None], stds.log()), shown),
                "map": weighted_mean(laplace_loss(map_errors - shared[:, None], map_stds.log()), mapped),
                "scale": 0.4 * laplace_loss(shared, scales[:, 1].log()).mean(),
            }


class SceneTask:
    def __init__(
        self, recipe: TrainingRecipe, frames: list[list[Frame]], cache: Path, device: torch.device
    ) -> None:
        start = weights_path(recipe.init) if recipe.init else None
        given = (
            fine_tuning_options(read_design(start, SCENE_MODEL), recipe.options) if start else recipe.options
        )
        options = SceneOptions(**given)
        self._design = design = Design(**options.model_dump(exclude={"cached_views"}))
        self._network = SceneModel(model_folder(design.backbone, ["dinov2"], "backbone"), design)
        if start:
            self._network.load(start)
        self.model, self._device = SceneLosses(self._network), device
        self._labelled = [[with_cuboids(frame)[:2] for frame in source] for source in frames]
        self._cached: dict[tuple[int, int], list[Path]] = {}
        if options.cached_views:
            tokens = TokenCache(self._network, cache, device)
            for source, rows in enumerate(self._labelled):
                for index, (frame, truths) in enumerate(tqdm(rows, "features", disable=None, leave=False)):
                    make = partial(self._fresh_example, source, index)
                    identity = SCENE_MODEL, frame.id, frame.name, truths.boxes2d.round().tolist()
                    views = range(options.cached_views)
                    self._cached[source, index] = [tokens.obtain(repr((identity, n)), make) for n in views]

    def example(self, source: int, index: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        if not self._cached:
            return self._fresh_example(source, index, rng)
        paths = self._cached[source, index]
        return read_example(paths[rng.integers(len(paths))])

    def _fresh_example(self, source: int, index: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        frame, truths = self._labelled[source][index]
        rgb, depth = frame.load_rgb(), frame.load_depth() if frame.load_depth else np.zeros((1, 1))
        rows = [example(rgb, depth, frame.camera, truths, self._design, rng) for _ in range(_WINDOWS)]
        return {name: np.stack([row[name] for row in rows]) for name in rows[0]}

    def save(self, path: Path) -> None:
        self._network.save(path)

    def evaluate(self, dataset: Dataset) -> dict[str, float]:
        """Given the true 2D boxes: median errors of range in percent, with and without the shared one."""
        errors = []
        for frame, truths, clear in map(with_cuboids, dataset.frames):
            if np.count_nonzero(clear) > 1:
                camera, window = frame.camera, scene_window(frame.camera)
                crops = window.crops(frame.load_rgb(), camera, self._design.side)
                inputs = (
                    crops,
                    *scene_inputs(window, camera, truths.tight_boxes2d[clear], clear.sum()).values(),
                )
                pixels, geometry, places = (torch.from_numpy(values).to(self._device) for values in inputs)
                found, _ = self._network.estimate(self._network.tokens(pixels, geometry), geometry, places)
                ranges = np.linalg.norm(truths.centers[clear], axis=1)
                errors.append(found.log_ranges[0].cpu().numpy() - np.log(ranges))
        parts = {"range_error": errors, "relative_error": [own - own.mean() for own in errors]}
        return {name: 100 * float(np.median(np.abs(np.concatenate(e)))) for name, e in parts.items() if e}


def example(
    rgb: np.ndarray,
    depth: np.ndarray,
    camera: Camera,
    truths: Detections,
    design: Design,
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """One window, as a narrower camera that may be mirrored or blind to gravity would see the frame."""
    size, seen_by = np.array([camera.width, camera.height]), camera
    if rng.random() < _BLIND_SHARE:
        seen_by = replace(camera, up=None, ground=None)
    sides = size * np.minimum(rng.uniform(0.6, 1.25) * rng.uniform(0.85, 1.15, 2), 1)
    corner = rng.random(2) * (size - sides)
    window = scene_window(seen_by, np.concatenate([corner, corner + sides]))
    window.frames[:, 0] *= rng.choice([-1, 1])

    tight = truths.tight_boxes2d
    boxes = tight + 0.04 * rng.standard_t(4, tight.shape).clip(-8, 8) * np.tile(
        tight[:, 2:] - tight[:, :2], 2
    )
    rows = np.flatnonzero(boxes_in(window, camera, boxes)[:, 2:].min(axis=1) > _SMALLEST_SIDE)
    rows = rows[np.argsort(rng.random(len(rows)) / box_areas(tight[rows]).clip(min=1) ** 0.25)][:_BOXES]
    log_ranges = np.zeros(_BOXES)
    log_ranges[: len(rows)] = np.log(np.linalg.norm(truths.centers[rows], axis=1).clip(min=0.01))

    plain = window.crops(rgb, camera, design.side)[0]
    ranges = _ranges(depth, camera, window, DEPTH_CELLS * design.cells)
    targets = {
        "log_ranges": log_ranges,
        "shown": np.arange(_BOXES) < len(rows),
        "log_map": np.log(np.where(ranges > 0, ranges, 1)),
        "mapped": ranges > 0,
    }
    return {
        "crops": np.where((plain == OUTSIDE).all(axis=2, keepdims=True), plain, relit(plain, rng)),
        **{name: row for name, (row,) in scene_inputs(window, seen_by, boxes[rows], _BOXES).items()},
    } | {name: values.astype(np.float32) for name, values in targets.items()}


def _ranges(depth: np.ndarray, camera: Camera, window: Windows, side: int) -> np.ndarray:
    """The range to the surface in each cell of a grid over the window, or 0."""
    rays = window.rays(side).reshape(-1, 3)
    shares = np.nan_to_num((camera.project(rays) + 0.5) / (camera.width, camera.height), nan=-1)
    inside = ((shares >= 0) & (shares < 1)).all(axis=1)
    columns, rows = (inside[:, None] * shares * depth.shape[::-1]).astype(int).T
    return inside * np.nan_to_num(depth[rows, columns]) * np.linalg.norm(rays, axis=1) / rays[:, 2]
