"""The first pass over a recording: what the stream sees, kept on disk a part at a time."""

import json
import math
import shutil
from collections.abc import Callable, Iterable, Iterator
from io import BytesIO
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.boxes2d import box_iou
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.io.outputs import write_file
from ovmono3d_core.roadside.changes import ViewCache
from ovmono3d_core.roadside.road import hidden_shares
from ovmono3d_core.roadside.traffic.site import Site
from ovmono3d_core.settings import DetectorSettings
from ovmono3d_core.tracking import Tracks

VERSION = 1
PART_SECONDS = 20.0
KEY_FRAME_INTERVAL = 0.5  # a study need not see a newcomer as soon as a robot must
_DUE = 0.95  # of the interval, since frames come at uneven times
_RARELY = 10.0  # seconds: the observer picks the key frames, so the stream's own interval is long
_SHORTEST_STEP = 0.09  # seconds between observations of followed boxes
_IDS_A_RUN = 10**9
_MIN_IOU = 0.7  # of a detection and the track that took it
_PROGRESS = ("parts", "seconds", "finished", "problems")

# One box in one frame. Centres are in the optical frame; NaN where there is none.
OBSERVATION = np.dtype(
    [
        ("seconds", float),
        ("track", np.int64),  # negative for a detection that the stream has not confirmed
        ("followed", float, 3),  # the centre that the stream reports
        ("step", float, 3),  # of that centre since the last observation, if only its points moved it
        ("step_seconds", float),
        ("box", np.float32, 4),
        # The rest is only where the networks detected it in this very frame.
        ("center", float, 3),
        ("size", np.float32, 3),
        ("yaw", np.float32),  # in the site's frame
        ("label", np.int32),  # the prompt's number
        ("score", np.float32),  # else 0
        ("hidden", np.float32),  # the share of its box that a nearer one covers
    ]
)


class RoadDetector(Protocol):
    """What a study needs of a `Detector`."""

    @property
    def settings(self) -> DetectorSettings: ...

    def timed(self, rgb: np.ndarray, camera: Camera, *, view_cache: ViewCache) -> tuple[Detections, Any]: ...

    def stream(self, *, key_frame_interval: float) -> Callable[..., Tracks]: ...


class Observer:
    """Turns a fixed camera's frames into rows of `OBSERVATION`.

    The networks run at a steady rate, so that a busy road costs no more than that, and a `Stream` follows
    their boxes in between.

    Args:
        detector: In roadside mode.
        site: The camera.
        interval: The seconds from one run of the networks to the next.
        first_id: Added to the stream's ids.
    """

    def __init__(
        self, detector: RoadDetector, site: Site, interval: float = KEY_FRAME_INTERVAL, first_id: int = 0
    ) -> None:
        self.views = ViewCache()
        self._detector, self._site, self._interval = detector, site, interval
        self._first_id, self._unconfirmed = first_id, 0
        self._stream = detector.stream(key_frame_interval=_RARELY)
        self._last_seconds = self._key_seconds = -math.inf
        self._last_centers = dict[int, np.ndarray]()

    def __call__(self, rgb: np.ndarray, seconds: float) -> np.ndarray:
        """The observations of an HxWx3 uint8 frame that was taken at `seconds`."""
        site, found = self._site, None
        if seconds - self._key_seconds >= _DUE * self._interval:
            found, _ = self._detector.timed(rgb, site.camera, view_cache=self.views)
            self._key_seconds = seconds
        tracks = self._stream(rgb, site.camera, seconds, site.pose, found=found)
        if not tracks.key_frame and seconds - self._last_seconds < _SHORTEST_STEP:
            return np.empty(0, OBSERVATION)
        centers = (tracks.detections.centers - site.position) @ site.pose[:3, :3]
        rows = _blank(len(tracks))
        rows["track"], rows["followed"], rows["box"] = tracks.ids, centers, tracks.detections.tight_boxes2d
        rows["track"] += self._first_id
        if found is not None:
            rows = self._with_detections(rows, tracks, found)
        elif not tracks.key_frame:
            before = [self._last_centers.get(number, np.full(3, np.nan)) for number in tracks.ids]
            rows["step"] = centers - np.reshape(before, (-1, 3))
            rows["step_seconds"] = seconds - self._last_seconds
        rows["seconds"] = self._last_seconds = seconds
        self._last_centers = dict(zip(tracks.ids, centers, strict=True))
        return rows

    def _with_detections(self, rows: np.ndarray, tracks: Tracks, found: Detections) -> np.ndarray:
        """Adds the raw detections, which smoothing needs in place of the stream's filtered boxes."""
        boxes = found.tight_boxes2d
        if not len(found):
            return rows
        seen = _blank(len(found))
        seen["track"] = -(self._first_id + self._unconfirmed + 1 + np.arange(len(found)))
        seen["box"] = boxes
        seen["center"] = found.centers
        seen["size"] = found.sizes
        seen["score"] = found.scores
        lengthwise = found.rotations[:, :, 0] @ self._site.pose[:3, :3].T
        seen["yaw"] = np.arctan2(lengthwise[:, 1], lengthwise[:, 0])
        seen["label"] = [self._detector.settings.prompts.index(label) for label in found.labels]
        seen["hidden"] = hidden_shares(boxes)
        self._unconfirmed += len(found)
        if not len(rows):
            return seen
        overlaps = box_iou(boxes, tracks.detections.tight_boxes2d)
        mine, theirs = np.flatnonzero(overlaps.max(axis=1) > _MIN_IOU), overlaps.argmax(axis=1)
        mine = mine[overlaps.argmax(axis=0)[theirs[mine]] == mine]
        seen["track"][mine] = rows["track"][theirs[mine]]
        seen["followed"][mine] = rows["followed"][theirs[mine]]
        return np.concatenate([seen, np.delete(rows, theirs[mine])])


