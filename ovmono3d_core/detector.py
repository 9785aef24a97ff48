"""The whole pipeline: an image and some names in, metric cuboids out."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ovmono3d_core.detect.detector2d import open_detector2d
from ovmono3d_core.detect.region import check_region, stands_in
from ovmono3d_core.detect.road_users import RoadUsers
from ovmono3d_core.detect.selection import Boxes, select
from ovmono3d_core.detect.upright import turned_back
from ovmono3d_core.detect.views import Candidates
from ovmono3d_core.detections import Detections, Detections2D
from ovmono3d_core.engines import cache
from ovmono3d_core.errors import EngineError, InputError
from ovmono3d_core.geometry.boxes2d import nms
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.ground import quarter_turns
from ovmono3d_core.geometry.intrinsics import check_intrinsics
from ovmono3d_core.io.images import check_pixel_count
from ovmono3d_core.io.pixels import depth_warning
from ovmono3d_core.lift.lifter import LiftInput
from ovmono3d_core.lift.registry import open_lifter
from ovmono3d_core.lift.size_table import SizePrior, SizeTable, read_table
from ovmono3d_core.limits import MAX_DETECTIONS
from ovmono3d_core.modes import MODES, Mode
from ovmono3d_core.prompts import singular_key
from ovmono3d_core.settings import DetectorSettings
from ovmono3d_core.stream import Stream, StreamSettings

Prompts = Sequence[str] | str
ViewCache = Callable[..., list[Candidates]]  # given a `find`, and then its arguments
# The score model reorders boxes, so it is given more than are wanted, and weaker ones.
_FEWEST_CANDIDATES = 100
_WEAKEST_CANDIDATE = 0.02  # the network's own score, over the lowest threshold
_SAME_OUTLINE = 0.65  # IoU
log = logging.getLogger(__name__)


class Models:
    """What a `Detector` loads once: the 2D detector, the lifter and the size table."""

    def __init__(self, settings: DetectorSettings) -> None:
        self.detector2d = detector2d = open_detector2d(settings)
        self.lifter = open_lifter(settings, detector2d.backend)
        names, _ = read_table()

        def embed_names(folder: Path) -> None:
            np.save(folder / "embeddings.npy", detector2d.encode(names))

        entry = cache.obtain(detector2d.folder.with_name(cache.entry_name("size-names", names)), embed_names)
        self.size_table = SizeTable(detector2d.encode, np.load(entry / "embeddings.npy"))


class _Plan(NamedTuple):
    """All that follows from the settings. It is swapped whole, so that a frame never sees half a change."""

    settings: DetectorSettings
    mode: Mode
    queries: Any  # the prompts, then the negative prompts, then the road users' parts
    road_users: RoadUsers
    thresholds: np.ndarray  # for each prompt, then infinity for each negative one
    priors: SizePrior


class Detector:
    """Finds the objects that `prompts` name, as metric cuboids.

    The first one on a machine downloads the models and builds their engines. Any number of threads and
    streams may share one: their frames take turns, and `configure` does not hold them up.

    Args:
        prompts: Names, as a list or separated by commas.
        **settings: The fields of `DetectorSettings`.

    Raises:
        InputError: A setting is unknown or bad.
        EngineError: A model cannot be had, or cannot run as asked.
    """

    def __init__(self, prompts: Prompts = (), **settings: Any) -> None:
        checked = DetectorSettings(prompts=prompts, **settings)
        _check_keys(checked, DetectorSettings())
        self._loaded: Models | None = Models(checked)
        self._frame_lock, self._settings_lock = threading.Lock(), threading.Lock()
        self._plan = self._prepare(checked)
        self._warned: set[str] = set()
        detector2d = self.models.detector2d
        self.backend, self.precision = detector2d.backend, detector2d.precision
        self.warnings = [*detector2d.warnings, *self.models.lifter.warnings]

    @property
    def settings(self) -> DetectorSettings:
        return self._plan.settings

    @property
    def prompts(self) -> list[str]:
        return list(self.settings.prompts)

    @prompts.setter
    def prompts(self, prompts: Prompts) -> None:
        self.configure(prompts=prompts)

    @property
    def models(self) -> Models:
        if self._loaded is None:
            raise EngineError("the detector is closed")
        return self._loaded

    def configure(self, **changes: Any) -> None:
        """Change settings from the next frame on. If any is refused, with an `InputError`, none changes."""
        with self._settings_lock:
            old, new = self.settings, self.settings.replace(**changes)
            for name in changes:
                if DetectorSettings.model_fields[name].frozen and getattr(new, name) != getattr(old, name):
                    raise InputError(f"{name} cannot change once the detector is made")
            _check_keys(new, old)
            self._plan = self._prepare(new)

    def close(self) -> None:
        """Free the models, once the frame in progress is done."""
        with self._frame_lock:
            self._loaded = None

    def __call__(
        self, rgb: np.ndarray, camera: Camera, depth: np.ndarray | None = None, prompts: Prompts | None = None
    ) -> Detections:
        """Find the objects in one image.

        Args:
            rgb: (H, W, 3) uint8.
            camera: Its intrinsics, and what is known of its mount.
            depth: (h, w) floats in metres, registered to the image, at any resolution. 0 and NaN are holes.
            prompts: For this call only, in place of the detector's.

        Returns:
            The objects in the camera's optical frame, best first.
        """
        return self.timed(rgb, camera, depth, prompts)[0]

    def timed(
        self,
        rgb: np.ndarray,
        camera: Camera,
        depth: np.ndarray | None = None,
        prompts: Prompts | None = None,
        view_cache: ViewCache | None = None,
    ) -> tuple[Detections, dict[str, float]]:
        """The same as a call, with the seconds spent in the stages "network", "select" and "lift".

        `view_cache` is for a fixed camera, and reuses the candidates of views that have not changed.
        """
        plan = self._plan_for(prompts)
        settings, mode = plan.settings, plan.mode
        self._check(plan, rgb, camera, depth)
        if not settings.prompts:
            return Detections.empty(), {}

        with self._frame_lock:
            # Boxes that turn out to be out of range must not use up `max_detections`.
            most = MAX_DETECTIONS if settings.limits_range else settings.max_detections
            (boxes, scores, queries), seconds = self._boxes(plan, rgb, camera, most, view_cache)
            started = time.perf_counter()
            labels, priors = [settings.prompts[query] for query in queries], plan.priors.rows(queries)
            found = self._lift(mode, LiftInput(rgb, camera, depth, labels, scores, boxes, priors))

        found = _reported(found, queries, plan)
        return found, seconds | {"lift": time.perf_counter() - started}

    def detect2d(self, rgb: np.ndarray, camera: Camera, prompts: Prompts | None = None) -> Detections2D:
        """The 2D boxes alone, best first. The arguments are those of a call; range limits do not apply."""
        plan = self._plan_for(prompts)
        self._check(plan, rgb, camera, None)
        if not plan.settings.prompts:
            return Detections2D([], np.empty(0), np.empty((0, 4)))
        with self._frame_lock:
            (boxes, scores, queries), _ = self._boxes(plan, rgb, camera, plan.settings.max_detections)
        return Detections2D([plan.settings.prompts[query] for query in queries], scores, boxes)

    def lift(
        self,
        rgb: np.ndarray,
        camera: Camera,
        boxes2d: ArrayLike,
        labels: Sequence[str],
        scores: ArrayLike | None = None,
        depth: np.ndarray | None = None,
    ) -> Detections:
        """A cuboid for each of N given 2D boxes, such as another detector's.

        Args:
            rgb, camera, depth: As for a call.
            boxes2d: (N, 4) x1 y1 x2 y2 in pixels.
            labels: N names, which give the usual sizes. They need not be among the prompts.
            scores: (N,). Left out, all are 1.

        Returns:
            The objects in the order given, with their 2D boxes and scores unchanged.
        """
        plan = self._plan
        self._check(plan, rgb, camera, depth)
        boxes = _checked_boxes(boxes2d, len(labels), camera)
        priors = self.models.size_table.priors(labels, plan.settings.sizes)
        given = np.ones(len(labels)) if scores is None else np.asarray(scores, dtype=float)
        if given.shape != (len(labels),):
            raise InputError(f"scores has shape {given.shape}; {len(labels)} labels need ({len(labels)},)")
        with self._frame_lock:
            found = self._lift(plan.mode, LiftInput(rgb, camera, depth, list(labels), given, boxes, priors))
        return replace(found, scores=given, boxes2d=boxes)

    def stream(self, executor: Executor | None = None, **settings: Any) -> Stream:
        """A `Stream` for one camera. Any number of them may share this detector.

        Args:
            executor: Runs the networks in the background, for a live camera. Without one they run
                inside the stream's call, and the results do not depend on the machine's speed.
            **settings: The fields of `StreamSettings`.
        """
        return Stream(self, StreamSettings(**settings), executor)

    def _check(self, plan: _Plan, rgb: np.ndarray, camera: Camera, depth: np.ndarray | None) -> None:
        _check_frame(rgb, camera, depth)
        plan.mode.check(camera)
        warning = check_intrinsics(camera, camera.cropped)
        self._warn_once(f"intrinsics of {camera.width}x{camera.height}", warning)

    def _warn_once(self, kind: str, warning: str | None) -> None:
        if warning and kind not in self._warned:
            self._warned.add(kind)
            log.warning("%s", warning)

    def _boxes(
        self, plan: _Plan, rgb: np.ndarray, camera: Camera, most: int, view_cache: ViewCache | None = None
    ) -> tuple[Boxes, dict[str, float]]:
        settings, detector2d, started = plan.settings, self.models.detector2d, time.perf_counter()
        check_region(settings.region, camera.width, camera.height)
        turns = quarter_turns(camera.up)
        upright = np.ascontiguousarray(np.rot90(rgb, turns))
        views = plan.mode.views(camera, turns, detector2d.layout, settings)
        find = detector2d.find if view_cache is None else partial(view_cache, detector2d.find)
        candidates = find(upright, views, plan.queries)
        inferred = time.perf_counter()

        limit = MAX_DETECTIONS if settings.region else max(2 * most, _FEWEST_CANDIDATES)
        found = select(views, candidates, _WEAKEST_CANDIDATE * plan.thresholds.min(), limit)
        found = plan.road_users.assemble(found, max(upright.shape))
        found = found.rows(found.scores >= plan.thresholds[found.queries])
        found = found._replace(boxes=turned_back(found.boxes, turns, upright.shape))
        found = plan.mode.revise(found, camera, plan.priors)
        kept = stands_in(settings.region, found.boxes) & (found.scores >= plan.thresholds[found.queries])
        found = found.rows(kept).best_first().rows(slice(most))
        return found, {"network": inferred - started, "select": time.perf_counter() - inferred}

    def _lift(self, mode: Mode, seen: LiftInput) -> Detections:
        found = self.models.lifter(seen._replace(fixed_camera=mode.fixed_camera))
        if seen.depth is not None:
            self._warn_once("depth", depth_warning(found, seen.depth, seen.camera))
        return mode.place(found, seen.camera, seen.priors)

    def _plan_for(self, prompts: Prompts | None) -> _Plan:
        return self._plan if prompts is None else self._prepare(self.settings.replace(prompts=prompts))

    def _prepare(self, settings: DetectorSettings) -> _Plan:
        prompts = list(map(singular_key, settings.prompts))
        negatives = list(map(singular_key, settings.negative_prompts))
        priors = self.models.size_table.priors(prompts, settings.sizes)
        road_users = RoadUsers(prompts, negatives, np.exp(priors.log_size))
        queries = self.models.detector2d.queries(prompts, [*negatives, *road_users.parts])
        thresholds = np.array(settings.thresholds(prompts) + [np.inf] * len(negatives))
        return _Plan(settings, MODES[settings.mode], queries, road_users, thresholds, priors)


def _reported(found: Detections, queries: np.ndarray, plan: _Plan) -> Detections:
    """Those that the settings keep, best first. The lifter may have lowered scores and grown 2D boxes."""
    settings, scores = plan.settings, np.zeros(len(found))
    order = np.argsort(-found.scores, kind="stable")
    # A part and the whole often grow into the same cuboid. The weaker is then certainly wrong.
    distinct = order[nms(found.boxes2d[order], queries[order], _SAME_OUTLINE, 1)]
    scores[distinct] = found.scores[distinct]
    kept = scores >= plan.thresholds[queries]
    if settings.limits_range:
        ranges = np.linalg.norm(found.centers, axis=1)
        kept &= (ranges >= settings.min_range) & (ranges <= settings.max_range)
    order = np.argsort(-scores, kind="stable")
    return replace(found, scores=scores)[order[kept[order]][: settings.max_detections]]


def _check_keys(new: DetectorSettings, old: DetectorSettings) -> None:
    """A new key that names no prompt is a mistake. An old one may be waiting for its prompt to come back."""
    for name, key in new.unmatched_keys():
        if key not in getattr(old, name):
            raise InputError(f"{name}: {key!r} is none of the prompts ({', '.join(new.prompts):.200})")
        if new.prompts != old.prompts:
            log.warning("%s: %r is none of the new prompts, and has no effect for now", name, key)


def _check_frame(rgb: np.ndarray, camera: Camera, depth: np.ndarray | None) -> None:
    if not isinstance(rgb, np.ndarray) or rgb.dtype != np.uint8 or rgb.shape[2:] != (3,):
        given = f"{rgb.shape} {rgb.dtype}" if isinstance(rgb, np.ndarray) else type(rgb).__name__
        raise InputError(f"the image must be an HxWx3 array of uint8 in RGB order, not {given}")
    check_pixel_count(rgb.shape[1], rgb.shape[0])
    if rgb.shape[:2] != (camera.height, camera.width):
        raise InputError(
            f"the image is {rgb.shape[1]}x{rgb.shape[0]}; the camera is for {camera.width}x{camera.height}"
        )
    if depth is None:
        return
    if depth.ndim != 2 or not depth.size or depth.dtype.kind != "f":
        raise InputError(f"depth must be an HxW array of floats in metres, not {depth.shape} {depth.dtype}")
    if abs(depth.shape[1] * camera.height / (depth.shape[0] * camera.width) - 1) > 0.02:
        raise InputError(
            f"depth is {depth.shape[1]}x{depth.shape[0]}, so it cannot be registered to "
            f"a {camera.width}x{camera.height} image"
        )


def _checked_boxes(boxes2d: ArrayLike, count: int, camera: Camera) -> np.ndarray:
    boxes = np.asarray(boxes2d, dtype=float)
    if boxes.shape != (count, 4) and (count or boxes.size):
        raise InputError(f"boxes2d has shape {boxes.shape}; {count} labels need ({count}, 4)")
    boxes = boxes.reshape(count, 4)
    inside = boxes.clip(0, [camera.width, camera.height] * 2)
    for box in boxes[~((inside[:, 2:] > inside[:, :2]).all(axis=1) & np.isfinite(boxes).all(axis=1))]:
        raise InputError(f"the 2D box {box.tolist()} covers nothing of the image; expected x1 y1 x2 y2")
    return boxes
