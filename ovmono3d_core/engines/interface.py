"""What every backend offers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from ovmono3d_core.detect.views import Candidates, View

__all__ = ["Backend", "Candidates", "View"]


class Backend(Protocol):
    name: str
    precision: str
    folder: Path  # its cache entry, which also holds the graphs' `COMPANIONS`
    warnings: list[str]

    def embed(self, ids: np.ndarray) -> np.ndarray:
        """Token ids (BxL) to unit embeddings. May be called while `find` runs on another thread."""

    def find(self, rgb: np.ndarray, views: Sequence[View], queries: np.ndarray) -> list[Candidates]:
        """The candidates of each view, scored against unit queries (QxD)."""
