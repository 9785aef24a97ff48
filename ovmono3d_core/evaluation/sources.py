"""Where a run's boxes come from. A source gives a frame's detections, or None if it skipped the frame."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, Protocol

import numpy as np
from pydantic import Field

from ovmono3d_core.detections import Detections
from ovmono3d_core.detector import Detector
from ovmono3d_core.errors import InputError
from ovmono3d_core.evaluation.figures import median
from ovmono3d_core.io.datasets.frames import Dataset, Frame
from ovmono3d_core.io.datasets.predictions import Predictions
from ovmono3d_core.prompts import prompt_key
from ovmono3d_core.settings import Settings


class EvalSettings(Settings):
    protocol: Literal["target-aware", "all-categories"] = Field(
        "target-aware", description="Prompt each image with the categories labelled in it, or with all."
    )
    limit: int | None = Field(None, ge=1, description="Stop after this many frames.")
    proximity: bool | None = Field(
        None,
        description="Excuse a box far from its category's labels, for data in which not everything is "
        "labelled. Unset: as Omni3D does, on SUN RGB-D and Objectron.",
    )
    use_up: bool = Field(True, description="Tell the detector which way is up, where the data says.")
    use_ground: bool = Field(True, description="Give the detector the ground plane, where there is one.")
    use_depth: bool = Field(True, description="Give the detector the depth image, where there is one.")


class Source(Protocol):
    def __call__(self, frame: Frame) -> Detections | None: ...

    def describe(self) -> dict:
        """The report's `protocol`, `source`, `notes` and, if a model ran, its `timing`."""


class Live:
    """The detector itself; or, given `boxes2d`, its lifter alone."""

    def __init__(
        self,
        detector: Detector,
        categories: Sequence[str],
        options: EvalSettings,
        boxes2d: "Stored | TrueBoxes | None" = None,
    ) -> None:
        self.detector, self.categories, self.options, self.boxes2d = detector, categories, options, boxes2d
        self.seconds: list[float] = []
        self.cues: set[str] = set()
        self.protocols: set[str] = set()

    def __call__(self, frame: Frame) -> Detections:
        options, camera = self.options, frame.camera
        if not options.use_ground or not options.use_up:
            camera = replace(camera, ground=None, up=camera.up if options.use_up else None)
        rgb = frame.load_rgb()
        depth = frame.load_depth() if frame.load_depth and options.use_depth else None
        cues = {"up": camera.up, "ground": camera.ground, "depth": depth}
        self.cues |= {name for name, cue in cues.items() if cue is not None}

        if self.boxes2d is not None:
            given = self.boxes2d(frame)
            inside = given.boxes2d.clip(0, (camera.width, camera.height) * 2)
            given = given[(inside[:, 2:] > inside[:, :2]).all(axis=1)]
            return self._timed(
                lambda: self.detector.lift(rgb, camera, given.boxes2d, given.labels, given.scores, depth)
            )
        if options.protocol == "target-aware" and frame.truths is not None:
            self.protocols.add("target-aware")
            present = set(map(prompt_key, frame.truths.boxes.labels))
            prompts = [name for name in self.categories if prompt_key(name) in present]
        else:
            self.protocols.add("all-categories")
            prompts = list(self.categories)
        return (
            self._timed(lambda: self.detector(rgb, camera, depth, prompts)) if prompts else Detections.empty()
        )

    def _timed(self, call: Callable[[], Detections]) -> Detections:
        started = time.perf_counter()
        found = call()
        self.seconds.append(time.perf_counter() - started)
        return found

    def describe(self) -> dict:
        detector = self.detector
        source = {
            "detector": detector.settings.detector,
            "lifter": detector.settings.lifter,
            "backend": detector.backend,
            "precision": detector.precision,
            "cues": sorted(self.cues),
        }
        # Unlabelled frames are prompted with everything, but they are not scored.
        protocol = "target-aware" if "target-aware" in self.protocols else "all-categories"
        notes = list(detector.warnings)
        if self.boxes2d is not None:
            given = self.boxes2d.describe()
            protocol, notes = "given 2D boxes", notes + given["notes"]
            source["detector"] = given["source"]["predictions"]
        return {"protocol": protocol, "source": source, "timing": timing(self.seconds), "notes": notes}


def timing(seconds: Sequence[float]) -> dict:
    """The report's figures, from the detector's time for each frame."""
    return {
        "frames": len(seconds),
        "median_ms": median(np.array(seconds), 1000),
        "p95_ms": 1000 * float(np.percentile(seconds, 95)) if seconds else None,
        "frames_per_second": len(seconds) / sum(seconds) if seconds else None,
    }


def _as_given(origin: str, notes: Sequence[str] = ()) -> dict:
    # Stored boxes are not filtered by protocol, since their prompts were chosen when they were made.
    return {"protocol": "as predicted", "source": {"predictions": origin}, "notes": list(notes)}


class TrueBoxes:
    def __call__(self, frame: Frame) -> Detections:
        return Detections.empty() if frame.truths is None else frame.truths.boxes

    def describe(self) -> dict:
        return _as_given("the true boxes")


class Recorded:
    """Predictions that were recorded with the frames. Frames that the node dropped are not scored."""

    def __init__(self, origin: str) -> None:
        self.origin = origin

    def __call__(self, frame: Frame) -> Detections | None:
        return frame.recorded

    def describe(self) -> dict:
        return _as_given(self.origin)


class Stored:
    def __init__(self, path: Path, dataset: Dataset, only_2d: bool = False) -> None:
        self.predictions, self.dataset, self.frames_asked = Predictions(path, dataset, only_2d), dataset, 0
        self.offset_unknown = False

    def __call__(self, frame: Frame) -> Detections:
        predictions = self.predictions
        found = predictions(frame)
        self.offset_unknown |= predictions.is_kitti and frame.kitti is None
        self.frames_asked += 1
        if self.frames_asked == self.dataset.length and 0 < predictions.image_count == len(
            predictions.unclaimed
        ):
            ours = frame.stem if predictions.is_kitti else str(frame.id)
            raise InputError(
                f"{predictions.path} is for none of the images of {self.dataset.name}: "
                f"it has {min(predictions.unclaimed)!r:.60} where the dataset has, for one, {ours!r:.60}"
            )
        return found

    def describe(self) -> dict:
        notes, unclaimed = [], self.predictions.unclaimed
        if unclaimed:
            notes.append(
                f"Predictions for {len(unclaimed)} of {self.predictions.image_count} images "
                f"(such as {min(unclaimed)!r:.60}) belong to no frame that was scored."
            )
        if self.offset_unknown:
            notes.append(
                "KITTI result files were read as being in each image's own optical frame. KITTI's own are "
                "6 cm to one side of it: score those against KITTI's folder."
            )
        return _as_given(str(self.predictions.path), notes)
