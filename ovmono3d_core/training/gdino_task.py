"""Training G-DINO-3D."""

from pathlib import Path

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from transformers.loss.loss_for_object_detection import generalized_box_iou

from ovmono3d_core.detections import Detections
from ovmono3d_core.engines.weights import model_folder
from ovmono3d_core.io.datasets import Dataset, Frame
from ovmono3d_core.io.label_files import explained
from ovmono3d_core.lift.paper import as_detections
from ovmono3d_core.networks import paper_weights
from ovmono3d_core.networks.cube_head import Cubes
from ovmono3d_core.networks.grounding_dino import Found
from ovmono3d_core.networks.grounding_dino_3d import GroundingDino3d, GroundingDinoOptions, in_fractions
from ovmono3d_core.networks.paper_input import stored_settings
from ovmono3d_core.training.loss import cube_loss
from ovmono3d_core.training.recipe import TrainingRecipe
from ovmono3d_core.training.scoring import score
from ovmono3d_core.training.whole_frames import labels_of, picture_of, targets, true_cubes

_NAME_WEIGHT, _L1_WEIGHT, _GIOU_WEIGHT = 2.0, 5.0, 2.0  # as the DETR family weighs them
_KEPT = 100


def _focal(right: Tensor, share: float) -> Tensor:
    """The focal loss of giving the right answer this probability."""
    return -share * (1 - right) ** 2 * right.clamp(min=1e-8).log()


class GroundingDinoLosses(GroundingDino3d):
    def __init__(self, options: GroundingDinoOptions, categories: list[str]) -> None:
        folder = model_folder(options.detector, ["grounding-dino"], "options.detector")
        super().__init__(folder, options.head_width)
        self.fine_tune, self.categories = options.fine_tune, categories
        self.detector.requires_grad_(options.fine_tune)

    def train(self, mode: bool = True) -> "GroundingDinoLosses":
        super().train(mode)
        self.detector.train(mode and self.fine_tune)  # a frozen one has no dropout
        return self

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """One picture at a time, since each has its own size and caption."""
        heights, widths, counts, lengths = batch["extents"].T.tolist()
        pictures = batch["pixels"].split([3 * h * w for h, w in zip(heights, widths, strict=True)])
        rows = torch.arange(len(batch["boxes"]), device=batch["boxes"].device).split(counts)
        totals: dict[str, Tensor] = {}
        for number, names in enumerate(batch["names"].split(lengths)):
            pixels = pictures[number].reshape(3, heights[number], widths[number])
            found = self.find(pixels, [self.categories[name] for name in names.tolist()])
            queries, losses = self.match(found, batch["boxes"][rows[number]], batch["labels"][rows[number]])
            cubes, log_stds = self.lift(found, queries, batch["intrinsics"][number], pixels)
            truth = Cubes(*(part[rows[number]] for part in true_cubes(batch)))
            losses["cube"] = cube_loss(cubes, truth, log_stds).sum()
            totals = {name: totals.get(name, 0) + loss for name, loss in losses.items()}
        return {name: total / len(batch["boxes"]) for name, total in totals.items()}

    def match(self, found: Found, boxes: Tensor, labels: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """A query for each truth, by the Hungarian method, and the summed 2D losses if they are trained."""
        absent = _focal(1 - found.scores, 0.75)
        corners = found.boxes.nan_to_num()  # a diverged run is for the trainer to report
        costs = {
            "name": _NAME_WEIGHT * (_focal(found.scores, 0.25) - absent)[:, labels].T,
            "box": _L1_WEIGHT * (boxes[:, None] - found.boxes).abs().sum(2),
            "overlap": _GIOU_WEIGHT * (1 - generalized_box_iou(boxes, corners)),
        }
        total = torch.stack(list(costs.values())).sum(0).detach().nan_to_num()
        truths, queries = (boxes.new_tensor(part).long() for part in linear_sum_assignment(total.cpu()))
        if not self.fine_tune:
            return queries, {}
        losses = {name: cost[truths, queries].sum() for name, cost in costs.items()}
        return queries, losses | {"name": losses["name"] + _NAME_WEIGHT * absent.sum()}


class GroundingDinoTask:
    def __init__(
        self, recipe: TrainingRecipe, frames: list[list[Frame]], cache: Path, device: torch.device
    ) -> None:
        with explained("options"):
            self._options = GroundingDinoOptions(**recipe.options)
        self._frames, self._device = frames, device
        labelled = (frame.truths.boxes for source in frames for frame in source if frame.truths)
        self.model = GroundingDinoLosses(
            self._options, sorted({n for boxes in labelled for n in boxes.labels})
        )
        if recipe.init:
            path = Path(recipe.init).expanduser()
            stored_settings(path, "gdino3d")
            self.model.load(path)

    def example(self, source: int, index: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        frame, categories = self._frames[source][index], self.model.categories
        mirrored = self._options.mirror and bool(rng.integers(2))
        K, truths = labels_of(frame, mirrored)
        truths = truths[: self.model.detector.model.config.num_queries]
        assert frame.truths is not None
        absent = [name for name in categories if name not in frame.truths.boxes.labels]
        names = [*dict.fromkeys(truths.labels), *rng.permutation(absent)[: self._options.absent_names]]
        rng.shuffle(names)
        pixels = self.model.detector.pixels(picture_of(frame, mirrored)).numpy()
        intrinsics, extent = in_fractions(K, frame.camera)
        return {
            "boxes": (truths.boxes2d / extent).astype(np.float32),
            "labels": np.array([names.index(label) for label in truths.labels]),
            **targets(truths),
            "names": np.array([categories.index(name) for name in names]),
            "pixels": pixels.ravel(),
            "intrinsics": intrinsics[None],
            "extents": np.array([[*pixels.shape[1:], len(truths), len(names)]]),
        }

    def save(self, path: Path) -> None:
        paper_weights.save(self.model, path, "gdino3d", self._options.model_dump_json())

    def evaluate(self, dataset: Dataset) -> dict[str, float]:
        """With its own 2D boxes, target-aware."""
        return score(dataset, self._detect)

    def _detect(self, frame: Frame, truths: Detections) -> Detections:
        names, (intrinsics, extent) = sorted(set(truths.labels)), in_fractions(frame.camera.K, frame.camera)
        pixels = self.model.detector.pixels(frame.load_rgb()).to(self._device)
        found = self.model.find(pixels, names)
        scores, best = found.scores.max(dim=1)
        kept = scores.argsort(descending=True)[:_KEPT]
        cubes, log_stds = self.model.lift(found, kept, pixels.new_tensor(intrinsics), pixels)
        scores, boxes, *outputs = (
            part.cpu().numpy() for part in (scores[kept], found.boxes[kept].clamp(0, 1), *cubes, log_stds)
        )
        labels = [names[name] for name in best[kept].tolist()]
        return as_detections(frame.camera, labels, scores, boxes * extent, outputs)
