"""The 2D detector's own boxes on training frames, found once and cached frame by frame."""

import hashlib
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ovmono3d_core.cache import entry_name
from ovmono3d_core.detections import Detections
from ovmono3d_core.detector import Detector
from ovmono3d_core.io.datasets import Frame
from ovmono3d_core.io.outputs import atomic_output

_FORMAT = 1
_SETTINGS: dict[str, Any] = {"lifter": "prior", "score_threshold": 0.01, "max_detections": 50}


class DetectedBoxes:
    def __init__(self, cache: Path, detector: str) -> None:
        self._detector, self._folder = detector, cache / entry_name(f"boxes-{detector}", _FORMAT)

    def path(self, frame: Frame, truths: Detections) -> Path:
        identity = repr((frame.id, frame.name, truths.labels, truths.boxes2d.round().tolist()))
        return self._folder / f"{hashlib.sha256(identity.encode()).hexdigest()[:24]}.npy"

    def read(self, frame: Frame, truths: Detections) -> np.ndarray:
        """Rows of box, score and the first truth that has its label."""
        return np.load(self.path(frame, truths))

    def fill(self, labelled: Sequence[tuple[Frame, Detections]]) -> None:
        if not (missing := [pair for pair in labelled if not self.path(*pair).exists()]):
            return
        with closing(Detector(detector=self._detector, **_SETTINGS)) as detector:
            for frame, truths in tqdm(missing, "2D boxes", unit="frame", disable=None, leave=False):
                found = detector(frame.load_rgb(), frame.camera, prompts=sorted(set(truths.labels)))
                firsts = [truths.labels.index(label) for label in found.labels]
                rows = np.column_stack([found.boxes2d, found.scores, firsts])
                with atomic_output(self.path(frame, truths), (OSError,)) as partial:
                    np.save(partial, rows)
