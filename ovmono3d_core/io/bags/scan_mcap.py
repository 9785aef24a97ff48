"""The whole messages of an MCAP file that is cut or damaged. The layout is that of mcap.dev/spec.

The libraries need the index at the file's end, or give up the chunk in which the file stops.
"""

import struct
import sys
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from lz4.frame import LZ4FrameDecompressor

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_MAGIC = b"\x89MCAP0\r\n"
_FOOTER, _SCHEMA, _CHANNEL, _MESSAGE, _CHUNK, _DATA_END = 2, 3, 4, 5, 6, 15
_RECORD, _MESSAGE_HEAD, _CHUNK_HEAD = struct.Struct("<BQ"), struct.Struct("<H4xQ8x"), struct.Struct("<16xQI")
LARGEST_BLOCK = 2**30  # bytes of one chunk or message
_DECOMPRESSORS = {"zstd": zstd.ZstdDecompressor, "lz4": LZ4FrameDecompressor}
_DAMAGE = (struct.error, LookupError, ValueError, RuntimeError, zstd.ZstdError)


class McapScan:
    """Reads the file once to index it. `channels` gives each channel's topic and type."""

    def __init__(self, path: Path) -> None:
        self._path, self._schemas = path, dict[int, str]()
        self._blocks: list[tuple[int, set[int]]] = []  # where messages are, and of which channels
        self.channels: dict[int, tuple[str, str]] = {}
        self.counts: Counter[int] = Counter()
        self.start, self.end, self.is_whole = 2**64, 0, False
        with path.open("rb") as file:
            if file.read(len(_MAGIC)) == _MAGIC:
                self._index(file)

    def messages(self, channels: Collection[int]) -> Iterator[tuple[int, int, memoryview]]:
        """The channel, time of recording and data of each, in the file's order."""
        with self._path.open("rb") as file:
            for offset, held in self._blocks:
                if not held.isdisjoint(channels):
                    file.seek(offset)
                    for kind, body in _unpacked(*_read_record(file)):
                        if kind == _MESSAGE and (head := _MESSAGE_HEAD.unpack_from(body))[0] in channels:
                            yield head[0], head[1], body[_MESSAGE_HEAD.size :]

    def _index(self, file: BinaryIO) -> None:
        damaged = False
        while True:
            offset, (kind, body) = file.tell(), _read_record(file)
            if kind in (0, _FOOTER, _DATA_END):
                self.is_whole = bool(kind) and not damaged
                return
            try:
                heads = [self._take(*record) for record in _unpacked(kind, body)]
            except _DAMAGE:
                damaged = True
                continue
            if messages := [head for head in heads if head]:
                channels, times = zip(*messages, strict=True)
                self._blocks.append((offset, set(channels)))
                self.counts.update(channels)
                self.start, self.end = min(self.start, *times), max(self.end, *times)

    def _take(self, kind: int, body: memoryview) -> tuple[int, int] | None:
        if kind == _SCHEMA:
            self._schemas[struct.unpack_from("<H", body)[0]] = _text(body[2:])
        elif kind == _CHANNEL:
            channel, schema = struct.unpack_from("<HH", body)
            self.channels[channel] = _text(body[4:]), self._schemas.get(schema, "")
        return _MESSAGE_HEAD.unpack_from(body) if kind == _MESSAGE else None


def _read_record(file: BinaryIO) -> tuple[int, memoryview]:
    """The next record. Its kind is 0 if it cannot be read. Only a chunk is returned in part."""
    with suppress(struct.error):
        kind, length = _RECORD.unpack(file.read(_RECORD.size))
        body = file.read(length) if length <= LARGEST_BLOCK else b""
        if len(body) == length or (kind == _CHUNK and body):
            return kind, memoryview(body)
    return 0, memoryview(b"")


def _unpacked(kind: int, body: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The record itself, or the whole records in a chunk."""
    if kind != _CHUNK:
        yield kind, body
        return
    size, checksum = _CHUNK_HEAD.unpack_from(body)
    compression = _text(body[_CHUNK_HEAD.size :])
    start = _CHUNK_HEAD.size + 4 + len(compression) + 8
    (stored,) = struct.unpack_from("<Q", body, start - 8)
    records = body[start : start + stored]
    is_cut = len(records) < stored
    if compression:
        records = memoryview(_DECOMPRESSORS[compression]().decompress(records, min(size, LARGEST_BLOCK)))
    if not is_cut and (len(records) != size or checksum not in (0, zlib.crc32(records))):
        raise ValueError("the chunk is damaged")
    while len(records) >= _RECORD.size:
        kind, length = _RECORD.unpack_from(records)
        body, records = records[_RECORD.size :][:length], records[_RECORD.size + length :]
        if not kind or len(body) < length:
            if is_cut:
                return
            raise ValueError("the chunk is damaged")
        yield kind, body


def _text(data: memoryview) -> str:
    return str(data[4 : 4 + struct.unpack_from("<I", data)[0]], "utf-8")
