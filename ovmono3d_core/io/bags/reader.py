"""Any bag as a stream of ROS 2 messages, with errors that name the file and the cause."""

import re
import weakref
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from rosbags import rosbag1, rosbag2

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.messages.types import typestore

IMAGE, COMPRESSED_IMAGE = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
CAMERA_INFO, TF = "sensor_msgs/msg/CameraInfo", "tf2_msgs/msg/TFMessage"
DETECTIONS, DETECTIONS_2D = "vision_msgs/msg/Detection3DArray", "vision_msgs/msg/Detection2DArray"
STRING = "std_msgs/msg/String"

_REPAIRS = {".mcap": "mcap recover", ".db3": "sqlite3's .recover", ".bag": "rosbag reindex"}
_SAME_LAYOUT = {"tf/msg/tfMessage": TF}
_SAME_IN_ROS1 = (IMAGE, COMPRESSED_IMAGE, CAMERA_INFO, TF, STRING)


class Record(NamedTuple):
    topic: str
    logged: int  # when it was recorded, in nanoseconds
    data: bytes | memoryview  # CDR


def is_bag(path: Path | str) -> bool:
    path = Path(path)
    return bool(_parts(path)) if path.is_dir() else path.suffix in _REPAIRS or path.name == "metadata.yaml"


def _parts(path: Path) -> list[Path]:
    """What the library opens, one after another. A folder that lost its metadata.yaml is its files."""
    if not path.is_dir():
        return [path]
    if (path / "metadata.yaml").is_file() and (path / "metadata.yaml").stat().st_size:
        return [path]
    files = [file for file in path.glob("[!.]*") if file.suffix in _REPAIRS and file.is_file()]
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(20), file.name))


class Bag:
    """`types` and `counts` are by topic. Each call of `records` reads on its own, so several can overlap."""

    def __init__(self, path: Path | str) -> None:
        path = Path(path)
        if not path.exists():
            raise InputError(f"{path} does not exist")
        if not is_bag(path):
            raise InputError(f"{path} is not a bag: expected a ROS 2 bag's folder, .mcap, .db3 or .bag")
        self.path = path.parent if path.name == "metadata.yaml" else path
        self._parts = _parts(self.path)
        self._idle: dict[Path, list[Any]] = {part: [] for part in self._parts}
        self._open_readers = ExitStack()
        weakref.finalize(self, self._open_readers.close)
        self.types: dict[str, str] = {}
        self.counts: Counter[str] = Counter()
        self.seconds = 0.0
        for part in self._parts:
            with self._reader(part) as reader:
                self.seconds += reader.duration / 1e9
                for connection in filter(lambda connection: connection.msgcount, reader.connections):
                    kind = _SAME_LAYOUT.get(connection.msgtype, connection.msgtype)
                    if isinstance(reader, rosbag1.Reader) and kind not in _SAME_IN_ROS1:
                        kind = f"ROS 1's {kind}"
                    self.types[_absolute(connection.topic)] = kind
                    self.counts[_absolute(connection.topic)] += connection.msgcount

    def topics(self, *types: str) -> list[str]:
        return sorted(topic for topic, kind in self.types.items() if kind in types)

    def named(self, topic: str, *types: str) -> str:
        """The topic that the user named, if it is there and of one of these types."""
        topic = _absolute(topic)
        if self.types.get(topic) not in types:
            problem = f"{topic} is {self.types[topic]}" if topic in self.types else f"it has no {topic}"
            raise InputError(
                f"{self.path}: {problem}. Topics of type {' or '.join(types)}: "
                + (", ".join(self.topics(*types)) or "none")
            )
        return topic

    def records(self, topics: Collection[str]) -> Iterator[Record]:
        """In the order of recording."""
        for part in self._parts if self.types.keys() & topics else ():
            with self._reader(part) as reader:
                wanted = [link for link in reader.connections if _absolute(link.topic) in topics]
                unread = sum(connection.msgcount for connection in wanted)
                for connection, logged, data in reader.messages(wanted) if wanted else ():
                    topic, unread = _absolute(connection.topic), unread - 1
                    if isinstance(reader, rosbag1.Reader):
                        data = typestore().ros1_to_cdr(data, self.types[topic])
                    yield Record(topic, logged, data)
                if unread > 0:
                    raise ValueError(f"{unread} of the messages that it lists are missing")

    def first(self, topic: str) -> Record:
        return next(self.records([topic]))

    def message(self, record: Record) -> Any:
        # The project's own definitions, since older bags carry none and these types have not changed.
        try:
            return typestore().deserialize_cdr(record.data, self.types[record.topic])
        except Exception as error:
            raise InputError(f"it is not a valid {self.types[record.topic]} ({error})") from None

    def place(self, record: Record) -> str:
        return f"{self.path}, {record.topic} at {record.logged / 1e9:.3f} s"

    @contextmanager
    def _reader(self, part: Path) -> Iterator[Any]:
        """One that nobody else is using. They are kept, since opening one may unpack or scan a whole bag."""
        kind = rosbag1.Reader if part.suffix == ".bag" and part.is_file() else rosbag2.Reader
        idle = self._idle[part]
        with _explained(part):
            reader = idle.pop() if idle else self._open_readers.enter_context(kind(_UriSafePath(part)))
            try:
                yield reader
            finally:
                idle.append(reader)


class _UriSafePath(type(Path())):  # type: ignore[misc]
    """rosbags formats a path straight into an SQLite URI, where a name like "run #2" would be cut short."""

    def __format__(self, _: str) -> str:
        return quote(str(self))


def _absolute(topic: str) -> str:
    return "/" + topic.lstrip("/")


@contextmanager
def _explained(part: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise InputError(f"cannot read {part}: {error.strerror}") from None
    except Exception as error:  # damage surfaces as any error of SQLite, zstd, lz4 or struct
        cause = " ".join(str(error).split()) or type(error).__name__
        if part.is_dir():
            advice = "Its .mcap or .db3 files can also be read one by one"
        else:
            advice = f"{_REPAIRS[part.suffix]} may save the rest"
        raise InputError(f"cannot read {part}: it is cut short or damaged ({cause}). {advice}") from None
