"""A bag's images, each with its calibration, pose and depth: what the node would have been given."""

import logging
import struct
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.bags import notes
from ovmono3d_core.io.bags.reader import CAMERA_INFO, COMPRESSED_IMAGE, IMAGE, Bag, Record
from ovmono3d_core.io.bags.timeline import Entry, Moment, ReadAhead, Timeline
from ovmono3d_core.io.bags.topics import (
    TopicSettings,
    choose_image_topic,
    choose_info_topic,
    choose_tf_topics,
    is_static,
)
from ovmono3d_core.io.bags.transforms import MissingTransformError, Transforms
from ovmono3d_core.io.label_files import explained
from ovmono3d_core.io.messages.camera_info import camera_info_topic, read_calibration
from ovmono3d_core.io.messages.depth import registered_depth
from ovmono3d_core.io.messages.frame_settings import FrameSettings
from ovmono3d_core.io.messages.geometry import nanoseconds
from ovmono3d_core.io.messages.images import decode_image, image_size
from ovmono3d_core.io.messages.video import VideoDecoder
from ovmono3d_core.io.messages.viewpoint import Lookup, Viewpoint, locate
from ovmono3d_core.settings import CameraSettings

log = logging.getLogger(__name__)

WINDOW = 10 * 10**9  # how far from its image a message may have been recorded; tf2's buffer is as long
_DEPTH_WINDOW = 10**9 // 2  # depth images are large

OnProblem = Callable[[InputError], None]


def _raise(problem: InputError) -> None:
    raise problem from None


@dataclass(frozen=True)
class BagFrame:
    """One image of a bag. Its pixels are decoded only if they are asked for.

    Attributes:
        place: The bag, topic and time, for messages.
        moment: Its stamp and its time of recording.
        header: The image's own.
        view: Its camera and poses.
        rgb: Gives HxWx3 uint8.
        depth: Gives metres, registered to the image. None if there is no depth near its stamp.
        lookup: TF at its stamp. Good until the next frame is read.
        stamped: The `Record`s of other topics around it. Likewise.
    """

    place: str
    moment: Moment
    header: Any
    view: Viewpoint
    rgb: Callable[[], np.ndarray]
    depth: Callable[[], np.ndarray] | None
    lookup: Lookup
    stamped: dict[str, Timeline]

    @property
    def seconds(self) -> float:
        return self.moment.stamp / 1e9


def read_images(
    bag: Bag, topic: str, records: Iterator[Record] | None = None, on_problem: OnProblem = _raise
) -> Iterator[tuple[Record, Any]]:
    """What `decode_image` takes for each picture of a topic, with the record that completed it."""
    decoder, record, pictures = VideoDecoder(), None, 0
    for record in bag.records([topic]) if records is None else records:
        try:
            images = decoder(bag.message(record))
        except InputError as error:
            on_problem(InputError(f"{bag.place(record)}: {error}"))
            continue
        pictures += len(images)
        yield from ((record, image) for image in images)
    last = decoder.flush()
    if decoder.lost and not (pictures or last):
        raise bag.error(f": none of the {decoder.lost} video packets on {topic} is a key frame that decodes")
    yield from ((record, image) for image in last if record)
    if decoder.lost:
        log.warning(
            "%s: %d of %d video packets on %s gave no picture: they came before a key frame, at the start "
            "or after a lost or damaged packet",
            *(bag.path, decoder.lost, bag.counts[topic], topic),
        )


