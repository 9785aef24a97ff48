"""The whole pipeline: an image and some names in, metric cuboids out."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ovmono3d_core.detect.region import check_region, stands_in
from ovmono3d_core.detect.selection import Boxes, select
from ovmono3d_core.detect.upright import turned_back
from ovmono3d_core.detections import Detections, Detections2D
from ovmono3d_core.errors import EngineError, InputError
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.ground import quarter_turns
from ovmono3d_core.geometry.intrinsics import check_intrinsics
from ovmono3d_core.input_checks import check_frame, check_image, checked_boxes
from ovmono3d_core.io.pixels import depth_warning
from ovmono3d_core.lift.lifter import LiftInput
from ovmono3d_core.limits import MAX_DETECTIONS
from ovmono3d_core.modes import Mode
from ovmono3d_core.plan import Models, Plan, check_keys, make_plan, reported, retaught
from ovmono3d_core.prompts import singular_key
from ovmono3d_core.settings import DetectorSettings
from ovmono3d_core.teaching.crops import cut
from ovmono3d_core.teaching.examples import check_replaceable, write_taught
from ovmono3d_core.teaching.taught import Taught

if TYPE_CHECKING:
    from ovmono3d_core.stream import Stream

Prompts = Sequence[str] | str
ViewCache = Callable[..., list[Any]]  # given a `find`, and then its arguments
# The score model reorders boxes, so it is given more than are wanted, and weaker ones.
_FEWEST_CANDIDATES = 100
_WEAKEST_CANDIDATE = 0.02  # the network's own score, over the lowest threshold
log = logging.getLogger(__name__)


class Detector:
    """Finds the objects that `prompts` name, as metric cuboids.

    The first one on a machine downloads the models and builds their engines. Any number of threads and
    streams may share one. They take turns only inside each network, so one frame's work on the CPU overlaps
    another's on the GPU, and `configure` holds none of them up.

    Args:
        prompts: Names, as a list or separated by commas.
        **settings: The fields of `DetectorSettings`, such as `examples={"my bracket": "pictures/bracket"}`.

    Raises:
        InputError: A setting is unknown or bad.
        EngineError: A model cannot be had, or cannot run as asked.
    """

    def __init__(self, prompts: Prompts = (), **settings: Any) -> None:
        checked = DetectorSettings(prompts=prompts, **settings)
        check_keys(checked, DetectorSettings())
        models = Models(checked)
        self._loaded: Models | None = models
        self._settings_lock = threading.Lock()
        taught = retaught(Taught(lambda: models.teacher), checked, DetectorSettings.model_fields)
        self._plan = make_plan(models, checked, taught)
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
            check_keys(new, old)
            self._plan = make_plan(self.models, new, retaught(self._plan.taught, new, changes))

    def teach(
        self, prompt: str, rgb: np.ndarray, box: ArrayLike | None = None, look_alike: bool = False
    ) -> int:
        """Add one example of a prompt, from the next frame on.

        Args:
            prompt: One of the prompts.
            rgb: (H, W, 3) uint8.
            box: x1 y1 x2 y2 in pixels, around the thing. Left out, the whole picture.
            look_alike: It is not the thing, and such things must be left out.

        Returns:
            How many pictures of the thing the prompt now has.
        """
        check_image(rgb)
        whole = [0, 0, *rgb.shape[1::-1]]
        crop = cut(rgb, checked_boxes(np.array([whole if box is None else box]), 1, rgb)[0])
        taught = self._reteach(prompt, lambda taught: taught.with_crop(prompt, crop, look_alike))
        return taught.prompts[singular_key(prompt)].examples.picture_count

    def forget(self, prompt: str) -> None:
        """Drop the examples that `teach` gave a prompt."""
        self._reteach(prompt, lambda taught: taught.without_crops(prompt))

    def save_taught(self, path: str | Path) -> None:
        """Write every prompt's examples, wherever they came from, to a file for the setting `taught_file`."""
        if not (prompts := self._plan.taught.prompts):
            raise InputError("nothing has been taught")
        check_replaceable(path := Path(path).expanduser())
        write_taught(path, {key: own.examples for key, own in prompts.items()})

    def close(self) -> None:
        """Free the models, once the frames in progress are done."""
        with self._settings_lock:
            self._loaded = None
            self._plan = self._plan._replace(taught=Taught(lambda: self.models.teacher), search=None)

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
        settings = plan.settings
        self._check(plan, rgb, camera, depth)
        if not settings.prompts:
            return Detections.empty(), {}

        models = self.models  # held, so that `close` cannot take them from this frame
        # Boxes that turn out to be out of range must not use up `max_detections`.
        most = MAX_DETECTIONS if settings.limits_range else settings.max_detections
        (boxes, scores, queries), seconds = _find_boxes(models, plan, rgb, camera, most, view_cache)
        started = time.perf_counter()
        labels, priors = [settings.prompts[query] for query in queries], plan.priors.rows(queries)
        found = self._lift(models, plan.mode, LiftInput(rgb, camera, depth, labels, scores, boxes, priors))
        found = reported(found, queries, plan)
        return found, seconds | {"lift": time.perf_counter() - started}

    def detect2d(self, rgb: np.ndarray, camera: Camera, prompts: Prompts | None = None) -> Detections2D:
        """The 2D boxes alone, best first. The arguments are those of a call; range limits do not apply."""
        plan = self._plan_for(prompts)
        self._check(plan, rgb, camera, None)
        if not plan.settings.prompts:
            return Detections2D([], np.empty(0), np.empty((0, 4)))
        (boxes, scores, queries), _ = _find_boxes(
            self.models, plan, rgb, camera, plan.settings.max_detections
        )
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
        boxes = checked_boxes(boxes2d, len(labels), rgb)
        priors = self.models.size_table.priors(labels, plan.settings.sizes)
        given = np.ones(len(labels)) if scores is None else np.asarray(scores, dtype=float)
        if given.shape != (len(labels),):
            raise InputError(f"scores has shape {given.shape}; {len(labels)} labels need ({len(labels)},)")
        seen = LiftInput(rgb, camera, depth, list(labels), given, boxes, priors)
        return replace(self._lift(self.models, plan.mode, seen), scores=given, boxes2d=boxes)

    def stream(self, executor: Executor | None = None, **settings: Any) -> "Stream":
        """A `Stream` for one camera. Any number of them may share this detector.

        Args:
            executor: Runs the networks in the background, for a live camera. Without one they run
                inside the stream's call, and the results do not depend on the machine's speed.
            **settings: The fields of `StreamSettings`.
        """
        from ovmono3d_core.stream import Stream, StreamSettings  # single frames are spared SciPy's 30 MB

        return Stream(self, StreamSettings(**settings), executor)

    def _reteach(self, prompt: str, change: Callable[[Taught], Taught]) -> Taught:
        with self._settings_lock:
            if singular_key(prompt) not in map(singular_key, self.prompts):
                raise InputError(f"{prompt!r:.200} is none of the prompts ({', '.join(self.prompts):.200})")
            self._plan = make_plan(self.models, self.settings, change(self._plan.taught))
            return self._plan.taught

    def _check(self, plan: Plan, rgb: np.ndarray, camera: Camera, depth: np.ndarray | None) -> None:
        check_frame(rgb, camera, depth)
        plan.mode.check(camera)
        warning = check_intrinsics(camera, camera.cropped)
        self._warn_once(f"intrinsics of {camera.width}x{camera.height}", warning)

    def _warn_once(self, kind: str, warning: str | None) -> None:
        if warning and kind not in self._warned:
            self._warned.add(kind)
            log.warning("%s", warning)

    def _lift(self, models: Models, mode: Mode, seen: LiftInput) -> Detections:
        found = models.lifter(seen._replace(fixed_camera=mode.fixed_camera))
        if seen.depth is not None:
            self._warn_once("depth", depth_warning(found, seen.depth, seen.camera))
        return mode.place(found, seen.camera, seen.priors)

    def _plan_for(self, prompts: Prompts | None) -> Plan:
        plan = self._plan
        return (
            plan
            if prompts is None
            else make_plan(self.models, plan.settings.replace(prompts=prompts), plan.taught)
        )


