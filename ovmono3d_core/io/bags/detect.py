"""The detector over every frame of a bag, into another bag with the node's topics."""

import heapq
import logging
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.bags import notes
from ovmono3d_core.io.bags.frames import BagFrame, BagFrames
from ovmono3d_core.io.bags.reader import DETECTIONS
from ovmono3d_core.io.bags.writer import BagWriter
from ovmono3d_core.io.label_files import explained
from ovmono3d_core.io.messages.mapping import FramedMap
from ovmono3d_core.io.messages.pipeline import CameraPipeline, FrameResult
from ovmono3d_core.io.messages.types import make_stored as make
from ovmono3d_core.io.messages.viewpoint import Lookup, describe_mount, usual_names

log = logging.getLogger(__name__)

NAMESPACE = "/ovmono3d"
_BAD_FRAMES_IN_A_ROW = 30  # then it is the bag or a setting that is wrong, not a frame
_READ_AHEAD = 4  # frames, decoded while the networks work on a key frame


@dataclass(eq=False)
class BagCamera:
    """One camera of a bag, and how its run has gone.

    Attributes:
        name: The namespace of its results. Empty for a camera that is the only one.
        frames: Its input.
        pipeline: What its frames go through.
        boxes_topic: Another detector's Detection2DArray. Only frames that have one are used.
        labels: The boxes so far, by label.
        good_frames: The frames that gave a result.
        bad_frames: Those that could not be used, which are passed over as the node would.
        problem: The first bad frame's error, or what stopped this camera.
        seconds: The time spent in the pipeline.
    """

    name: str
    frames: BagFrames
    pipeline: CameraPipeline
    boxes_topic: str = ""
    labels: Counter[str] = field(default_factory=Counter)
    good_frames: int = 0
    bad_frames: int = 0
    bad_in_a_row: int = 0
    problem: str = ""
    seconds: float = 0.0

    def pass_over(self, problem: InputError) -> None:
        self.bad_frames, self.bad_in_a_row = self.bad_frames + 1, self.bad_in_a_row + 1
        self.problem = self.problem or str(problem)


Job = tuple[BagCamera, BagFrame, Any]  # with the record of another detector's boxes, or None


def detect_bag(
    cameras: Sequence[BagCamera],
    writer: BagWriter,
    copy_inputs: bool = True,
    objects_map: FramedMap | None = None,
    on_result: Callable[[BagCamera, BagFrame, FrameResult], None] = lambda *_: None,
    progress: Callable[[Iterable[Job]], Iterable[Job]] = iter,
) -> None:
    """Process the frames of one bag's cameras in the order of recording. One that fails stops only itself.

    Args:
        cameras: Their counts and problems are filled in.
        writer: Gets the node's topics.
        copy_inputs: Whether it also gets the inputs, and the bag's other 3D boxes.
        objects_map: The one that the cameras' pipelines fill. It is written after the last frame.
        on_result: Is called for each frame, in this thread.
        progress: Wraps the frames, as a progress bar does.
    """
    bag, sources = cameras[0].frames.bag, []
    others, copied = {*bag.topics(DETECTIONS), notes.DATASET_TOPIC, notes.FRAME_TOPIC}, {""}
    for camera in cameras:
        inputs = {*camera.frames.topics, camera.boxes_topic, *others} - copied
        copied |= inputs
        own = [topic for topic in inputs if copy_inputs and not topic.startswith(f"{NAMESPACE}/")]
        sources.append(_jobs(camera, own, writer))
    jobs = progress(heapq.merge(*sources, key=lambda job: job[1].moment.logged))
    for camera, frame, result in _results(jobs, objects_map):
        if not camera.good_frames:
            log.info("%s: %s", camera.frames.image_topic, describe_mount(frame.view.camera))
        for name in ("detections", "detections_2d", "markers", *["tracks"] * (result.tracks is not None)):
            topic = "/".join(filter(None, (NAMESPACE, camera.name, name)))
            writer.write(topic, frame.moment.logged, getattr(result, f"{name}_message")(make))
        writer.frames += 1
        camera.good_frames, camera.bad_in_a_row = camera.good_frames + 1, 0
        camera.labels.update(result.in_camera.labels)
        on_result(camera, frame, result)
    if objects_map is not None and objects_map.stamp is not None:
        writer.write(f"{NAMESPACE}/map", frame.moment.logged, objects_map.map_message(make))
        writer.write(f"{NAMESPACE}/map_markers", frame.moment.logged, objects_map.map_markers_message(make))


