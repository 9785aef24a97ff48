"""Any bag as a stream of ROS 2 messages, with errors that name the file and the cause."""

import weakref
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.bags.layout import METADATA, is_bag, layout
from ovmono3d_core.io.bags.storage import BagFile
from ovmono3d_core.io.messages.types import typestore
from ovmono3d_core.io.messages.video import VIDEO_TYPES

IMAGE, COMPRESSED_IMAGE = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
IMAGE_TYPES = (IMAGE, COMPRESSED_IMAGE, *VIDEO_TYPES)
CAMERA_INFO, TF = "sensor_msgs/msg/CameraInfo", "tf2_msgs/msg/TFMessage"
DETECTIONS, DETECTIONS_2D = "vision_msgs/msg/Detection3DArray", "vision_msgs/msg/Detection2DArray"
STRING = "std_msgs/msg/String"

_SAME_LAYOUT = {"tf/msg/tfMessage": TF}
_SAME_IN_ROS1 = (IMAGE, COMPRESSED_IMAGE, "foxglove_msgs/msg/CompressedVideo", CAMERA_INFO, TF, STRING)


class Record(NamedTuple):
    topic: str
    logged: int  # when it was recorded, in nanoseconds
    data: bytes | memoryview  # CDR


class Bag:
    """A recording, which is never changed. Of a cut or damaged one, all that is whole is read.

    Args:
        path: A ROS 2 bag's folder, or an .mcap, .db3 or .bag file.

    Attributes:
        types: The type of each topic that has messages.
        counts: The messages of each topic.
        seconds: Its length.
    """

    def __init__(self, path: Path | str) -> None:
        path = Path(path)
        if not path.exists():
            raise InputError(f"{path} does not exist")
        if not is_bag(path):
            raise InputError(f"{path} is not a bag: expected a ROS 2 bag's folder, .mcap, .db3 or .bag")
        self.path = path.parent if path.name == METADATA else path
        resources = ExitStack()
        self.close = weakref.finalize(self, resources.close)
        paths, self._listed = layout(self.path)
        self._files = [BagFile(file, resources) for file in paths]
        self.types: dict[str, str] = {}
        self.counts: Counter[str] = Counter()
        self.seconds = 0.0
        for file in self._files:
            self.seconds += max(file.contents.end - file.contents.start, 0) / 1e9
            for channel, (topic, kind) in file.contents.channels.items():
                if count := file.contents.counts[channel]:
                    kind = _SAME_LAYOUT.get(kind, kind)
                    usable = not file.is_ros1 or kind in _SAME_IN_ROS1
                    self.types[_absolute(topic)] = kind if usable else f"ROS 1's {kind}"
                    self.counts[_absolute(topic)] += count
        if self.loss and not self.types:
            raise InputError(self.loss)

    @property
    def loss(self) -> str:
        """What is missing from the recording, as far as it has been read. Empty if nothing is."""
        losses, missing = [file.loss for file in self._files if file.loss], self._listed - self.counts.total()
        if missing > 0 and not losses:
            return f"{self.path} is cut short or damaged: {missing} of the messages that it lists are missing"
        return "; ".join(losses)

    def error(self, problem: str) -> InputError:
        """An error for something that the bag lacks. If the bag is cut, it says so."""
        return InputError(f"{self.path}{problem}" + f". {self.loss}" * bool(self.loss))

    def topics(self, *types: str) -> list[str]:
        return sorted(topic for topic, kind in self.types.items() if kind in types)

    def named(self, topic: str, *types: str) -> str:
        """The topic that the user named, if it is there and of one of these types."""
        topic = _absolute(topic)
        if self.types.get(topic) not in types:
            problem = f"{topic} is {self.types[topic]}" if topic in self.types else f"it has no {topic}"
            listed = ", ".join(self.topics(*types)) or "none"
            raise self.error(f": {problem}. Topics of type {' or '.join(types)}: {listed}")
        return topic

    def records(self, topics: Collection[str]) -> Iterator[Record]:
        """The topics' records in the order of recording. Several of these iterators can be used at once."""
        for file in self._files:
            names = {channel: _absolute(topic) for channel, (topic, _) in file.contents.channels.items()}
            wanted = {channel for channel, topic in names.items() if topic in topics and topic in self.types}
            for channel, logged, data in file.messages(wanted) if wanted else ():
                record = Record(names[channel], logged, data)
                yield self._from_ros1(record) if file.is_ros1 else record

    def first(self, topic: str) -> Record:
        for record in self.records([topic]):
            return record
        raise self.error(f" has no whole message on {topic}")

    def message(self, record: Record) -> Any:
        # The project's own definitions, since older bags carry none and these types have not changed.
        try:
            return typestore().deserialize_cdr(record.data, self.types[record.topic])
        except Exception:
            raise InputError(f"it is not a valid {self.types[record.topic]}") from None

    def place(self, record: Record) -> str:
        return f"{self.path}, {record.topic} at {record.logged / 1e9:.3f} s"

    def _from_ros1(self, record: Record) -> Record:
        try:
            return record._replace(data=typestore().ros1_to_cdr(record.data, self.types[record.topic]))
        except Exception:
            return record._replace(data=b"")  # which `message` refuses, as it does any other damaged one


def _absolute(topic: str) -> str:
    return "/" + topic.lstrip("/")
