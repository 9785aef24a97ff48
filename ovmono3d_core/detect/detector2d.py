"""What every 2D detector offers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ovmono3d_core.detect.owl import OwlDetector, network_specs
from ovmono3d_core.detect.views import Candidates, Layout, View
from ovmono3d_core.engines.weights import OWL_KINDS, model_type
from ovmono3d_core.settings import DetectorSettings


class Detector2D(Protocol):
    backend: str
    precision: str
    warnings: list[str]
    folder: Path  # a cache entry of this model
    layout: Layout

    def queries(self, prompts: Sequence[str], negatives: Sequence[str]) -> Any:
        """What `find` needs of the prompts. Candidates number them, and then the negative ones."""

    def encode(self, phrases: Sequence[str]) -> np.ndarray:
        """Vectors whose product, at most 1, is larger for names of like things."""

    def find(self, rgb: np.ndarray, views: Sequence[View], queries: Any) -> list[Candidates]:
        """The candidates of each view of an upright picture. Several threads may call it."""


def open_detector2d(settings: DetectorSettings) -> Detector2D:
    # Only the OWL family is exported, and once it is, a start needs nothing but our own cache.
    exported = any(network_specs(settings.detector)[0].home(settings.cache_dir).glob("*/layout.json"))
    if exported or model_type(settings.detector, (*OWL_KINDS, "grounding-dino"), "detector") in OWL_KINDS:
        return OwlDetector(settings)
    from ovmono3d_core.detect.grounding_dino import GroundingDinoDetector

    return GroundingDinoDetector(settings)
