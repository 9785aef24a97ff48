"""The figures that are logged while training."""

from collections.abc import Callable
from dataclasses import replace

from ovmono3d_core.detections import Detections
from ovmono3d_core.evaluation.run import Run
from ovmono3d_core.evaluation.sources import EvalSettings, Recorded
from ovmono3d_core.io.datasets.frames import Dataset, Frame, Mapped
from ovmono3d_core.settings import DetectorSettings

_FIGURES = ("ap3d", "ap3d_min10", "ap3d_15", "ap3d_25", "ap3d_50", "ap2d", "center_error")


def score(dataset: Dataset, find: Callable[[Frame, Detections], Detections]) -> dict[str, float]:
    """`find` is given each frame that has true boxes inside it, and those boxes."""

    def predicted(frame: Frame) -> Frame:
        if frame.truths is None:
            return replace(frame, recorded=None)
        truths = frame.truths.boxes
        inside = truths.boxes2d.clip(0, (frame.camera.width, frame.camera.height) * 2)
        truths = truths[(inside[:, 2:] > inside[:, :2]).all(axis=1)]
        return replace(frame, recorded=find(frame, truths) if len(truths) else truths)

    scored = replace(dataset, frames=Mapped(predicted, dataset.frames))
    run = Run(scored, Recorded(""), DetectorSettings(score_threshold=0), EvalSettings())
    run.go()
    report = run.report()
    figures = {name: report.get(name) for name in _FIGURES}
    figures |= {f"ap3d_{group}": row["ap3d"] for group, row in report.get("groups", {}).items()}
    return {name: value for name, value in figures.items() if value is not None}
