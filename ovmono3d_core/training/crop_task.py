"""Training the fast model."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from tqdm import tqdm

from ovmono3d_core.detections import Detections
from ovmono3d_core.engines.weights import model_folder
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.windows import Windows
from ovmono3d_core.io.datasets import Dataset, Frame
from ovmono3d_core.lift.head import head_alone, network_inputs
from ovmono3d_core.networks.crop_design import Design, Estimates, read_design, weights_path
from ovmono3d_core.networks.crop_lift import CropLift
from ovmono3d_core.settings import DetectorSettings
from ovmono3d_core.training.crop_boxes import DetectedBoxes
from ovmono3d_core.training.crop_cache import TokenCache, read_example
from ovmono3d_core.training.crop_examples import TRUTH, WEIGHT, candidates, example
from ovmono3d_core.training.crop_loss import CropLosses
from ovmono3d_core.training.data import learnable
from ovmono3d_core.training.recipe import TrainingRecipe
from ovmono3d_core.training.scoring import score

_BALANCE, _FEW = 0.3, 50  # within a frame, a rare category is cropped more often than a common one


class CropOptions(Design):
    detector: str = Field(DetectorSettings().detector, description="Its boxes are trained on.")
    detected_frames: int = Field(
        5000,
        ge=0,
        description="It is run on this many frames of each source. The rest use their labels' boxes.",
    )
    dropout: float = Field(0.1, ge=0, lt=1, description="In the head.")
    hidden_share: float = Field(
        0.0, ge=0, le=1, description="Of crops, in which part of the object is hidden."
    )
    restyle: bool = Field(False, description="Vary each crop's texture and light. Not with cached_views.")
    fronts: bool | Literal["only"] = Field(
        False,
        description="Learn front from back; the labels' x axes must point forwards. only: and nothing else.",
    )
    cached_views: int | tuple[int, ...] = Field(
        0,
        description="Freeze the backbone, and train the head on this many cached examples of each frame: "
        "one number, or one for each source. Each takes about 0.6 MB.",
    )


def fine_tuning_options(start: Design, options: dict) -> dict:
    """Fine-tuned weights are bound by the terms of both the new data and the starting weights."""
    terms = options.get("terms") or "They were fine-tuned, so the terms of that data apply."
    inherited = (
        f' So do those of the starting weights: "{start.terms}"' if start.terms not in ("", terms) else ""
    )
    return dict(start) | options | {"terms": f"{terms}{inherited}"}


class CropTask:
    def __init__(
        self, recipe: TrainingRecipe, frames: list[list[Frame]], cache: Path, device: torch.device
    ) -> None:
        start = weights_path(recipe.init) if recipe.init else None
        given = fine_tuning_options(read_design(start), recipe.options) if start else recipe.options
        self._options = options = CropOptions(**given)
        self._design = Design(**{name: getattr(options, name) for name in Design.model_fields})
        folder = model_folder(options.backbone, ["dinov2"], "backbone")
        self._network = CropLift(folder, self._design, options.dropout)
        if start:
            self._network.load(start)
        if options.fronts == "only":
            self._network.requires_grad_(False)
        self.model, self._device = CropLosses(self._network, options.restyle, bool(options.fronts)), device

        self._labelled = [[with_cuboids(frame) for frame in source] for source in frames]
        self._counts = [
            Counter(name for _, boxes, _ in rows for name in boxes.labels) for rows in self._labelled
        ]
        self._boxes = DetectedBoxes(cache, options.detector)
        self._boxes.fill([row[:2] for source in self._labelled for row in source[: options.detected_frames]])

        self._cached: list[list[list[Path]]] = []
        if options.cached_views:
            self._cache_tokens(TokenCache(self._network, cache, device))

    def _cache_tokens(self, tokens: TokenCache) -> None:
        views = self._options.cached_views
        counts = views if isinstance(views, tuple) else [views] * len(self._labelled)
        if len(counts) != len(self._labelled) or min(counts) < 1:
            raise InputError("options.cached_views must be a positive number, or one for each source")
        for source, (rows, count) in enumerate(zip(self._labelled, counts, strict=True)):
            self._cached.append([])
            for index, (frame, truths, _) in enumerate(tqdm(rows, "features", disable=None, leave=False)):
                is_detected = index < self._options.detected_frames
                identity = self._boxes.path(frame, truths).name, is_detected, self._options.hidden_share
                make = partial(self._fresh_example, source, index)
                self._cached[-1].append([tokens.obtain(repr((identity, n)), make) for n in range(count)])

    def example(self, source: int, index: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        if not self._cached:
            return self._fresh_example(source, index, rng)
        paths = self._cached[source][index]
        return read_example(paths[rng.integers(len(paths))])

    def _fresh_example(self, source: int, index: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        frame, truths, clear = self._labelled[source][index]
        detected = self._boxes.read(frame, truths) if index < self._options.detected_frames else np.zeros(0)
        choices = candidates(truths, clear, detected)
        counts = np.array([self._counts[source][label] for label in truths.labels])
        choices[:, WEIGHT] *= np.maximum(counts, _FEW)[choices[:, TRUTH].astype(int)] ** -_BALANCE
        return example(
            frame.load_rgb(), frame.camera, truths, choices, self._design, rng, self._options.hidden_share
        )

    def save(self, path: Path) -> None:
        self._network.save(path)

    def evaluate(self, dataset: Dataset) -> dict[str, float]:
        """The head alone, given the true 2D boxes. Errors are medians, in percent of the range."""
        errors: list[float] = []

        def find(frame: Frame, truths: Detections) -> Detections:
            windows = Windows.around(frame.camera, truths.boxes2d)
            inputs = network_inputs(frame.load_rgb(), frame.camera, windows, self._design).values()
            outputs = self._network(*(torch.from_numpy(values).to(self._device) for values in inputs))
            estimates = Estimates(*(output.cpu().numpy() for output in outputs))
            distances = (truths.centers * windows.frames[:, 2]).sum(axis=1)
            voted = np.exp(estimates.cube_depths[:, 0])
            errors.extend(np.abs(voted[distances > 0] / distances[distances > 0] - 1))
            scores = 1 / (1 + np.exp(estimates.log_stds[:, :, 1].min(axis=1)))
            cuboids = head_alone(estimates, windows)
            return Detections.without_covariance(truths.labels, scores, truths.boxes2d, *cuboids)

        return score(dataset, find) | {"cube_depth_error": 100 * float(np.median(errors))}


def with_cuboids(frame: Frame) -> tuple[Frame, Detections, np.ndarray]:
    """The frame, its truths that have a cuboid, and which of those are clearly seen."""
    assert frame.truths is not None
    boxes = frame.truths.boxes
    solid = boxes.sizes.all(axis=1)
    return frame, boxes if solid.all() else boxes[solid], learnable(frame)[solid]