def _find_boxes(
    models: Models,
    plan: Plan,
    rgb: np.ndarray,
    camera: Camera,
    most: int,
    view_cache: ViewCache | None = None,
) -> tuple[Boxes, dict[str, float]]:
    settings, detector2d, started = plan.settings, models.detector2d, time.perf_counter()
    check_region(settings.region, camera.width, camera.height)
    turns = quarter_turns(camera.up)
    upright = np.ascontiguousarray(np.rot90(rgb, turns) if turns else rgb)
    views = plan.mode.views(camera, turns, detector2d.layout, settings)
    run = view_cache or (lambda find, *arguments: find(*arguments))
    if plan.search is None:
        candidates = run(detector2d.find, upright, views, plan.queries)
    else:
        candidates, by_example = map(
            list, zip(*run(plan.search.find, upright, views, plan.search), strict=True)
        )
    inferred = time.perf_counter()

    limit = MAX_DETECTIONS if settings.region else max(2 * most, _FEWEST_CANDIDATES)
    weakest = _WEAKEST_CANDIDATE * plan.thresholds.min()
    found = plan.road_users.assemble(select(views, candidates, weakest, limit), max(upright.shape))
    if plan.search is not None:
        found = plan.search.merged(found, views, by_example, weakest, limit)
    found = found.rows(found.scores >= plan.thresholds[found.queries])
    found = found._replace(boxes=turned_back(found.boxes, turns, upright.shape))
    found = plan.mode.revise(found, camera, plan.priors)
    kept = stands_in(settings.region, found.boxes) & (found.scores >= plan.thresholds[found.queries])
    found = found.rows(kept).best_first().rows(slice(most))
    return found, {"network": inferred - started, "select": time.perf_counter() - inferred}
