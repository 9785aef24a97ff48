"""The whole messages of a sqlite3 bag that is cut or damaged. The layout is sqlite.org/fileformat2.html.

SQLite reaches rows through interior pages, which are written after the rows and so are the first to be lost.
This reads the leaf pages directly, as its shell's `.recover` does, and writes nothing.
"""

import struct
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

_MAGIC = b"SQLite format 3\0"
_TABLE_LEAF = b"\x0d"
_INTEGER_BYTES = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0)  # by serial type
_DAMAGE = (struct.error, IndexError, ValueError)


def write_ahead_log(path: Path) -> Path | None:
    """The database's write-ahead log, where a recorder that was killed leaves its newest messages."""
    log = path.with_name(path.name + "-wal")
    return log if log.is_file() and log.stat().st_size else None


def is_cut(path: Path) -> bool:
    """Whether the file is cut short. SQLite would not notice, and read the end of the last page as zeros."""
    return path.stat().st_size % _page_size(path) != 0


def _page_size(path: Path) -> int:
    with path.open("rb") as file:
        header = file.read(18)
    size = int.from_bytes(header[16:], "big") if header.startswith(_MAGIC) else 0
    return 65536 if size == 1 else size if size >= 512 else 4096


class SqliteScan:
    """Reads the file once to index it. `channels` gives each channel's topic and type."""

    def __init__(self, path: Path) -> None:
        self._path, self._size, self._log = path, _page_size(path), write_ahead_log(path)
        self._logged_pages = _committed_pages(self._log, self._size) if self._log else {}
        self.channels: dict[int, tuple[str, str]] = {}
        rows: dict[int, tuple[int, int, int, int, int]] = {}
        with self._opened() as pages:
            in_file = range(2, -(-path.stat().st_size // self._size) + 1)
            for number in chain(in_file, sorted(page for page in self._logged_pages if page >= in_file.stop)):
                for cell in pages.cells(number):
                    with suppress(*_DAMAGE):
                        row, values = pages.row(number, cell)
                        kinds = tuple(map(type, values[:4]))
                        if kinds == (type(None), int, int, memoryview):
                            rows[row] = values[2], row, values[1], number, cell
                        elif kinds == (type(None), str, str, str) and values[3] == "cdr":
                            self.channels[row] = values[1], values[2]
        self._rows = sorted(rows.values())
        self.counts = Counter(channel for _, _, channel, _, _ in self._rows)
        self.start, self.end = (self._rows[0][0], self._rows[-1][0]) if rows else (0, 0)
        # With no log, this is only used on a file that SQLite could not read.
        self.is_whole = bool(self._log) and len(rows) == max(rows, default=0) and not is_cut(path)

    def messages(self, channels: Collection[int]) -> Iterator[tuple[int, int, memoryview]]:
        """The channel, time of recording and data of each, in order of time."""
        with self._opened() as pages:
            for logged, _, channel, number, cell in self._rows:
                if channel in channels:
                    yield channel, logged, pages.row(number, cell)[1][3]

    @contextmanager
    def _opened(self) -> Iterator["_Pages"]:
        with ExitStack() as stack:
            files = [stack.enter_context(path.open("rb")) for path in (self._path, self._log or self._path)]
            yield _Pages(files, self._size, self._logged_pages, self._path.stat().st_size)


class _Pages:
    def __init__(self, files: list[Any], size: int, logged: dict[int, int], file_bytes: int) -> None:
        self._files, self._size, self._logged = files, size, logged
        self._all_bytes = file_bytes + size * len(logged)

    def _read(self, number: int) -> bytes:
        file = self._files[number in self._logged]
        file.seek(self._logged.get(number, (number - 1) * self._size))
        return file.read(self._size)

    def cells(self, number: int) -> tuple[int, ...]:
        """The offsets of the rows in a page, if it is a table's leaf."""
        page = self._read(number)
        with suppress(struct.error):
            if page.startswith(_TABLE_LEAF):
                return struct.unpack_from(f">{struct.unpack_from('>H', page, 3)[0]}H", page, 8)
        return ()

    def row(self, number: int, cell: int) -> tuple[int, list[Any]]:
        """Its id and its values. Raises one of `_DAMAGE` unless it is whole."""
        page, usable = self._read(number), self._size
        length, place = _varint(page, cell)
        row, place = _varint(page, place)
        least, local = (usable - 12) * 32 // 255 - 23, length
        if length > self._all_bytes:
            raise ValueError("the row is longer than the file")
        if length > usable - 35:
            local = least + (length - least) % (usable - 4)
            local = local if local <= usable - 35 else least
        parts, link = [page[place : place + local]], page[place + local :]
        for _ in range(local, length, usable - 4):  # the chain of overflow pages
            if not (following := struct.unpack_from(">I", link)[0]):
                break
            link = self._read(following)
            parts.append(link[4:])
        payload = memoryview(b"".join(parts))[:length]
        if len(payload) < length:
            raise ValueError("the row is cut")
        return row, _values(payload)


def _values(record: memoryview) -> list[Any]:
    end, place = _varint(record, 0)
    values, body = list[Any](), end
    while place < end:
        kind, place = _varint(record, place)
        size = _INTEGER_BYTES[kind] if kind < 12 else (kind - 12) // 2
        data, body = record[body : body + size], body + size
        if kind >= 12:
            values.append(str(data, "utf-8") if kind % 2 else data)
        else:
            values.append(None if not kind else kind - 8 if kind > 7 else int.from_bytes(data, "big"))
    if body != len(record):
        raise ValueError("the record is damaged")
    return values


def _varint(data: bytes | memoryview, place: int) -> tuple[int, int]:
    value = 0
    for end in range(place, place + 8):
        value = value << 7 | data[end] & 127
        if data[end] < 128:
            return value, end + 1
    return value << 8 | data[place + 8], place + 9


def _committed_pages(log: Path, size: int) -> dict[int, int]:
    """Where the newest committed copy of each page lies in a write-ahead log."""
    committed, pending = dict[int, int](), dict[int, int]()
    with log.open("rb") as file:
        salts = file.read(32)[16:24]
        while len(frame := file.read(24 + size)) == 24 + size and frame[8:16] == salts:
            number, ends_commit = struct.unpack_from(">II", frame)
            pending[number] = file.tell() - size
            if ends_commit:
                committed.update(item for item in pending.items() if item[0] <= ends_commit)
                pending = {}
    return committed