def _blank(count: int) -> np.ndarray:
    rows = np.zeros(count, OBSERVATION)
    rows["followed"] = rows["step"] = rows["center"] = np.nan
    return rows


class Store:
    """A folder of a recording's observations, from which an interrupted pass goes on.

    Args:
        folder: It belongs to the store, which empties it if it holds those of another `identity`.
        identity: All that the observations depend on, as JSON can hold it.

    Attributes:
        seconds: The time of the last frame that is stored.
        problems: What the reading of the recording lost, so far.
        finished: Whether that was its last frame.
    """

    def __init__(self, folder: Path, identity: Any) -> None:
        self._folder, self._key = folder, json.loads(json.dumps([VERSION, identity]))
        self.parts, self.seconds, self.finished, self.problems = 0, -math.inf, False, list[str]()
        try:
            saved = json.loads((folder / "progress.json").read_bytes())
            if saved["key"] == self._key and all(
                np.load(self._part(n), "r").dtype == OBSERVATION for n in range(saved["parts"])
            ):
                self.parts, self.seconds, self.finished, self.problems = (saved[name] for name in _PROGRESS)
        except (OSError, ValueError, KeyError, TypeError, EOFError):
            pass  # it is only a cache

    @property
    def first_id(self) -> int:
        return self.parts * _IDS_A_RUN

    def fill(
        self,
        observer: Observer,
        frames: Iterable[tuple[float, np.ndarray]],
        problems: Callable[[], list[str]],
    ) -> None:
        """Observes `frames`, each a time and a picture, which are those after `seconds`."""
        if not self.parts:
            shutil.rmtree(self._folder, ignore_errors=True)
        rows, earlier = [np.empty(0, OBSERVATION)], self.problems
        seconds = self.seconds
        for seconds, rgb in frames:
            rows.append(observer(rgb, seconds))
            if seconds >= max(self.seconds, 0) + PART_SECONDS:
                self._save(rows, seconds, earlier + problems())
                del rows[1:]
        self.finished = True
        self._save(rows, seconds, earlier + problems())

    def __iter__(self) -> Iterator[np.ndarray]:
        return (np.load(self._part(number)) for number in range(self.parts))

    def _part(self, number: int) -> Path:
        return self._folder / f"{number:06}.npy"

    def _save(self, rows: list[np.ndarray], seconds: float, problems: list[str]) -> None:
        np.save(content := BytesIO(), np.concatenate(rows))
        write_file(self._part(self.parts), content.getvalue())
        self.parts, self.seconds, self.problems = self.parts + 1, seconds, list(dict.fromkeys(problems))
        write_file(
            self._folder / "progress.json",
            json.dumps({"key": self._key} | {name: getattr(self, name) for name in _PROGRESS}),
        )
