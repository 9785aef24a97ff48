"""The detector over every frame of a bag, into another bag with the node's topics."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.errors import InputError
from ovmono3d_core.io.bags import notes
from ovmono3d_core.io.bags.frames import BagFrame, BagFrames
from ovmono3d_core.io.bags.reader import DETECTIONS, Bag, Record
from ovmono3d_core.io.bags.writer import BagWriter
from ovmono3d_core.io.datasets.files import explained
from ovmono3d_core.io.drawing import draw_overlay
from ovmono3d_core.io.messages.detections import detections_2d_message, detections_message, tracks_message
from ovmono3d_core.io.messages.lifting import lift_message
from ovmono3d_core.io.messages.markers import markers_message
from ovmono3d_core.io.messages.types import make_stored as make
from ovmono3d_core.io.messages.viewpoint import describe_mount
from ovmono3d_core.io.video import VideoWriter
from ovmono3d_core.tracking import Tracker, Tracks

if TYPE_CHECKING:
    from ovmono3d_core.detector import Detector

log = logging.getLogger(__name__)

NAMESPACE = "/ovmono3d"
_BAD_FRAMES_IN_A_ROW = 30  # then it is the bag or a setting that is wrong, not a frame


@dataclass
class Summary:
    labels: Counter[str] = field(default_factory=Counter)
    detector_seconds: float = 0.0
    total_seconds: float = 0.0
    bad_frames: int = 0
    first_problem: str = ""


class _Result(NamedTuple):
    shot: BagFrame
    rgb: np.ndarray
    found: Detections
    seconds: float


def detect_bag(
    shots: BagFrames,
    detector: "Detector",
    writer: BagWriter,
    track: bool = False,
    copy_inputs: bool = True,
    video: VideoWriter | None = None,
    progress: Callable[[Iterable[BagFrame]], Iterable[BagFrame]] = iter,
    boxes_topic: str = "",
) -> Summary:
    """A frame that cannot be used is counted and passed over, as the node would.

    With `boxes_topic`, only the frames that have a Detection2DArray there are used, and its boxes are lifted.
    """
    bag, summary, tracker = shots.bag, Summary(), Tracker() if track else None
    bad_in_a_row = 0

    def pass_over(problem: InputError) -> None:
        nonlocal bad_in_a_row
        summary.bad_frames, bad_in_a_row = summary.bad_frames + 1, bad_in_a_row + 1
        summary.first_problem = summary.first_problem or str(problem)
        if bad_in_a_row >= _BAD_FRAMES_IN_A_ROW:
            raise problem

    inputs = {*shots.topics, *bag.topics(DETECTIONS), notes.DATASET_TOPIC, notes.FRAME_TOPIC, boxes_topic}
    copied = [topic for topic in inputs - {""} if copy_inputs and not topic.startswith(f"{NAMESPACE}/")]
    stream = shots.read(
        [boxes_topic] if boxes_topic else [],
        copied,
        lambda record: writer.copy(record, bag.types[record.topic]),
        pass_over,
    )
    started = perf_counter()
    jobs = _jobs(progress(stream), bag, boxes_topic)
    for shot, rgb, found, took in _results(jobs, bag, detector, pass_over):
        if not writer.frames:
            log.info("%s: %s", shots.image_topic, describe_mount(shot.view.camera))
        seconds, pose = shot.moment.stamp / 1e9, shot.view.output_from_camera
        tracks = tracker.update(found, seconds, pose) if tracker else None
        for name, message in _messages(shot, found, tracks).items():
            writer.write(f"{NAMESPACE}/{name}", shot.moment.logged, message)
        writer.frames, bad_in_a_row = writer.frames + 1, 0
        if video is not None:
            video.write(_picture(shot, rgb, found, tracks))
        summary.labels.update(found.labels)
        summary.detector_seconds += took
    summary.total_seconds = perf_counter() - started
    return summary


def _jobs(shots: Iterable[BagFrame], bag: Bag, boxes_topic: str) -> Iterator[tuple[BagFrame, Record | None]]:
    count = 0
    for shot in shots:
        boxes = shot.stamped[boxes_topic].nearest(shot.moment, 0) if boxes_topic else None
        if boxes or not boxes_topic:
            count += 1
            yield shot, boxes
    if boxes_topic and not count:
        raise InputError(f"{bag.path}: no message on {boxes_topic} carries the stamp of a usable image")
    if count < bag.counts[boxes_topic]:
        log.warning("%d of the %d messages on %s have an image", count, bag.counts[boxes_topic], boxes_topic)


def _results(
    jobs: Iterable[tuple[BagFrame, Record | None]],
    bag: Bag,
    detector: "Detector",
    pass_over: Callable[[InputError], None],
) -> Iterator[_Result]:
    """In order. The detector has a thread of its own, so it never waits for the bag's reading or writing."""

    def detect(shot: BagFrame, boxes: Record | None, rgb: np.ndarray, depth: np.ndarray | None) -> _Result:
        started, view = perf_counter(), shot.view
        with explained(shot.place):
            if boxes is None:
                found = detector(rgb, view.camera, depth)
            else:
                found = lift_message(
                    detector, bag.message(boxes), shot.image.header.frame_id, rgb, view, depth
                )
        return _Result(shot, rgb, found, perf_counter() - started)

    def finished(all_but: int) -> Iterator[_Result]:
        while len(pending) > all_but:
            try:
                yield pending.popleft().result()
            except InputError as problem:
                pass_over(problem)

    pending: deque[Future[_Result]] = deque()
    with ThreadPoolExecutor(1) as worker:
        try:
            for shot, boxes in jobs:
                try:
                    pending.append(
                        worker.submit(detect, shot, boxes, shot.rgb(), shot.depth() if shot.depth else None)
                    )
                except InputError as problem:
                    pass_over(problem)
                yield from finished(all_but=1)
        except InputError:
            yield from finished(all_but=0)
            raise
        yield from finished(all_but=0)


def _messages(shot: BagFrame, found: Detections, tracks: Tracks | None) -> dict[str, Any]:
    header = make("std_msgs/msg/Header", stamp=shot.image.header.stamp, frame_id=shot.view.output_frame)
    boxes = shot.view.to_output(found) if tracks is None else tracks.detections
    ids, velocities = (None, None) if tracks is None else (tracks.ids, tracks.velocities)
    messages = {
        "detections": detections_message(make, header, boxes, ids),
        "detections_2d": detections_2d_message(make, shot.image.header, found, ids),
        "markers": markers_message(make, header, boxes, ids, velocities),
    }
    if tracks is not None:
        motion = tracks.ids, tracks.velocities, tracks.velocity_covariances
        messages["tracks"] = tracks_message(make, header, boxes, *motion)
    return messages


def _picture(shot: BagFrame, rgb: np.ndarray, found: Detections, tracks: Tracks | None) -> np.ndarray:
    if tracks is None:
        return draw_overlay(rgb, shot.view.camera, found)
    pose, speeds = shot.view.output_from_camera, np.linalg.norm(tracks.velocities, axis=1)
    boxes = tracks.detections if pose is None else tracks.detections.transformed(np.linalg.inv(pose))
    captions = [f"{a} #{b}, {c:.1f} m/s" for a, b, c in zip(boxes.labels, tracks.ids, speeds, strict=True)]
    return draw_overlay(rgb, shot.view.camera, boxes, captions=captions)
