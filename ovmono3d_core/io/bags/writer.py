"""A ROS 2 bag in MCAP, which is complete and readable even if the work that fills it stops early."""

import shutil
import tempfile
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
from ovmono3d_core.io.bags.frames import is_static
from ovmono3d_core.io.bags.reader import Record
from ovmono3d_core.io.messages.types import typestore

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
    """Replaces what is at `path` only on leaving, and only if `frames` has been counted up by then."""

    def __init__(self, path: Path, source: Path) -> None:
        self.path, self.frames = path.resolve(), 0
        if source.resolve().is_relative_to(self.path):
            raise InputError(f"{path} is or holds the input; choose another output")
        if self.path.exists() and not _is_only_a_bag(self.path):
            raise InputError(f"{path} is not a folder with just a bag in it, so it will not be replaced")
        self._connections: dict[str, Connection] = {}

    def __enter__(self) -> "BagWriter":
        self._scratch = Path(tempfile.mkdtemp(prefix="partial_bag_", dir=self.path.parent))
        folder = self._scratch / self.path.name
        self._writer = Writer(folder, version=_METADATA_VERSION, storage_plugin=StoragePlugin.MCAP)
        self._writer.open()
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.close()
        if self.frames:
            if self.path.exists():
                self.path.rename(self._scratch / f"{self.path.name}.old")
            self._writer.path.rename(self.path)
        shutil.rmtree(self._scratch)

    def write(self, topic: str, logged: int, message: Any) -> None:
        kind = message.__msgtype__
        self.copy(Record(topic, logged, typestore().serialize_cdr(message, kind)), kind)

    def copy(self, record: Record, kind: str) -> None:
        if record.topic not in self._connections:
            latched = is_static(record.topic) or record.topic.endswith("camera_info")
            self._connections[record.topic] = self._writer.add_connection(
                record.topic, kind, typestore=typestore(), offered_qos_profiles=[_LATCHED] * latched
            )
        self._writer.write(self._connections[record.topic], record.logged, record.data)


def _is_only_a_bag(path: Path) -> bool:
    return path.is_dir() and {file.name for file in path.iterdir()} <= {"metadata.yaml", f"{path.name}.mcap"}
