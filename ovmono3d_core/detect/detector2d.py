"""What every 2D detector offers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ovmono3d_core.detect.text import TextEncoder
from ovmono3d_core.engines.backends import open_backend
from ovmono3d_core.engines.graphs import Layout, model_home
from ovmono3d_core.engines.interface import Candidates, View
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

    def find(self, rgb: np.ndarray, views: Sequence[View], queries: Any) -> list[Candidates]: ...


class OwlDetector:
    def __init__(self, settings: DetectorSettings) -> None:
        backend = open_backend(settings)
        self.backend, self.precision, self.warnings = backend.name, backend.precision, backend.warnings
        self.folder, self.layout = backend.folder, Layout.read(backend.folder)
        text = TextEncoder(backend)
        self.queries, self.encode, self.find = text.queries_with_negatives, text.encode, backend.find


def open_detector2d(settings: DetectorSettings) -> Detector2D:
    # Only the OWL family is exported, and once it is, a start needs nothing but our own cache.
    exported = any(model_home(settings.detector, settings.cache_dir).glob("*/layout.json"))
    if exported or model_type(settings.detector, (*OWL_KINDS, "grounding-dino"), "detector") in OWL_KINDS:
        return OwlDetector(settings)
    from ovmono3d_core.detect.grounding_dino import GroundingDinoDetector

    return GroundingDinoDetector(settings)
