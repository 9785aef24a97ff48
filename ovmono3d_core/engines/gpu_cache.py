"""Cache entries of the GPU backends, each checked against FP32 on the device that it is for."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ovmono3d_core.engines import cache, check
from ovmono3d_core.engines.gpu_views import RUNS_BEFORE_RECORDING
from ovmono3d_core.engines.interface import Backend, Candidates, View
from ovmono3d_core.engines.refusal import refuse

_FORMAT = 1  # raise it when the graphs or profiles that engines are built from change
REHEARSALS = RUNS_BEFORE_RECORDING + 1


def entry_for(home: Path, label: str, library_and_device: str) -> Path:
    return home / cache.entry_name(label, library_and_device, _FORMAT)


def refuse_if_wrong(backend: Backend) -> None:
    refuse(backend.folder, check.disagreement(backend) or check.disagreement(_SteadyState(backend)))


class _SteadyState:
    """Answers from the end of a batch, in a CUDA graph that was recorded on other pixels and prompts."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.name, self.precision = backend.name, backend.precision
        self.folder, self.warnings = backend.folder, backend.warnings

    def embed(self, ids: np.ndarray) -> np.ndarray:
        return self._backend.embed(ids)

    def find(self, rgb: np.ndarray, views: Sequence[View], queries: np.ndarray) -> list[Candidates]:
        batch = [views[0]._replace(right=views[0].right // 2), *views]
        for _ in range(REHEARSALS):
            self._backend.find(np.zeros_like(rgb), batch, -queries)
        return self._backend.find(rgb, batch, queries)[1:]
