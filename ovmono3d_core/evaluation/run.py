"""One pass over a dataset, and its report."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import islice

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.errors import InputError
from ovmono3d_core.evaluation.kitti_ap import kitti_figures
from ovmono3d_core.evaluation.scores import Scores
from ovmono3d_core.evaluation.sources import EvalSettings, Source
from ovmono3d_core.evaluation.table import Outcome
from ovmono3d_core.geometry.ground import UPRIGHT
from ovmono3d_core.io.datasets.frames import Dataset
from ovmono3d_core.io.datasets.predictions import Writer
from ovmono3d_core.io.progress import progress_bar
from ovmono3d_core.prompts import prompt_key
from ovmono3d_core.settings import DetectorSettings

REPORT_VERSION = 1
_ROADSIDE_NOTE = (
    "Roadside AP is plain KITTI IoU in the pitched camera frame, with no region mask and no distance limit. "
    "Rope is 0.8 AP + 0.2 mean(ACS, AOS, AAS, AGS), with AOS = (3 + cos d) / 4."
)
_CONES_NOTE = "Found and the errors leave out traffic cones, except in the cones' own row."
_FEW_TRUTHS_NOTE = "KITTI's AP cannot reach 100 with 40 truths or fewer: N of them give at most (N - 1) / 40."


def categories_to_score(dataset: Dataset, settings: DetectorSettings) -> list[str]:
    """The prompts if there are any, else all that the dataset labels."""
    return list({prompt_key(name): name for name in settings.prompts or dataset.categories}.values())


def for_average_precision(settings: DetectorSettings) -> DetectorSettings:
    """Settings that keep weak boxes, which AP needs.

    `Run` applies the thresholds later, for the plain figures.
    """
    return settings.replace(score_threshold=0, prompt_thresholds={})


class Run:
    """Scores a source on a dataset. If `go` is interrupted, the frames so far still make a report."""

    def __init__(
        self, dataset: Dataset, source: Source, settings: DetectorSettings, options: EvalSettings
    ) -> None:
        self.dataset, self.source, self.settings, self.options = dataset, source, settings, options
        self.categories = categories_to_score(dataset, settings)
        self.outcomes: dict[int, Outcome] = {}  # by place in the dataset
        self.frames_read = 0
        self.stopped_by: str | None = None

    def go(self, writers: Sequence[Writer] = ()) -> None:
        count = min(self.dataset.length, self.options.limit or self.dataset.length)
        frames = islice(self.dataset.frames, self.options.limit)
        try:
            for place, frame in enumerate(progress_bar(frames, total=count)):
                found = self.source(frame)
                self.frames_read += 1
                if found is None:
                    continue
                proximity = frame.proximity if self.options.proximity is None else self.options.proximity
                self.outcomes[place] = Outcome(
                    found, self._kept(found), frame.truths, frame.camera.height, proximity, frame.kitti
                )
                for write in writers:
                    write(frame, found)
        except BaseException as error:
            self.stopped_by = str(error) or type(error).__name__
            raise
        if not self.outcomes:
            raise InputError(f"no frame of {self.dataset.name} has predictions to score")

    def _kept(self, found: Detections) -> np.ndarray:
        return found.scores >= self.settings.thresholds(found.labels)

    @cached_property
    def labelled(self) -> dict[int, Outcome]:
        return {place: outcome for place, outcome in self.outcomes.items() if outcome.truths is not None}

    @cached_property
    def scores(self) -> Scores | None:
        return Scores(list(self.labelled.values()), self.categories) if self.labelled else None

    def report(self) -> dict:
        """Plain data, ready for JSON."""
        outcomes, described = list(self.outcomes.values()), self.source.describe()
        notes = [*self.dataset.notes, *described.pop("notes")]
        counts = Counter(
            outcome.found.labels[row] for outcome in outcomes for row in np.flatnonzero(outcome.kept).tolist()
        )
        report = {
            "version": REPORT_VERSION,
            "stopped_by": self.stopped_by,
            "data": {
                "path": self.dataset.name,
                "format": self.dataset.format,
                "frames": self.dataset.length,
                "frames_read": self.frames_read,
                "frames_predicted": len(outcomes),
                "frames_scored": len(self.labelled),
                "frames_with_proximity_rule": sum(outcome.proximity for outcome in outcomes),
                "categories": self.categories,
            },
            **described,
            "settings": self.settings.model_dump() | self.options.model_dump(),
            "counts": dict(counts.most_common()),
        }
        if self.scores is not None:
            report |= self.scores.figures()
            notes += self._unscored_labels(outcomes) + [_CONES_NOTE] * (not self.scores.errors.pooled.all())
        if lines := [outcome.kitti for outcome in outcomes if outcome.kitti is not None]:
            roadside = not np.array_equal(lines[0].up, UPRIGHT)
            report["kitti"] = rows = kitti_figures(outcomes, self.categories, roadside)
            notes += [_ROADSIDE_NOTE] * roadside
            notes += [_FEW_TRUTHS_NOTE] * any(0 < n <= 40 for row in rows for n in row["truths"].values())
        return report | {"notes": notes}

    def _unscored_labels(self, outcomes: list[Outcome]) -> list[str]:
        known = set(map(prompt_key, self.categories))
        labels = {label for outcome in outcomes for label in outcome.found.labels}
        unscored = sorted(label for label in labels if prompt_key(label) not in known)
        note = f"Predicted, but not among the categories scored: {', '.join(unscored):.200}."
        return [note] if unscored else []
