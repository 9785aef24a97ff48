"""Training the paper's model."""

from itertools import chain, product
from pathlib import Path
from random import Random
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from tqdm import tqdm

from ovmono3d_core.detections import Detections
from ovmono3d_core.engines.weights import model_file, model_folder
from ovmono3d_core.errors import InputError
from ovmono3d_core.io.datasets import Dataset, Frame
from ovmono3d_core.io.label_files import explained
from ovmono3d_core.lift.paper import RELEASED_FILE, as_detections
from ovmono3d_core.networks import paper_weights
from ovmono3d_core.networks.paper_input import Fit, Shape, shape_of
from ovmono3d_core.networks.paper_lift import PaperLift
from ovmono3d_core.settings import Settings
from ovmono3d_core.training.feature_cache import FeatureCache
from ovmono3d_core.training.loss import cube_loss
from ovmono3d_core.training.recipe import TrainingRecipe
from ovmono3d_core.training.scoring import score
from ovmono3d_core.training.whole_frames import labels_of, picture_of, targets, true_cubes

_OF_SHAPE = {"size", "short_side", "channels", "head_width"}


class PaperOptions(Settings):
    backbone: str = Field("facebook/dinov2-base", description="A DINOv2, MAE, CLIP or DPT model.")
    size: int = Field(896, ge=1, description="Side of the square that the backbone sees.")
    short_side: int = Field(532, ge=1, description="Of the picture inside it, when running.")
    channels: int = Field(256, ge=1, le=4096, description="Of the feature pyramid.")
    head_width: int = Field(1024, ge=1, le=16384)
    short_sides: tuple[Annotated[int, Field(ge=1)], ...] = Field(
        (), description="Each training picture takes one of these in place of short_side."
    )
    mirror: bool = Field(True, description="Mirror half of the pictures.")
    boxes: int = Field(32, ge=1, le=1024, description="Drawn from the truths of each picture.")
    jitter: float = Field(0.12, ge=0, le=0.4, description="Most that an edge moves, as a share of the side.")
    cache_features: bool = Field(False, description="Run the backbone once for each picture, ahead of time.")


class _Losses(nn.Module):
    def __init__(self, network: PaperLift) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        network = self.network
        features = batch["features"].float() if "features" in batch else network.backbone(batch["pixels"])
        cubes, log_stds = network.lift(features, batch["boxes"], batch["intrinsics"])
        return {"cube": cube_loss(cubes, true_cubes(batch), log_stds).mean()}


def _first_network(options: PaperOptions, init: str) -> PaperLift:
    if not init:
        folder = model_folder(options.backbone, paper_weights.BACKBONES, "options.backbone")
        return paper_weights.from_backbone(folder, Shape(**options.model_dump(include=_OF_SHAPE)))
    if fixed := sorted(options.model_fields_set & {"backbone", *_OF_SHAPE}):
        raise InputError(f"options.{fixed[0]} cannot go with init, whose weights fix it")
    path = model_file(init, RELEASED_FILE, "init")
    return paper_weights.load(path, shape_of(path))


class PaperTask:
    def __init__(
        self, recipe: TrainingRecipe, frames: list[list[Frame]], cache: Path, device: torch.device
    ) -> None:
        with explained("options"):
            self._options = options = PaperOptions(**recipe.options)
        if options.cache_features and options.short_sides:
            raise InputError("options.short_sides cannot go with cache_features, which keeps one scale")
        self._network, self._frames, self._device = _first_network(options, recipe.init), frames, device
        self.model = _Losses(self._network)
        self._cache: FeatureCache | None = None
        self._cached: dict[tuple[Frame, bool], Path] = {}
        if options.cache_features:
            views = list(product(chain(*frames), {False, options.mirror}))
            Random().shuffle(views)  # so that several processes share the work
            self._cache = FeatureCache(self._network, cache, device, len(views))
            for view in tqdm(views, "features", disable=None, leave=False):
                self._cached[view] = self._cache.obtain(self._fit(view[0]).pixels(picture_of(*view)))

    def _fit(self, frame: Frame, short_side: int = 0) -> Fit:
        shape = self._network.shape
        return Fit.of(frame.camera.width, frame.camera.height, short_side or shape.short_side, shape.size)

    def example(self, source: int, index: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        frame, options = self._frames[source][index], self._options
        mirrored = options.mirror and bool(rng.integers(2))
        fit = self._fit(frame, int(rng.choice(options.short_sides or (0,))))
        K, truths = labels_of(frame, mirrored)
        # Jittered truths stand in for the foreground proposals of the paper's region proposal network.
        truths = truths[np.resize(rng.permutation(len(truths)), options.boxes)]
        sides = np.tile(truths.boxes2d[:, 2:] - truths.boxes2d[:, :2], 2)
        boxes = truths.boxes2d + sides * rng.uniform(-options.jitter, options.jitter, sides.shape)
        example = {"boxes": fit.boxes(boxes), "intrinsics": fit.intrinsics(K, len(boxes)), **targets(truths)}
        if path := self._cached.get((frame, mirrored)):
            return example | {"features": _read_features(path)}
        return example | {"pixels": fit.pixels(picture_of(frame, mirrored))}

    def save(self, path: Path) -> None:
        paper_weights.save(self._network, path, "paper", self._network.shape.model_dump_json())

    def evaluate(self, dataset: Dataset) -> dict[str, float]:
        """With the true 2D boxes."""
        return score(dataset, self._lift)

    def _lift(self, frame: Frame, truths: Detections) -> Detections:
        def tensor(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values).to(self._device)

        fit, network = self._fit(frame), self._network
        pixels = fit.pixels(frame.load_rgb())
        if self._cache:
            features = tensor(_read_features(self._cache.obtain(pixels))).float()
        else:
            features = network.backbone(tensor(pixels))
        boxes, intrinsics = fit.boxes(truths.boxes2d), fit.intrinsics(frame.camera.K, len(truths))
        cubes, log_stds = network.lift(features, tensor(boxes), tensor(intrinsics))
        outputs = [output.cpu().numpy() for output in (*cubes, log_stds)]
        return as_detections(frame.camera, truths.labels, truths.scores, truths.boxes2d, outputs)


def _read_features(path: Path) -> np.ndarray:
    with explained(f"{path} is damaged; delete it"):
        return np.load(path, mmap_mode="r").copy()
