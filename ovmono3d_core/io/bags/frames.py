"""A bag's images, each with its calibration, pose and depth: what the node would have been given."""

import logging
import struct
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image
from pydantic import Field

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.bags import notes
from ovmono3d_core.io.bags.reader import CAMERA_INFO, COMPRESSED_IMAGE, IMAGE, TF, Bag, Record
from ovmono3d_core.io.bags.timeline import Entry, Moment, ReadAhead, Timeline
from ovmono3d_core.io.bags.transforms import MissingTransformError, Transforms
from ovmono3d_core.io.datasets.files import explained
from ovmono3d_core.io.messages.camera_info import camera_info_topic, read_calibration
from ovmono3d_core.io.messages.depth import registered_depth
from ovmono3d_core.io.messages.images import decode_image
from ovmono3d_core.io.messages.viewpoint import FrameSettings, Lookup, Viewpoint, locate
from ovmono3d_core.settings import CameraSettings, Settings

log = logging.getLogger(__name__)

WINDOW = 10 * 10**9  # how far from its image a message may have been recorded; tf2's buffer is as long
_DEPTH_WINDOW = 10**9 // 2  # depth images are large
_DEPTH_ENCODINGS = ("16UC1", "32FC1", "64FC1", "compressedDepth")


class TopicSettings(Settings):
    """Which of a bag's topics are the camera's."""

    image_topic: str = Field("", description="Image or CompressedImage. Empty: the bag's only camera.")
    camera_info_topic: str = Field("", description="Empty: the one beside the image's, or the only one.")
    depth_topic: str = Field(
        "", description="Depth registered to the image, or with its own CameraInfo and TF. Empty: none."
    )
    depth_tolerance: float = Field(
        0.05, ge=0, le=0.5, description="Largest gap between the stamps of an image and its depth (seconds)."
    )


@dataclass(frozen=True)
class BagFrame:
    place: str
    moment: Moment
    image: Any
    view: Viewpoint
    lookup: Lookup
    depth: Callable[[], np.ndarray] | None
    stamped: dict[str, Timeline]  # the `Record`s of other topics; good until the next shot

    def rgb(self) -> np.ndarray:
        with explained(self.place):
            return decode_image(self.image)


class BagFrames:
    """Streamed, and can be gone through more than once. Frames that TF does not cover are left out."""

    def __init__(
        self, bag: Bag, topics: TopicSettings, camera: CameraSettings, frames: FrameSettings
    ) -> None:
        self.bag, self._camera, self._frames = bag, camera, frames
        self.image_topic = choose_image_topic(bag, topics.image_topic)
        self._calibration = read_calibration(camera.calibration_file) if camera.calibration_file else None
        self._info_topic = "" if self._calibration else _info_topic(bag, topics, self.image_topic)
        self._depth_topic = topics.depth_topic and bag.named(topics.depth_topic, IMAGE)
        self._depth_tolerance = topics.depth_tolerance
        beside = self._depth_topic and camera_info_topic(self._depth_topic)
        self._depth_info_topic = beside if beside in bag.topics(CAMERA_INFO) else ""
        self._tf_topics = _tf_topics(bag, self.image_topic)
        named = self.image_topic, self._info_topic, self._depth_topic, self._depth_info_topic
        self.topics = [*filter(None, named), *self._tf_topics]
        self.length = bag.counts[self.image_topic]

    def read(
        self,
        stamped: Collection[str] = (),
        copied: Collection[str] = (),
        copy: Callable[[Record], None] = lambda record: None,
        on_bad_frame: Callable[[InputError], None] | None = None,
    ) -> Iterator[BagFrame]:
        """`copy` gets each record of the `copied` topics in turn. A bad frame raises unless it is taken."""
        tf_topics = self._tf_topics if stamped or self._frames.needs_tf or self._depth_info_topic else []
        infos = self._info_topic, self._depth_info_topic
        context = _Context(self.bag, infos, self._depth_topic, stamped, tf_topics)
        uncovered, missing, without_depth = 0, "", 0
        for record in self.bag.records({self.image_topic, *copied}):
            if record.topic in copied:
                copy(record)
            if record.topic != self.image_topic:
                continue
            context.advance(record.logged)
            try:
                shot = self._shot(record, context)
            except MissingTransformError as error:
                if not uncovered:
                    log.warning("%s: %s; leaving out frames like it", self.bag.place(record), error)
                uncovered, missing = uncovered + 1, str(error)
            except InputError as error:
                problem = InputError(f"{self.bag.place(record)}: {error}")
                if on_bad_frame is None:
                    raise problem from None
                on_bad_frame(problem)
            else:
                without_depth += shot.depth is None
                yield shot
        if uncovered == self.length:
            raise InputError(f"{self.bag.path}: no frame can be placed: {missing}")
        if uncovered:
            log.warning("%d of %d frames had no TF and were left out", uncovered, self.length)
        if self._depth_topic and without_depth:
            gap = self._depth_tolerance
            log.warning("%d of %d frames had no depth within %g s", without_depth, self.length, gap)

    def _shot(self, record: Record, context: "_Context") -> BagFrame:
        image, moment = self.bag.message(record), Moment(header_stamp(record), record.logged)
        info = self._calibration or self.bag.message(context.info(self._info_topic, moment))
        lookup = context.transforms.at(moment)
        view = locate(
            self.image_topic, image.header.frame_id, *_size(image), info, self._camera, self._frames, lookup
        )
        depth = context.depths.nearest(moment, self._depth_tolerance)
        depth_info = self._depth_info_topic and context.info(self._depth_info_topic, moment)

        def own_info() -> Any:
            if not depth_info:
                raise InputError(f"the bag has no {camera_info_topic(self._depth_topic)}")
            return self.bag.message(depth_info)

        def load_depth() -> np.ndarray:
            with explained(self.bag.place(depth)):
                message, frame = self.bag.message(depth), image.header.frame_id
                return registered_depth(message, self._depth_topic, frame, view, own_info, lookup)

        return BagFrame(
            self.bag.place(record), moment, image, view, lookup, depth and load_depth, context.stamped
        )


