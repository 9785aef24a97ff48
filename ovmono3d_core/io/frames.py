"""One camera's frames, from a video or from a folder of pictures."""

import logging
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.images import IMAGE_SUFFIXES, UNREAD_SUFFIXES, read_photo
from ovmono3d_core.io.orientation import AS_STORED
from ovmono3d_core.io.video import VIDEO_SUFFIXES, Frame, Video, evenly_spaced
from ovmono3d_core.settings import CameraSettings

_UNIX_TIME = re.compile(r"(?<!\d)(1\d{9})(?:[._](\d{1,9})|(\d{3}|\d{6}|\d{9}))$")
_UNTIMED_RATE = 10.0
_MAX_NAMED = 10
log = logging.getLogger(__name__)


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def files_in(folder: Path) -> list[Path]:
    """The pictures and videos in a folder, in natural order (2 before 10).

    Other files are named in the log.
    """
    taken, passed = [], []
    for path in sorted(folder.iterdir(), key=_natural):
        known = path.suffix.lower() in IMAGE_SUFFIXES + UNREAD_SUFFIXES + VIDEO_SUFFIXES
        if known and not path.name.startswith(".") and not path.is_dir():
            taken.append(path)
        else:
            passed.append(path.name + "/" * path.is_dir())
    if taken and passed:
        more = f" and {len(passed) - _MAX_NAMED} more" if len(passed) > _MAX_NAMED else ""
        names = ", ".join(passed[:_MAX_NAMED]) + more
        log.warning("%s: left out, as hidden or as no picture or video: %s", folder, names)
    return taken


def _natural(path: Path) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]+)", path.name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name


class Pictures:
    """Picture files as the frames of one camera, with the attributes and methods of a `Video`.

    Args:
        paths: In order. If every name ends in a Unix time, those order and time them instead.
        fps: Their rate. With neither this nor such names, `timed` is False and frames have no `seconds`.
        turned: Whether to make the turn that each file asks for.
        bit_depth: As in `CameraSettings`.
    """

    def __init__(
        self, paths: list[Path], fps: float | None = None, turned: bool = True, bit_depth: int | None = None
    ) -> None:
        self.path, self.length = paths[0].parent if len(paths) > 1 else paths[0], len(paths)
        self.rate, self.timed, self.problems = fps or _UNTIMED_RATE, fps is not None, list[str]()
        self._paths, self._turned, self._bit_depth = paths, turned, bit_depth
        self._times = np.arange(len(paths)) / self.rate
        stamps = [_nanoseconds(path) for path in paths]
        if fps is None and all(stamps) and len(set(stamps)) == len(paths) > 1:
            self._paths = sorted(paths, key=_nanoseconds)
            self._times = (np.sort(stamps) - min(stamps)) / 1e9
            self.rate, self.timed = (len(paths) - 1) / self._times[-1], True

    def read(self, after: float = -math.inf) -> Iterator[Frame]:
        return self._frames(np.flatnonzero(self._times > after).tolist())

    def sample(self, most: int) -> Iterator[Frame]:
        return self._frames(evenly_spaced(self.length, most))

    def _frames(self, numbers: list[int]) -> Iterator[Frame]:
        self.problems = []
        for number in numbers:
            try:
                rgb, orientation = read_photo(self._paths[number], self._bit_depth)
            except InputError as error:
                self.problems.append(str(error))
                continue
            orientation = orientation if self._turned else AS_STORED
            seconds = float(self._times[number]) if self.timed else None
            yield Frame(orientation.turn(rgb), self._paths[number], number, seconds, orientation)


def _nanoseconds(path: Path) -> int:
    match = _UNIX_TIME.search(path.stem)
    return int(match[1] + (match[2] or match[3]).ljust(9, "0")) if match else 0


Clip = Video | Pictures


def clip_of(paths: list[Path], camera: CameraSettings, fps: float | None = None) -> Clip:
    """One video, or any number of pictures."""
    # A roll of over 45 degrees describes the picture as stored, so its orientation tag is then ignored.
    turned = abs(camera.camera_roll_deg or 0) <= 45
    return Video(paths[0], turned) if is_video(paths[0]) else Pictures(paths, fps, turned, camera.bit_depth)


def open_clip(path: Path, camera: CameraSettings, fps: float | None = None) -> Clip:
    """A video, or a folder of frames whose times are known from their names or from `fps`."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    paths = files_in(path) if path.is_dir() else [path]
    if not paths or (len(paths) > 1 and any(map(is_video, paths))):
        raise InputError(f"{path} must be a video, or a folder with the frames of one camera and no video")
    clip = clip_of(paths, camera, fps)
    if isinstance(clip, Pictures) and not clip.timed:
        raise InputError(f"{path} does not say when its frames were taken: give --fps")
    return clip
