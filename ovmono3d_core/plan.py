"""What a `Detector` loads once, and what it works out whenever its settings change."""

import logging
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ovmono3d_core import cache
from ovmono3d_core.compiled import keep_code_in
from ovmono3d_core.detect.detector2d import open_detector2d
from ovmono3d_core.detect.road_users import RoadUsers
from ovmono3d_core.detect.selection import select
from ovmono3d_core.detect.views import Candidates, View
from ovmono3d_core.detections import Detections
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.boxes2d import box_iou, nms
from ovmono3d_core.lift.lifter import blank_input
from ovmono3d_core.lift.registry import open_lifter
from ovmono3d_core.lift.size_table import SizePrior, SizeTable, read_table
from ovmono3d_core.modes import MODES, Mode
from ovmono3d_core.prompts import singular_key
from ovmono3d_core.settings import DetectorSettings
from ovmono3d_core.teaching.taught import ExampleSearch, Taught
from ovmono3d_core.teaching.teacher import Teacher

_SAME_OUTLINE = 0.65  # IoU
log = logging.getLogger(__name__)


class Models:
    """What a `Detector` loads once: the 2D detector, the lifter and the size table."""

    def __init__(self, settings: DetectorSettings) -> None:
        keep_code_in(settings.cache_dir)
        self.detector2d = detector2d = open_detector2d(settings)
        self.lifter = open_lifter(settings, detector2d.backend)
        _compile_geometry()
        names, _ = read_table()

        def embed_names(folder: Path) -> None:
            np.save(folder / "embeddings.npy", detector2d.encode(names))

        entry = cache.obtain(detector2d.folder.with_name(cache.entry_name("size-names", names)), embed_names)
        self.size_table = SizeTable(detector2d.encode, np.load(entry / "embeddings.npy"))

    @cached_property
    def teacher(self) -> Teacher:
        return Teacher(self.detector2d)


def _compile_geometry() -> None:
    """So that no camera's frame waits for the compiler. Each lifter sees to its own."""
    blank = blank_input()
    blank.camera.project(np.ones(3))
    box_iou(blank.boxes, blank.boxes)
    candidates = Candidates(blank.boxes, blank.scores, np.zeros(1, int), np.zeros((1, 4)))
    found = select([View(0, 0, 64, 64, 64, 64)], [candidates], 0, 1)
    for mode in MODES.values():
        mode.revise(found, blank.camera.mounted(5, 20, 0), blank.priors._replace(on_ground=np.ones(1)))


class Plan(NamedTuple):
    """All that follows from the settings. It is swapped whole, so that a frame never sees half a change."""

    settings: DetectorSettings
    mode: Mode
    queries: Any  # the prompts, then the negative prompts, then the road users' parts
    road_users: RoadUsers
    thresholds: np.ndarray  # for each prompt, then infinity for each negative one
    priors: SizePrior
    taught: Taught
    search: ExampleSearch | None  # if any of the prompts is taught


def make_plan(models: Models, settings: DetectorSettings, taught: Taught) -> Plan:
    prompts = list(map(singular_key, settings.prompts))
    negatives = list(map(singular_key, settings.negative_prompts))
    priors = models.size_table.priors(prompts, settings.sizes)
    road_users = RoadUsers(prompts, negatives, np.exp(priors.log_size))
    queries = models.detector2d.queries(prompts, [*negatives, *road_users.parts])
    thresholds = np.array(settings.thresholds(prompts) + [np.inf] * len(negatives))
    search = taught.search(prompts, queries)
    return Plan(settings, MODES[settings.mode], queries, road_users, thresholds, priors, taught, search)


def retaught(taught: Taught, settings: DetectorSettings, changed: Collection[str]) -> Taught:
    """With the files read that the `changed` settings name."""
    if "taught_file" in changed:
        taught = taught.with_file(settings.taught_file)
        if taught.loaded and taught.loaded.keys().isdisjoint(map(singular_key, settings.prompts)):
            log.warning(
                "%s teaches none of the prompts, but %.200s", settings.taught_file, ", ".join(taught.loaded)
            )
    return taught.with_folders(settings.examples) if "examples" in changed else taught


def reported(found: Detections, queries: np.ndarray, plan: Plan) -> Detections:
    """Those that the settings keep, best first. The lifter may have lowered scores and grown 2D boxes."""
    settings, order = plan.settings, (-found.scores).argsort(kind="stable")
    # A part and the whole often grow into the same cuboid. The weaker is then certainly wrong.
    distinct = order[nms(found.boxes2d[order], queries[order], _SAME_OUTLINE, 1)]
    scores = np.zeros(len(found))
    scores[distinct] = found.scores[distinct]
    kept = scores >= plan.thresholds[queries]
    if settings.limits_range:
        ranges = np.linalg.norm(found.centers, axis=1)
        kept &= (ranges >= settings.min_range) & (ranges <= settings.max_range)
    order = (-scores).argsort(kind="stable")
    rows = order[kept[order]][: settings.max_detections]
    best = found[rows]
    best.scores[:] = scores[rows]
    return best


def check_keys(new: DetectorSettings, old: DetectorSettings) -> None:
    """A new key that names no prompt is a mistake. An old one may be waiting for its prompt to come back."""
    for name, key in new.unmatched_keys():
        if key not in getattr(old, name):
            raise InputError(f"{name}: {key!r} is none of the prompts ({', '.join(new.prompts):.200})")
        if new.prompts != old.prompts:
            log.warning("%s: %r is none of the new prompts, and has no effect for now", name, key)