class BagFrames:
    """One camera's frames. They are streamed, and can be gone through more than once.

    Attributes:
        image_topic: The topic that was named or found.
        topics: All that the frames are made from.
        length: The messages on the image's topic.
    """

    def __init__(
        self, bag: Bag, topics: TopicSettings, camera: CameraSettings, frames: FrameSettings
    ) -> None:
        self.bag, self._camera, self._frames = bag, camera, frames
        self.image_topic = image = choose_image_topic(bag, topics.image_topic)
        self._calibration = read_calibration(camera.calibration_file) if camera.calibration_file else None
        self._info_topic = (
            "" if self._calibration else choose_info_topic(bag, topics.camera_info_topic, image)
        )
        self._depth_topic = topics.depth_topic and bag.named(topics.depth_topic, IMAGE, COMPRESSED_IMAGE)
        self._depth_tolerance = topics.depth_tolerance
        beside = self._depth_topic and camera_info_topic(self._depth_topic)
        self._depth_info_topic = beside if beside in bag.topics(CAMERA_INFO) else ""
        self._tf_topics = choose_tf_topics(bag, image)
        named = image, self._info_topic, self._depth_topic, self._depth_info_topic
        self.topics = [*filter(None, named), *self._tf_topics]
        self.length = bag.counts[image]

    def read(
        self,
        stamped: Collection[str] = (),
        copied: Collection[str] = (),
        copy: Callable[[Record], None] = lambda record: None,
        on_problem: OnProblem = _raise,
    ) -> Iterator[BagFrame]:
        """The frames in order. Those that a named TF frame does not cover are left out and counted.

        Args:
            stamped: Other topics, whose messages each frame can look up by stamp.
            copied: Topics whose every record is given to `copy` on the way.
            copy: See `copied`.
            on_problem: Is given the error of a frame that cannot be used. By default it is raised.
        """

        def image_records() -> Iterator[Record]:
            for record in self.bag.records({self.image_topic, *copied}):
                if record.topic in copied:
                    copy(record)
                if record.topic == self.image_topic:
                    yield record

        infos = self._info_topic, self._depth_info_topic
        context = _Context(self.bag, infos, self._depth_topic, stamped, self._tf_topics)
        count, uncovered, missing, without_depth = 0, 0, "", 0
        for record, image in read_images(self.bag, self.image_topic, image_records(), on_problem):
            context.advance(record.logged)
            count += 1
            try:
                frame = self._frame(record, image, context)
            except MissingTransformError as error:
                if not uncovered:
                    log.warning("%s: %s; leaving out frames like it", self.bag.place(record), error)
                uncovered, missing = uncovered + 1, str(error)
            except InputError as error:
                on_problem(InputError(f"{self.bag.place(record)}: {error}"))
            else:
                without_depth += frame.depth is None
                yield frame
        if uncovered == count > 0:
            raise self.bag.error(f": no frame can be placed: {missing}")
        if uncovered:
            log.warning("%d of %d frames had no TF and were left out", uncovered, count)
        if self._depth_topic and without_depth:
            gap = self._depth_tolerance
            log.warning("%d of %d frames had no depth within %g s", without_depth, count, gap)

    def _frame(self, record: Record, image: Any, context: "_Context") -> BagFrame:
        bag, place, frame_id = self.bag, self.bag.place(record), image.header.frame_id
        moment = Moment(nanoseconds(image.header.stamp) or record.logged, record.logged)
        info = self._calibration or bag.message(context.info(self._info_topic, moment))
        lookup, (width, height) = context.transforms.at(moment), image_size(image)
        view = locate(
            self.image_topic, frame_id, width, height, info, self._camera, self._frames, lookup, lookup
        )
        depth = context.depths.nearest(moment, self._depth_tolerance)
        depth_info = self._depth_info_topic and context.info(self._depth_info_topic, moment)

        def load_rgb() -> np.ndarray:
            with explained(place):
                return decode_image(image, self._camera.bit_depth)

        def own_info() -> Any:
            if not depth_info:
                raise InputError(f"the bag has no {camera_info_topic(self._depth_topic)}")
            return bag.message(depth_info)

        def load_depth() -> np.ndarray:
            with explained(bag.place(depth)):
                message, unit = bag.message(depth), self._camera.depth_unit
                return registered_depth(message, self._depth_topic, frame_id, view, own_info, lookup, unit)

        return BagFrame(
            place, moment, image.header, view, load_rgb, depth and load_depth, lookup, context.stamped
        )


class _Context:
    """The CameraInfo, TF and depth of a camera, read ahead of its images."""

    def __init__(
        self, bag: Bag, infos: Collection[str], depth: str, stamped: Collection[str], tf_topics: list[str]
    ) -> None:
        self._bag, self._tf_is_sound = bag, True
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
            try:
                self.transforms.add(self._bag.message(record), record.logged, is_static(record.topic))
            except InputError as error:
                if self._tf_is_sound:
                    log.warning("%s: %s; leaving out messages like it", self._bag.place(record), error)
                self._tf_is_sound = False


def _entry(record: Record) -> Entry:
    """The stamp is read straight from the CDR of the header. An unset one is the time of recording."""
    if len(record.data) < 12:
        raise InputError("the message is too short to have a header")
    seconds, fraction = struct.unpack_from("<iI" if record.data[1] & 1 else ">iI", record.data, 4)
    return Entry(seconds * 10**9 + fraction or record.logged, record.logged, record)
