"""The whole pipeline: a picture and some names in, metric cuboids out."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ovmono3d_core.detect.finder import open_detector2d
from ovmono3d_core.detect.region import stands_in
from ovmono3d_core.detect.road_users import RoadUsers
from ovmono3d_core.detect.selection import select
from ovmono3d_core.detect.tiling import views_for
from ovmono3d_core.detect.upright import turned_back
from ovmono3d_core.detections import Detections
from ovmono3d_core.engines import cache
from ovmono3d_core.errors import EngineError, InputError
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.ground import quarter_turns
from ovmono3d_core.io.images import check_pixel_count
from ovmono3d_core.lift.lifter import LiftInput, open_lifter
from ovmono3d_core.lift.size_table import SizePrior, SizeTable, read_table
from ovmono3d_core.limits import MAX_DETECTIONS
from ovmono3d_core.roadside.road import check_sees_the_road, on_the_road
from ovmono3d_core.roadside.road_sizes import named_by_size
from ovmono3d_core.settings import DetectorSettings, prompt_key
from ovmono3d_core.stream import Stream, StreamSettings


class _Search(NamedTuple):
    """All that follows from the settings. Swapped whole, so that a frame never sees half a change."""

    settings: DetectorSettings
    queries: Any  # the prompts, then the negative prompts, then the road users' parts
    road_users: RoadUsers
    thresholds: np.ndarray  # one for each query
    thresholds2d: np.ndarray  # lower, if the lifter may raise a score
    priors: SizePrior


class _Models:
    def __init__(self, settings: DetectorSettings) -> None:
        self.finder = finder = open_detector2d(settings)
        self.lifter = open_lifter(settings, finder.backend)
        names, _ = read_table()

        def embed_names(folder: Path) -> None:
            np.save(folder / "embeddings.npy", finder.encode(names))

        entry = cache.obtain(finder.folder.with_name(cache.entry_name("size-names", names)), embed_names)
        self.size_table = SizeTable(finder.encode, np.load(entry / "embeddings.npy"))


class Detector:
    """Finds the things that `prompts` name. The keywords are the fields of `DetectorSettings`.

    The first one on a machine downloads the model and builds its engine. It takes one frame at a time;
    `configure` may be called from another thread meanwhile.
    """

    def __init__(self, prompts: Sequence[str] | str = (), **settings: Any) -> None:
        checked = DetectorSettings(**settings).replace(prompts=prompts)
        self._loaded: _Models | None = _Models(checked)
        self._frame_lock, self._settings_lock = threading.Lock(), threading.Lock()
        self._search = self._prepare(checked)
        self.backend, self.precision = self._models.finder.backend, self._models.finder.precision
        self.warnings = [*self._models.finder.warnings, *getattr(self._models.lifter, "warnings", ())]

    @property
    def settings(self) -> DetectorSettings:
        return self._search.settings

    @property
    def prompts(self) -> list[str]:
        return list(self.settings.prompts)

    @prompts.setter
    def prompts(self, prompts: Sequence[str] | str) -> None:
        self.configure(prompts=prompts)

    def configure(self, **changes: Any) -> None:
        """Change settings from the next frame on. If any is refused, none changes."""
        with self._settings_lock:
            settings = self.settings.replace(**changes)
            for name in changes:
                if DetectorSettings.model_fields[name].frozen and getattr(settings, name) != getattr(
                    self.settings, name
                ):
                    raise InputError(f"{name} cannot change once the detector is made")
            self._search = self._prepare(settings)

    def close(self) -> None:
        """Free the models."""
        self._loaded = None

    def __call__(
        self,
        rgb: np.ndarray,
        camera: Camera,
        depth: np.ndarray | None = None,
        prompts: Sequence[str] | str | None = None,
    ) -> Detections:
        """The objects in an HxWx3 uint8 picture, best first. `prompts` is for this call only."""
        return self.timed(rgb, camera, depth, prompts)[0]

    def stream(self, executor: Executor | None = None, **settings: Any) -> Stream:
        """A `Stream` for one camera. Any number of them may share this detector.

        Args:
            executor: Runs the networks in the background, for a live camera. Without one they run
                inside the stream's call, and the results do not depend on the machine's speed.
            **settings: The fields of `StreamSettings`.
        """
        return Stream(self, StreamSettings(**settings), executor)

    def timed(
        self,
        rgb: np.ndarray,
        camera: Camera,
        depth: np.ndarray | None = None,
        prompts: Sequence[str] | str | None = None,
    ) -> tuple[Detections, dict[str, float]]:
        """The same as a call, with the seconds that each stage took."""
        search = self._search if prompts is None else self._prepare(self.settings.replace(prompts=prompts))
        _check_frame(rgb, camera, depth, search.settings.mode)
        settings, models = search.settings, self._models
        if not settings.prompts:
            return Detections.empty(), {}

        with self._frame_lock:
            started = time.perf_counter()
            turns = quarter_turns(camera.up)
            upright = np.ascontiguousarray(np.rot90(rgb, turns))
            views = views_for(camera, turns, models.finder.layout, settings)
            candidates = models.finder.find(upright, views, search.queries)
        inferred = time.perf_counter()

        # Boxes that turn out to be out of range must not use up `max_detections`.
        most = MAX_DETECTIONS if settings.limits_range or settings.region else settings.max_detections
        candidates = [search.road_users.assemble(found) for found in candidates]
        boxes, scores, queries = select(views, candidates, search.thresholds2d, most)
        boxes = turned_back(boxes, turns, upright.shape)
        if settings.mode == "roadside":
            scores, queries = named_by_size(camera, boxes, scores, queries, search.priors)
        inside = stands_in(settings.region, boxes)
        boxes, scores, queries = boxes[inside], scores[inside], queries[inside]
        selected = time.perf_counter()

        labels = [settings.prompts[query] for query in queries]
        priors = search.priors.rows(queries)
        found = self._lift(LiftInput(rgb, camera, depth, labels, scores, boxes, priors, settings.mode))
        # The lifter may have changed the scores.
        ranges = np.linalg.norm(found.centers, axis=1)
        kept = found.scores >= search.thresholds[queries]
        if settings.limits_range:
            kept &= (ranges >= settings.min_range) & (ranges <= settings.max_range)
        order = np.argsort(-found.scores, kind="stable")
        rows = order[kept[order]][: settings.max_detections]
        return found[rows], {
            "network": inferred - started,
            "select": selected - inferred,
            "lift": time.perf_counter() - selected,
        }

    def lift(
        self,
        rgb: np.ndarray,
        camera: Camera,
        boxes2d: ArrayLike,
        labels: Sequence[str],
        scores: ArrayLike | None = None,
        depth: np.ndarray | None = None,
    ) -> Detections:
        """A cuboid for each of someone else's 2D boxes (x1 y1 x2 y2), in their order."""
        mode = self.settings.mode
        _check_frame(rgb, camera, depth, mode)
        boxes = _checked_boxes(boxes2d, len(labels), camera)
        priors = self._models.size_table.priors(labels, self.settings.sizes)
        confidences = np.ones(len(labels)) if scores is None else np.asarray(scores)
        return self._lift(
            LiftInput(rgb, camera, depth, list(labels), confidences, boxes, priors, mode, foreign=True)
        )

    def _lift(self, seen: LiftInput) -> Detections:
        found = self._models.lifter(seen)
        return on_the_road(found, seen.camera, seen.priors) if seen.mode == "roadside" else found

    @property
    def _models(self) -> _Models:
        if self._loaded is None:
            raise EngineError("the detector is closed")
        return self._loaded

    def _prepare(self, settings: DetectorSettings) -> _Search:
        own = {prompt_key(prompt): score for prompt, score in settings.prompt_thresholds.items()}
        thresholds = [own.get(prompt_key(prompt), settings.score_threshold) for prompt in settings.prompts]
        priors = self._models.size_table.priors(settings.prompts, settings.sizes)
        road_users = RoadUsers(settings.prompts, settings.negative_prompts, np.exp(priors.log_size))
        least = np.array(thresholds + [np.inf] * len(settings.negative_prompts))
        return _Search(
            settings,
            self._models.finder.queries(settings.prompts, [*settings.negative_prompts, *road_users.parts]),
            road_users,
            least,
            getattr(self._models.lifter, "least_2d_scores", np.asarray)(least),
            priors,
        )


def _check_frame(rgb: np.ndarray, camera: Camera, depth: np.ndarray | None, mode: str) -> None:
    if not isinstance(rgb, np.ndarray) or rgb.dtype != np.uint8 or rgb.shape[2:] != (3,):
        given = f"{rgb.shape} {rgb.dtype}" if isinstance(rgb, np.ndarray) else type(rgb).__name__
        raise InputError(f"the image must be an HxWx3 array of uint8 in RGB order, not {given}")
    check_pixel_count(rgb.shape[1], rgb.shape[0])
    if rgb.shape[:2] != (camera.height, camera.width):
        raise InputError(
            f"the image is {rgb.shape[1]}x{rgb.shape[0]}; the camera is for {camera.width}x{camera.height}"
        )
    if mode == "roadside":
        check_sees_the_road(camera)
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
