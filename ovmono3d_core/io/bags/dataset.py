"""A bag as a dataset to score: its images, with truth and recorded predictions matched by stamp."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from ovmono3d_core.detections import Detections
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.cuboid import outlines
from ovmono3d_core.io.bags import notes
from ovmono3d_core.io.bags.frames import WINDOW, BagFrame, BagFrames
from ovmono3d_core.io.bags.reader import DETECTIONS, DETECTIONS_2D, Bag
from ovmono3d_core.io.bags.topics import TopicSettings
from ovmono3d_core.io.bags.transforms import MissingTransformError
from ovmono3d_core.io.datasets.frames import Dataset, Frame, Truths
from ovmono3d_core.io.label_files import explained
from ovmono3d_core.io.messages.detections import boxes_from_message, detections_from_message
from ovmono3d_core.io.messages.frame_settings import FrameSettings
from ovmono3d_core.prompts import prompt_key
from ovmono3d_core.settings import CameraSettings, Settings

log = logging.getLogger(__name__)


class TruthSettings(Settings):
    """Which of a bag's Detection3DArray topics to score, and against what."""

    truth_topic: str = Field("", description="The true boxes, in any TF frame.")
    prediction_topic: str = Field("", description="Recorded boxes to score in place of running the detector.")
    stamp_tolerance: float = Field(
        0.01, ge=0, le=10, description="Largest gap between the stamps of an image and its boxes (seconds)."
    )


def open_bag_dataset(
    bag: Bag | Path | str,
    labels: TruthSettings,
    topics: TopicSettings,
    camera: CameraSettings,
    frames: FrameSettings,
) -> Dataset:
    """A bag's frames with their truth.

    A frame with no truth near its stamp has `truths` None, and one with no prediction has `recorded` None.
    What a cut bag has lost is logged, and is among the dataset's notes.
    """
    path, bag = (bag.path, bag) if isinstance(bag, Bag) else (bag, Bag(bag))
    losses = (f"{bag.loss}.",) * bool(bag.loss)
    for loss in losses:
        log.warning("%s", loss)
    converted = {notes.DATASET_TOPIC, notes.FRAME_TOPIC, notes.TRUTH_TOPIC} <= set(bag.types)
    truth = labels.truth_topic or (notes.TRUTH_TOPIC if converted else "")
    truth, predictions = (
        topic and bag.named(topic, DETECTIONS) for topic in (truth, labels.prediction_topic)
    )
    converted = converted and truth == notes.TRUTH_TOPIC
    if converted and notes.DEPTH_TOPIC in bag.types and not topics.depth_topic:
        topics = topics.replace(depth_topic=notes.DEPTH_TOPIC)
    # Scoring is in the optical frame. An output frame would only lose the images that TF does not cover.
    bag_frames = BagFrames(bag, topics, camera, frames.replace(target_frame=""))
    stream = _Frames(bag_frames, truth, predictions, converted, labels.stamp_tolerance)
    if not converted:
        return Dataset(str(path), "bag", _categories(bag, truth), stream, bag_frames.length, notes=losses)
    record = bag.first(notes.DATASET_TOPIC)
    with explained(bag.place(record)):
        note = notes.read_note(bag.message(record).data)
        categories, numbers, remarks = tuple(note["categories"]), note["category_ids"], tuple(note["notes"])
    return Dataset(str(path), "bag", categories, stream, bag_frames.length, numbers, remarks + losses)


def _categories(bag: Bag, truth_topic: str) -> tuple[str, ...]:
    names: set[str] = set()
    for record in bag.records([truth_topic]):
        with explained(bag.place(record)):
            for detection in bag.message(record).detections:
                names.update(result.hypothesis.class_id for result in detection.results)
    return tuple(sorted(set(map(prompt_key, names))))


@dataclass(frozen=True)
class _Frames:
    bag_frames: BagFrames
    truth_topic: str
    prediction_topic: str
    converted: bool
    tolerance: float

    def __iter__(self) -> Iterator[Frame]:
        bag = self.bag_frames.bag
        matched = dict.fromkeys(filter(None, (self.truth_topic, self.prediction_topic)), 0)
        extras = [notes.FRAME_TOPIC] * self.converted
        extras += {f"{self.prediction_topic}_2d"} & set(bag.topics(DETECTIONS_2D))
        uncovered = ""
        for number, source in enumerate(self.bag_frames.read([*matched, *extras])):
            try:
                boxes = {topic: self._boxes(source, topic) for topic in matched}
            except MissingTransformError as error:
                uncovered = f"{source.place}: {error}"
                continue
            for topic in matched:
                matched[topic] += boxes[topic] is not None
            with explained(source.place):
                frame = self._frame(
                    number, source, boxes.get(self.truth_topic), boxes.get(self.prediction_topic)
                )
            yield frame

        for topic, count in matched.items():
            if not count:
                raise InputError(
                    uncovered
                    or f"{bag.path}: no message on {topic} is stamped within {self.tolerance:g} s of an "
                    f"image (see --stamp-tolerance) and recorded within {WINDOW / 1e9:g} s of it"
                )
            if count < self.bag_frames.length:
                log.warning("%d of %d frames have boxes on %s", count, self.bag_frames.length, topic)
        if uncovered:
            log.warning("frames whose boxes TF does not cover were left out, such as %s", uncovered)

    def _message(self, source: BagFrame, topic: str) -> Any:
        record = (
            source.stamped[topic].nearest(source.moment, self.tolerance) if topic in source.stamped else None
        )
        with explained(f"{source.place}, {topic}"):
            return record and self.bag_frames.bag.message(record)

    def _boxes(self, source: BagFrame, topic: str) -> Detections | None:
        """A message's boxes, in the optical frame."""
        message = self._message(source, topic)
        if message is None:
            return None
        with explained(f"{source.place}, {topic}"):
            boxes = detections_from_message(message)
            frames = {message.header.frame_id} - {""} or {item.header.frame_id for item in message.detections}
            if len(frames) > 1:
                raise ValueError(f"the array names no frame, and its boxes name several: {sorted(frames)}")
        optical = source.view.optical_frame
        return boxes.transformed(source.lookup(optical, max(frames) or optical)) if len(boxes) else boxes

    def _frame(
        self, number: int, source: BagFrame, truth: Detections | None, recorded: Detections | None
    ) -> Frame:
        camera = source.view.camera
        if recorded is not None:
            flat = self._message(source, f"{self.prediction_topic}_2d")
            paired = flat is not None and len(flat.detections) == len(recorded)
            boxes2d = boxes_from_message(flat) if paired else outlines(camera, recorded.corners)[0]
            recorded = replace(recorded, boxes2d=boxes2d)
        stamp = source.moment.stamp
        frame = Frame(number, camera, source.rgb, stamp=stamp, load_depth=source.depth, recorded=recorded)
        if self.converted:
            note = self._message(source, notes.FRAME_TOPIC)
            if note is None:
                raise ValueError(f"it has no message on {notes.FRAME_TOPIC}")
            return notes.as_noted(frame, truth, notes.read_note(note.data))
        if truth is None:
            return frame
        truths = Truths.seen_by(camera, replace(truth, labels=list(map(prompt_key, truth.labels))))
        # A simulator or a motion-capture system also lists what the camera cannot see.
        in_view = (truths.truncation < 1) & np.any(truth.corners[..., 2] > 0, axis=1)
        return replace(frame, truths=truths[in_view])
