"""A traffic study, from a fixed camera's recording to a folder of tables and pictures."""

import json
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ovmono3d_core.io.images import write_rgb
from ovmono3d_core.io.outputs import write_file
from ovmono3d_core.io.video_writer import VideoWriter
from ovmono3d_core.roadside.traffic import tables
from ovmono3d_core.roadside.traffic.counting import StudySettings, on_the_road
from ovmono3d_core.roadside.traffic.observations import Store
from ovmono3d_core.roadside.traffic.pictures import PathPictures, StudyVideo, draw_shapes
from ovmono3d_core.roadside.traffic.road_users import road_users
from ovmono3d_core.roadside.traffic.site import Site
from ovmono3d_core.settings import DetectorSettings

VERSION = 1
PREVIEW, VIDEO, SUMMARY, OBSERVATIONS = "preview.jpg", "traffic.mp4", "study.json", ".observations"
_PICTURES = "paths.jpg", "paths_above.jpg"
FILES = (*tables.FILES, *_PICTURES, SUMMARY)


class Recording(NamedTuple):
    """A fixed camera's frames.

    Attributes:
        site: The camera.
        first: Its first picture.
        length: How many frames it declares.
        rate: Their mean number a second.
        frames: Gives the time and picture of each frame that is later than the given seconds.
        problems: Gives what the last reading has lost.
    """

    site: Site
    first: np.ndarray
    length: int
    rate: float
    frames: Callable[[float], Iterable[tuple[float, np.ndarray]]]
    problems: Callable[[], list[str]]


class Study:
    """One recording's study. The constructor checks the lines and zones against the camera."""

    def __init__(self, recording: Recording, settings: StudySettings, folder: Path) -> None:
        self._recording, self._interval, self._folder = recording, settings.interval, folder
        self._lines = on_the_road(settings.lines, settings.lines_in_metres, recording.site)
        self._zones = on_the_road(settings.zones, settings.lines_in_metres, recording.site)

    def preview(self) -> None:
        drawn = draw_shapes(self._recording.first, self._recording.site.pixels, self._lines, self._zones)
        write_rgb(self._folder / PREVIEW, drawn)

    def write(self, store: Store, settings: DetectorSettings, with_video: bool) -> dict[str, Any]:
        """Writes the `FILES` from a finished store, and returns the summary."""
        recording, folder, shapes = self._recording, self._folder, (self._lines, self._zones)
        duration = store.seconds + 1 / recording.rate
        with ExitStack() as stack:
            written = tables.Tables(folder, *shapes, self._interval, stack)
            pictures, video = PathPictures(recording.first, recording.site, *shapes), None
            if with_video:
                scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=folder / OBSERVATIONS))
                video = StudyVideo(Path(scratch), recording.site, *shapes)
            for user in road_users(store, recording.site, settings):
                written.add(user)
                pictures.add(user)
                if video:
                    video.add(user)
            lines = written.finish(duration)
            if video:
                with VideoWriter(folder / VIDEO, recording.rate) as writer:
                    video.write(recording.frames(-np.inf), writer)
        for name, picture in zip(_PICTURES, pictures.finish(), strict=True):
            write_rgb(folder / name, picture)
        summary = {
            "version": VERSION,
            "seconds": round(duration, 2),
            "road_users": dict(written.moved.most_common()),
            "never_moved": written.standing,
            "lines": lines,
            "calibration_error_included": recording.site.mount_covariance is not None,
            "problems": store.problems,
        }
        write_file(folder / SUMMARY, json.dumps(summary, indent=1) + "\n")
        return summary
