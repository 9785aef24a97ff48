"""One file of a bag: read through its index where it is sound, and scanned for whole messages where not."""

import tempfile
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from rosbags import rosbag1, rosbag2

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.bags.scan_mcap import LARGEST_BLOCK, McapScan, zstd
from ovmono3d_core.io.bags.scan_sqlite import SqliteScan, is_cut, write_ahead_log

Message = tuple[int, int, Any]  # the channel, the time of recording in nanoseconds, and the data

_SCANS: dict[str, Any] = {".mcap": McapScan, ".db3": SqliteScan}
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


class BagFile:
    """One file of a bag. Several iterators from `messages` can be used at once.

    Attributes:
        contents: Has `channels` (each one's topic and type), their `counts`, and `start` and `end`.
        loss: What is wrong with the file, or "". Damage may come to light only as it is read.
    """

    def __init__(self, path: Path, resources: ExitStack) -> None:
        self.path, self.is_ros1, self.loss = path, path.suffix == ".bag", ""
        self.contents: Any = _Nothing()
        try:
            self._plain = _unpacked(path, resources) if path.suffix == ".zstd" else path
            if self._plain.suffix == ".db3" and (write_ahead_log(self._plain) or is_cut(self._plain)):
                self._scan()
            elif indexed := _Indexed.open(self._plain, resources):
                self.contents = indexed
            else:
                self._scan()
        except FileNotFoundError:
            self.loss = f"{path} is missing"
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None

    def messages(self, channels: Collection[int]) -> Iterator[Message]:
        """Data that was compressed by message comes unpacked."""
        for channel, logged, data in self._stored(channels):
            if not self.is_ros1 and data[:4] == _ZSTD_MAGIC:  # CDR starts with a zero
                with suppress(zstd.ZstdError):  # it is then reported as the invalid message that it is
                    data = zstd.ZstdDecompressor().decompress(data, LARGEST_BLOCK)
            yield channel, logged, data

    def _stored(self, channels: Collection[int]) -> Iterator[Message]:
        contents, last, given = self.contents, -1, set[int]()
        if not isinstance(contents, _Indexed):
            yield from contents.messages(channels)
            return
        unread = sum(contents.counts[channel] for channel in channels)
        with suppress(Exception):  # damage surfaces as any error of SQLite, zstd, lz4 or struct
            for message in contents.messages(channels):
                channel, logged, _ = message
                last, given, unread = logged, (given if logged == last else set()) | {channel}, unread - 1
                yield message
            if unread <= 0:
                return
        if self.contents is contents:
            self._scan()
        for message in self.contents.messages(channels):
            if message[1] > last or (message[1] == last and message[0] not in given):
                yield message

    def _scan(self) -> None:
        listed, channels = self.contents.counts.total(), self.contents.channels
        if self.is_ros1:
            self.contents = _Nothing()
            self.loss = f"{self.path} is cut short or damaged; rosbag reindex may save the rest"
            return
        self.contents = scan = _SCANS[self._plain.suffix](self._plain)
        scan.channels |= channels  # the index knows those whose records were damaged
        count = sum(scan.counts[channel] for channel in scan.channels)
        if not self.path.stat().st_size:
            self.loss = f"{self.path} is cut short or damaged: it is empty"
        elif not count and not scan.is_whole:
            self.loss = f"{self.path} is cut short or damaged: it holds no whole message"
        elif not scan.is_whole or count < max(listed, scan.counts.total()):
            share = f"{count} of its {listed}" if count < listed else f"its {count} whole"
            self.loss = (
                f"{self.path} is cut short or damaged: {share} messages were read, which end at "
                f"{scan.end / 1e9:.3f} s, {(scan.end - scan.start) / 1e9:.1f} s after the first"
            )


class _Nothing:
    def __init__(self) -> None:
        self.channels: dict[int, tuple[str, str]] = {}
        self.counts: Counter[int] = Counter()
        self.start = self.end = 0

    def messages(self, channels: Collection[int]) -> Iterator[Message]:
        return iter(())


class _Indexed:
    """A file as the rosbags library reads it."""

    def __init__(self, path: Path, resources: ExitStack) -> None:
        self._path, self._resources, self._idle = path, resources, list[Any]()
        with self._reader() as reader:
            self.channels = {link.id: (link.topic, link.msgtype) for link in reader.connections}
            self.counts = Counter({link.id: link.msgcount for link in reader.connections})
            self.start, self.end = reader.start_time, reader.end_time

    @classmethod
    def open(cls, path: Path, resources: ExitStack) -> "_Indexed | None":
        path.open("rb").close()  # a file that cannot be read is not a damaged one
        with suppress(Exception):
            return cls(path, resources)
        return None

    def messages(self, channels: Collection[int]) -> Iterator[Message]:
        with self._reader() as reader:
            wanted = [link for link in reader.connections if link.id in channels]
            for link, logged, data in reader.messages(wanted) if wanted else ():
                yield link.id, logged, data

    @contextmanager
    def _reader(self) -> Iterator[Any]:
        """A reader that is not in use. Readers are reused, since opening one may scan the whole file."""
        kind = rosbag1.Reader if self._path.suffix == ".bag" else rosbag2.Reader
        reader = self._idle.pop() if self._idle else self._resources.enter_context(kind(_UriSafe(self._path)))
        try:
            yield reader
        finally:
            self._idle.append(reader)


class _UriSafe(type(Path())):  # type: ignore[misc]
    """rosbags formats a path straight into an SQLite URI, where a name like "run #2" would be cut short."""

    def __format__(self, _: str) -> str:
        return quote(str(self))


def _unpacked(path: Path, resources: ExitStack) -> Path:
    """A temporary copy of all that can be decompressed."""
    plain = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="ovmono3d-"))) / path.stem
    with zstd.open(path) as packed:
        try:
            with plain.open("wb") as file, suppress(EOFError, zstd.ZstdError):
                while block := packed.read1(2**20):  # read() would drop what came before the cut
                    file.write(block)
        except OSError as error:
            raise InputError(
                f"cannot unpack {path} in {tempfile.gettempdir()}: {error.strerror}; set TMPDIR"
            ) from None
    return plain