class _Context:
    """Everything but the images, read ahead of them."""

    def __init__(
        self, bag: Bag, infos: Collection[str], depth: str, stamped: Collection[str], tf_topics: list[str]
    ) -> None:
        self._bag = bag
        self.transforms, self.depths = Transforms(WINDOW), Timeline(_DEPTH_WINDOW)
        self.stamped = {topic: Timeline(WINDOW) for topic in (*infos, *stamped) if topic}
        # A latched message counts however late it was recorded.
        latched = [bag.first(topic) for topic in (*infos, *filter(is_static, tf_topics)) if topic]
        self._small = ReadAhead(bag, [*self.stamped, *tf_topics], WINDOW, self._absorb)
        self._large = ReadAhead(bag, [depth], _DEPTH_WINDOW, lambda record: self.depths.add(_entry(record)))
        for record in latched:
            self._small.take(record)

    def info(self, topic: str, moment: Moment) -> Record:
        """The CameraInfo with the image's stamp, or else the latest."""
        return self.stamped[topic].nearest(moment, 0) or self.stamped[topic].latest(moment).value

    def advance(self, logged: int) -> None:
        self._small.advance(logged)
        self._large.advance(logged)

    def _absorb(self, record: Record) -> None:
        if record.topic == notes.FRAME_TOPIC:
            stamp = notes.read_note(self._bag.message(record).data)["stamp"]
            self.stamped[record.topic].add(Entry(stamp, record.logged, record))
        elif record.topic in self.stamped:
            self.stamped[record.topic].add(_entry(record))
        else:
            self.transforms.add(self._bag.message(record), record.logged, is_static(record.topic))


def is_static(tf_topic: str) -> bool:
    return tf_topic.endswith("tf_static")


def header_stamp(record: Record) -> int:
    """Read from the CDR of a message that starts with a header. An unset stamp is the time of recording."""
    if len(record.data) < 12:
        raise InputError("the message is too short to have a header")
    seconds, nanoseconds = struct.unpack_from("<iI" if record.data[1] & 1 else ">iI", record.data, 4)
    return seconds * 10**9 + nanoseconds or record.logged


def _entry(record: Record) -> Entry:
    return Entry(header_stamp(record), record.logged, record)


def _size(image: Any) -> tuple[int, int]:
    if not hasattr(image, "format"):
        return image.width, image.height
    try:
        return Image.open(BytesIO(image.data)).size
    except (OSError, ValueError, Image.DecompressionBombError):
        return decode_image(image).shape[1::-1]  # which says what is wrong


def choose_image_topic(bag: Bag, named: str) -> str:
    if named:
        return bag.named(named, IMAGE, COMPRESSED_IMAGE)
    topics = [topic for topic in bag.topics(IMAGE, COMPRESSED_IMAGE) if not _is_derived(bag, topic)]
    topics = [topic for topic in topics if topic not in {f"{raw}/compressed" for raw in topics}]
    if not topics:
        listed = ", ".join(f"{topic} ({kind})" for topic, kind in sorted(bag.types.items())) or "none"
        raise InputError(f"{bag.path} has no colour or grey image topic. Its topics: {listed:.2000}")
    if len(topics) > 1:
        raise InputError(
            f"{bag.path} has several image topics; choose with --image-topic: {', '.join(topics)}"
        )
    return topics[0]


def _is_derived(bag: Bag, topic: str) -> bool:
    """Depth, or the node's own picture of its results."""
    try:
        image = bag.message(bag.first(topic))
    except InputError:
        return False  # reported with its place, if this topic is the one
    encoding = image.format if hasattr(image, "format") else image.encoding
    return topic.endswith("/debug_image") or any(name in encoding for name in _DEPTH_ENCODINGS)


def _info_topic(bag: Bag, named: TopicSettings, image_topic: str) -> str:
    if named.camera_info_topic:
        return bag.named(named.camera_info_topic, CAMERA_INFO)
    topics = bag.topics(CAMERA_INFO)
    if camera_info_topic(image_topic) in topics:
        return camera_info_topic(image_topic)
    if not topics:
        raise InputError(f"{bag.path} has no CameraInfo; give the calibration with --calibration-file")
    # The only CameraInfo of a bag may still be another camera's, which its frame gives away.
    frames = {topic: bag.message(bag.first(topic)).header.frame_id for topic in (image_topic, *topics)}
    matching = [topic for topic in topics if frames[topic] in ("", frames[image_topic])]
    if len(matching) != 1:
        raise InputError(
            f"{bag.path}: cannot tell which CameraInfo goes with {image_topic}; "
            f"choose with --camera-info-topic: {', '.join(topics)}"
        )
    return matching[0]


def _tf_topics(bag: Bag, image_topic: str) -> list[str]:
    """Robots in separate namespaces may use the same frame names, so only the camera's own are taken."""
    topics = bag.topics(TF)
    return [topic for topic in topics if image_topic.startswith(topic.rpartition("/")[0] + "/")] or topics
