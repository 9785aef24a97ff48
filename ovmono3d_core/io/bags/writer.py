"""A ROS 2 bag in MCAP, which is complete and readable even if the work that fills it stops early."""

import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Final

from rosbags.interfaces import (
    Connection,
    Qos,
    QosDurability,
    QosHistory,
    QosLiveliness,
    QosReliability,
    QosTime,
)
from rosbags.rosbag2 import StoragePlugin, Writer

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.bags.reader import Record
from ovmono3d_core.io.bags.topics import is_static
from ovmono3d_core.io.messages.types import typestore
from ovmono3d_core.io.outputs import atomic_output

_METADATA_VERSION: Final = 8  # 9 spells QoS in a way that Humble cannot parse
_UNSET = QosTime(0, 0)
_LATCHED = Qos(
    QosHistory.KEEP_LAST,
    100,
    QosReliability.RELIABLE,
    QosDurability.TRANSIENT_LOCAL,
    _UNSET,
    _UNSET,
    QosLiveliness.AUTOMATIC,
    _UNSET,
    False,
)


class BagWriter:
    """Writes a bag inside a `with` block. The caller adds 1 to `frames` for each frame that it writes.

    On leaving, also after Ctrl-C or bad input, what was written replaces `path` as a whole bag. With no
    frames, or if the disk is full, `path` stays as it was.

    Args:
        path: The bag's folder.
        source: The input, which may not be in that folder.
    """

    def __init__(self, path: Path, source: Path) -> None:
        self.path, self.frames, self.is_written = path.resolve(), 0, False
        if source.resolve().is_relative_to(self.path):
            raise InputError(f"{path} is or holds the input; choose another output")
        if self.path.exists() and not _is_only_a_bag(self.path):
            raise InputError(f"{path} is not a folder with just a bag in it, so it will not be replaced")
        self._connections: dict[str, Connection] = {}

    def __enter__(self) -> "BagWriter":
        with ExitStack() as stack:
            folder = stack.enter_context(atomic_output(self.path))
            self._writer = Writer(folder, version=_METADATA_VERSION, storage_plugin=StoragePlugin.MCAP)
            self._writer.open()
            self._output = stack.pop_all()
        return self

    def __exit__(self, kind: Any, error: Any, trace: Any) -> None:
        with self._output:
            self._writer.close()
            if isinstance(error, OSError):  # a write may have stopped half way
                raise error
            if not self.frames:
                shutil.rmtree(self._writer.path)
        self.is_written = bool(self.frames)

    def write(self, topic: str, logged: int, message: Any) -> None:
        kind = message.__msgtype__
        self.copy(Record(topic, logged, typestore().serialize_cdr(message, kind)), kind)

    def copy(self, record: Record, kind: str) -> None:
        if record.topic not in self._connections:
            latched = is_static(record.topic) or record.topic.endswith(
                ("camera_info", "/map", "/map_markers")
            )
            self._connections[record.topic] = self._writer.add_connection(
                record.topic, kind, typestore=typestore(), offered_qos_profiles=[_LATCHED] * latched
            )
        self._writer.write(self._connections[record.topic], record.logged, record.data)


def _is_only_a_bag(path: Path) -> bool:
    return path.is_dir() and {file.name for file in path.iterdir()} <= {"metadata.yaml", f"{path.name}.mcap"}