def _jobs(camera: BagCamera, copied: list[str], writer: BagWriter) -> Iterator[Job]:
    bag, topic, count = camera.frames.bag, camera.boxes_topic, 0

    def give_up_if_hopeless(problem: InputError | None = None) -> None:
        if problem:
            camera.pass_over(problem)
        if camera.bad_in_a_row >= _BAD_FRAMES_IN_A_ROW:
            raise InputError(f"{camera.frames.image_topic} was given up after {camera.bad_in_a_row} in a row")

    def copy(record: Any) -> None:
        writer.copy(record, bag.types[record.topic])

    try:
        for frame in camera.frames.read([topic] * bool(topic), copied, copy, give_up_if_hopeless):
            boxes = frame.stamped[topic].nearest(frame.moment, 0) if topic else None
            if boxes or not topic:
                count += 1
                yield camera, frame, boxes
            give_up_if_hopeless()
        if topic and not count:
            raise InputError(f"{bag.path}: no message on {topic} carries the stamp of a usable image")
    except InputError as error:
        camera.problem = "; ".join(filter(None, (camera.problem, str(error))))
    if 0 < count < bag.counts[topic]:
        log.warning("%d of the %d messages on %s have an image", count, bag.counts[topic], topic)


def _results(
    jobs: Iterable[Job], objects_map: FramedMap | None
) -> Iterator[tuple[BagCamera, BagFrame, FrameResult]]:
    """Each frame's result, in order. The detector has its own thread, so it never waits for the bag."""

    def process(
        camera: BagCamera, frame: BagFrame, boxes: Any, rgb: np.ndarray, depth: Any, to_map: Lookup
    ) -> FrameResult:
        started = perf_counter()
        with explained(frame.place):
            message = boxes and camera.frames.bag.message(boxes)
            result = camera.pipeline(frame.header, rgb, frame.view, depth, message, frame.seconds, to_map)
        camera.seconds += perf_counter() - started
        return result

    def finished(all_but: int) -> Iterator[tuple[BagCamera, BagFrame, FrameResult]]:
        while len(pending) > all_but:
            camera, frame, result = pending.popleft()
            try:
                yield camera, frame, result.result()
            except InputError as problem:
                camera.pass_over(problem)

    pending: deque[tuple[BagCamera, BagFrame, Future[FrameResult]]] = deque()
    with ThreadPoolExecutor(1) as worker:
        for camera, frame, boxes in jobs:
            try:
                inputs = frame.rgb(), frame.depth() if frame.depth else None, _map_lookup(frame, objects_map)
                pending.append((camera, frame, worker.submit(process, camera, frame, boxes, *inputs)))
            except InputError as problem:
                camera.pass_over(problem)
            yield from finished(all_but=_READ_AHEAD)
        yield from finished(all_but=0)


def _map_lookup(frame: BagFrame, objects_map: FramedMap | None) -> Lookup:
    """What the map may ask of TF, looked up now: the detector's thread must not read TF as it changes."""
    fixed, known = frame.view.fixed_frame, {}
    for name in {*usual_names("map", fixed), objects_map.frame} - {""} if fixed and objects_map else ():
        with suppress(InputError):
            known[name] = frame.lookup(name, fixed)

    def lookup(target: str, source: str) -> np.ndarray:
        if target not in known:
            raise InputError(f"TF does not join {source!r} to {target!r}")
        return known[target]

    return lookup
