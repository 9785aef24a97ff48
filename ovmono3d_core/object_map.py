"""What stands where: the still objects that any camera has seen."""

import threading
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from ovmono3d_core.detections import Detections
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.mapping import association, jumps
from ovmono3d_core.mapping.appearance import unchanged
from ovmono3d_core.mapping.index import Neighbours
from ovmono3d_core.mapping.sources import Link, Source
from ovmono3d_core.mapping.store import Store
from ovmono3d_core.mapping.visibility import clear_views, in_picture, in_sight
from ovmono3d_core.mapping.warm_up import warm_up
from ovmono3d_core.tracking import Tracks
from ovmono3d_core.tracking.batches import lengths

MAX_OBJECTS = 100_000
_MOST_SOURCES = 64
_LONGEST_MISS = 1.0  # seconds that one key frame can count for


@dataclass(frozen=True, eq=False)
class MapObjects:
    """N objects of a map, oldest first.

    Attributes:
        detections: Their boxes in the map's frame. The 2D boxes are zero.
        ids: N positive numbers, which an object keeps for as long as it is remembered.
        last_seen: N times, in seconds, of the last frame that showed each.
    """

    detections: Detections
    ids: list[int]
    last_seen: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)


class ObjectMap:
    """Remembers still objects, from the tracks of any number of cameras. Any thread may call it.

    Args:
        max_objects: Past this many, those that were seen longest ago are dropped.

    Attributes:
        revision: Goes up whenever `objects` may have changed.
        lock: Hold it to make several calls see one state.

    Example:
        >>> remembered = ObjectMap()
        >>> remembered.update(stream(rgb, camera, seconds, map_from_camera), camera, map_from_camera)
        >>> remembered.nearest(map_from_camera[:3, 3], "chair").detections.centers
    """

    def __init__(self, max_objects: int = 10_000) -> None:
        if not 1 <= max_objects <= MAX_OBJECTS:
            raise InputError(f"max_objects must be from 1 to {MAX_OBJECTS:,}, not {max_objects}")
        warm_up()
        self.revision, self.lock, self.store = 0, threading.RLock(), Store(max_objects)
        self._sources: dict[int, Source] = {}
        self._clock = self._odometer = self._odometer_at_jump = 0.0

    @property
    def objects(self) -> MapObjects:
        """Every remembered object."""
        with self.lock:
            rows = np.flatnonzero(self.store.table["remembered"])
            return self._report(rows[np.argsort(self.store.table["id"][rows])])

    def nearest(self, point: ArrayLike, label: str = "") -> MapObjects:
        """The one object whose centre is nearest to a point (x, y, z) of the map's frame, or none.

        Args:
            point: Metres.
            label: Search only objects of this prompt, in any spelling.
        """
        point = np.asarray(point, float)
        if point.shape != (3,) or not np.isfinite(point).all():
            raise InputError(f"the point must be a finite x, y and z, not {point.tolist()!r:.80}")
        with self.lock:
            table = self.store.table
            wanted = table["remembered"] & (table["label"] == self.store.code(label) if label else True)
            ranges = np.where(wanted, lengths(table["center"] - point), np.inf)
            return self._report(np.array([ranges.argmin()] if wanted.any() else [], int))

    def clear(self) -> None:
        """Forget every object. Ids are never used twice."""
        with self.lock:
            self.store.free(np.arange(len(self.store.table)))
            self.revision += 1

    def transform(self, new_from_old: np.ndarray) -> None:
        """Move the whole map to another frame, given the rigid 4x4 transform."""
        with self.lock:
            self._move(np.asarray(_checked(new_from_old)), per_metre=None)
            for source in self._sources.values():
                source.map_from_fixed = None

    def update(
        self,
        tracks: Tracks,
        camera: Camera,
        fixed_from_camera: np.ndarray | None,
        map_from_fixed: np.ndarray | None = None,
        depth: np.ndarray | None = None,
    ) -> list[int]:
        """Take in one frame of one camera. Call it for every frame, empty ones too.

        Args:
            tracks: As the camera's stream gave them, in the fixed frame.
            camera: That frame's.
            fixed_from_camera: Its 4x4 pose. With None, tracks get ids and nothing is remembered.
            map_from_fixed: 4x4, if the map has a frame of its own, as `map` is to `odom`. It may jump.
            depth: Metres, registered to the image. It tells a hidden object from one that is gone.

        Returns:
            An id for each track. Cameras that see one object give it one id, which is also the map's.
        """
        pose, found = _checked(fixed_from_camera), tracks
        if pose is not None and map_from_fixed is not None:
            pose, found = _checked(map_from_fixed) @ pose, tracks.transformed(map_from_fixed)
        with self.lock:
            source = self._source(tracks.source)
            if pose is not None:
                self._follow_jump(source, pose, map_from_fixed, tracks.detections)
            source.advance(tracks.seconds, pose, tracks.detections)
            self._clock, self._odometer = max(self._clock, source.clock), max(self._odometer, source.odometer)
            links = [source.links.setdefault(track, Link(0)) for track in tracks.ids]
            if pose is not None and tracks.key_frame:
                self._key_frame(source, links, found, camera, pose, depth)
            for link in links:
                link.id, link.clock = link.id or self.store.new_id(), source.clock
            return [link.id for link in links]

    def _key_frame(
        self,
        source: Source,
        links: list[Link],
        tracks: Tracks,
        camera: Camera,
        pose: np.ndarray,
        depth: np.ndarray | None,
    ) -> None:
        store, origin = self.store, pose[:3, 3]
        store.expire(self._clock)
        seen = store.observations(tracks, camera, pose, self._clock, self._odometer)
        near = store.index.around(origin, seen["reach"].max(initial=0))
        rows = self._match(links, seen, near) if len(seen) else near.rows[:0]
        changed = store.absorb(rows, seen, tracks.velocity_known | tracks.measured)

        # Only what was looked for can be missed.
        table, unseen = store.table, in_sight(near, camera, pose)
        unseen = unseen[table["remembered"][unseen] & ~store.mask(rows)[unseen]]
        if tracks.prompts:
            sought = np.zeros(len(store.labels) + 1, bool)
            sought[list(map(store.code, tracks.prompts))] = True
            unseen = unseen[sought[table["label"][unseen]]]
        if tracks.camera_from_searched is not None:  # nor what has come into view since that picture
            unseen = in_picture(table, unseen, camera, pose @ tracks.camera_from_searched)
        missed, boxes = clear_views(table, unseen, camera, pose, tracks.detections, depth)
        excusable = store.miss(missed, min(source.clock - source.key_frame_clock, _LONGEST_MISS))
        if tracks.thumbnail is not None and excusable.any():
            rows, objects = missed[excusable], table[missed[excusable]]
            rays = objects["center"] - origin
            store.excuse(rows[unchanged(objects["views"], tracks.thumbnail, camera, boxes[excusable], rays)])
        changed |= store.forget_missed(missed, self._clock)
        source.key_frame_clock = source.clock
        self.revision += changed

    def _match(self, links: list[Link], seen: np.ndarray, near: Neighbours) -> np.ndarray:
        """The row of each observation's object, which may be a new one. The links are set to them."""
        table = self.store.table
        first = {link.row: link for link in reversed(links) if self.store.holds(link.row, link.id)}
        rows = np.array([link.row if first.get(link.row) is link else -1 for link in links])
        linked = np.flatnonzero(rows >= 0)
        observations, others = association.candidate_pairs(seen, near)
        unlinked = ~self.store.mask(rows)[others]
        observations, others = (
            np.append(linked, observations[unlinked]),
            np.append(rows[linked], others[unlinked]),
        )
        own, objects = seen.take(observations), table.take(others)
        squares, costs = association.distances(own, objects)
        fits = squares < association.GATE

        # A track whose range has become known may turn out not to be the object that it was taken for.
        strays = linked[~fits[: len(linked)] & association.seen_by_others(own, objects)[: len(linked)]]
        for stray in strays:
            rows[stray], links[stray].id = -1, 0
        fits[: len(linked)] = False
        free = fits & (rows[observations] < 0)
        matched, matches = association.assign(observations[free], others[free], costs[free])
        rows[matched] = matches

        # Or it turns out to be one that is already known. Two that were seen together stay two.
        if (doubled := fits & ~free & ~self.store.mask(matches)[others]).any():
            mine, theirs = table[rows[observations[doubled]]], objects[doubled]
            doubled[doubled] = association.may_be_one(mine, theirs)
            for index, other in zip(
                *association.assign(observations[doubled], others[doubled], costs[doubled]), strict=True
            ):
                rows[index] = self._merge(rows[index], other)

        new = np.flatnonzero(rows < 0)
        # An id whose row was merged or reused may be another track's by now.
        ids = [(links[index].row < 0 and links[index].id) or self.store.new_id() for index in new]
        rows[new] = self.store.allocate(ids, rows)
        for link, row, number in zip(
            links, rows.tolist(), self.store.table["id"][rows].tolist(), strict=True
        ):
            link.row, link.id = row, number
        return rows

    def _merge(self, one: int, other: int) -> int:
        """Make two rows one, under the older id, and return it."""
        kept, dropped = sorted((one, other), key=lambda row: self.store.table["id"][row])
        for link in (link for source in self._sources.values() for link in source.links.values()):
            if link.row == dropped and self.store.holds(dropped, link.id):
                link.row, link.id = kept, int(self.store.table["id"][kept])
        self.store.merge(kept, dropped)
        self.revision += 1
        return kept

    def _follow_jump(
        self, source: Source, pose: np.ndarray, map_from_fixed: np.ndarray | None, found: Detections
    ) -> None:
        before, source.map_from_fixed = source.map_from_fixed, map_from_fixed
        if map_from_fixed is not None and before is not None:
            correction = map_from_fixed @ np.linalg.inv(before)
        elif map_from_fixed is None and source.pose is not None:  # the fixed frame itself may jump
            correction = pose @ np.linalg.inv(source.pose @ source.step)
        else:
            return
        size = jumps.jump_size(correction, pose[:3, 3])
        if size < jumps.SMALLEST_JUMP or (
            map_from_fixed is None and not jumps.unexplained(source, size, found)
        ):
            return
        for other in self._sources.values():  # cameras in the same fixed frame must not report it again
            if other is not source and jumps.same_frame(other.map_from_fixed, before, pose[:3, 3]):
                other.map_from_fixed = map_from_fixed
        self._move(correction, jumps.fading(size, self._odometer - self._odometer_at_jump))
        self._merge_overlapping(np.flatnonzero(self.store.table["id"]))
        self._odometer_at_jump = self._odometer

    def _move(self, correction: np.ndarray, per_metre: float | None) -> None:
        for source in self._sources.values():
            source.pose = None if source.pose is None else correction @ source.pose
        if len(rows := np.flatnonzero(self.store.table["id"])):
            objects = self.store.table[rows]
            jumps.correct(objects, correction, self._odometer, per_metre)
            self.store.write(rows, objects)
        self.revision += 1

    def _merge_overlapping(self, rows: np.ndarray) -> None:
        """Drift may have made two objects of one, which a loop closure brings together."""
        if len(rows) < 2:
            return
        table = self.store.table
        apart = np.column_stack([table["center"][rows], 1e6 * table["label"][rows]])
        gaps, nearest = (column[:, 1] for column in KDTree(apart).query(apart, 2))
        close = gaps < table["size"][rows].max(axis=1)
        ones, others = rows[close], rows[nearest[close]]
        same = (ones != others) & association.overlap(table[ones], table[others])
        for one, other in zip(ones[same], others[same], strict=True):
            if table["id"][one] and table["id"][other]:
                self._merge(one, other)

    def _source(self, number: int) -> Source:
        source = self._sources.pop(number, None) or Source(self._clock, self._odometer, self._clock)
        self._sources[number] = source  # the last to be used is the last in order
        if len(self._sources) > _MOST_SOURCES:
            del self._sources[next(iter(self._sources))]
        return source

    def _report(self, rows: np.ndarray) -> MapObjects:
        table = self.store.table
        labels = [self.store.labels[code] for code in table["label"][rows].tolist()]
        names = "center", "size", "rotation", "covariance", "rotation_covariance"
        boxes2d, columns = np.zeros((len(rows), 4)), [table[name][rows] for name in names]
        found = Detections(labels, table["score"][rows], boxes2d, *columns)
        return MapObjects(found, table["id"][rows].tolist(), table["stamp"][rows])


def _checked(pose: np.ndarray | None) -> np.ndarray | None:
    if pose is not None and (np.shape(pose) != (4, 4) or not np.isfinite(pose).all()):
        raise InputError(f"a pose must be a finite 4x4 matrix, not {pose!r:.80}")
    return None if pose is None else np.array(pose, float)
