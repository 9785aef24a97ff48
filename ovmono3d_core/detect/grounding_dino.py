"""Grounding DINO as a `Detector2D`.

It runs on torch. Its text and image sides are fused in every layer, so there is no text-free image
network to compile, and its results are reported to go wrong in FP16.
"""

import logging
from collections.abc import Sequence

import numpy as np
import torch

from ovmono3d_core.detect.owl import network_specs
from ovmono3d_core.detect.spelling import encode_spelling
from ovmono3d_core.detect.views import Candidates, Layout, View
from ovmono3d_core.engines.gpu import has_gpu
from ovmono3d_core.engines.torch.device import one_at_a_time, torch_device
from ovmono3d_core.engines.weights import model_folder
from ovmono3d_core.errors import InputError
from ovmono3d_core.networks.crop_design import stored_kind, weights_path
from ovmono3d_core.networks.grounding_dino import Caption, GroundingDino
from ovmono3d_core.networks.grounding_dino_3d import GroundingDino3d, stored_options
from ovmono3d_core.prompts import prompt_key
from ovmono3d_core.settings import DetectorSettings

log = logging.getLogger(__name__)


def _network(settings: DetectorSettings) -> GroundingDino:
    """G-DINO-3D's weights hold the detector that they were trained with, which may have been fine-tuned."""
    folder, path = model_folder(settings.detector, ["grounding-dino"]), weights_path(settings.weights)
    is_3d = settings.lifter == "lift" and stored_kind(settings.weights) == "gdino3d"
    if not is_3d or (options := stored_options(path)).detector != settings.detector:
        return GroundingDino(folder)
    whole = GroundingDino3d(folder, options.head_width)
    whole.load(path)
    return whole.detector


class GroundingDinoDetector:
    backend, precision = "torch", "fp32"

    def __init__(self, settings: DetectorSettings) -> None:
        for name in ("backend", "precision"):
            if getattr(settings, name) not in ("auto", getattr(self, name)):
                raise InputError(
                    f"{name} {getattr(settings, name)} cannot be had with {settings.detector}: "
                    "Grounding DINO fuses text and image in every layer, and runs only on torch in fp32"
                )
        self._device = torch_device(settings)
        self._network = _network(settings).to(self._device)
        self.folder = network_specs(settings.detector)[0].home(settings.cache_dir) / self.backend
        self.layout = Layout(self._network.longest_side, 1, self._network.context)
        self.warnings = []
        if self._device == "cpu" and has_gpu():
            self.warnings = ["This machine has an NVIDIA GPU, but torch finds none and runs on the CPU"]
            log.warning(*self.warnings)
        log.info("Running %s on torch in fp32 (Grounding DINO has no other backend)", settings.detector)

    def queries(self, prompts: Sequence[str], negatives: Sequence[str]) -> list[Caption]:
        return self._network.captions([prompt_key(prompt) for prompt in (*prompts, *negatives)])

    def encode(self, phrases: Sequence[str]) -> np.ndarray:
        return encode_spelling(phrases)

    @one_at_a_time()
    @torch.no_grad()
    def find(self, rgb: np.ndarray, views: Sequence[View], queries: list[Caption]) -> list[Candidates]:
        """One pass for each view and caption."""
        candidates = []
        for view in views:
            region = rgb[view.top : view.bottom, view.left : view.right]
            pixels = self._network.pixels(region)[None].to(self._device)
            parts = []
            for caption in queries:
                found = self._network(pixels, caption)
                scores, names = found.scores[0].max(dim=1)
                parts.append((found.boxes[0], scores, caption.first + names))
            boxes, scores, names = (torch.cat(part).cpu().numpy() for part in zip(*parts, strict=True))
            candidates.append(Candidates(boxes * (2 * [view.width, view.height]), scores, names))
        return candidates
