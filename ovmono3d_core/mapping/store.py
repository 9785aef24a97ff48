"""The map's table, with its ids and labels, and the life of a row."""

import numpy as np

from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.cuboid import corners, outlines
from ovmono3d_core.mapping import appearance
from ovmono3d_core.mapping.fusion import add_views, fuse
from ovmono3d_core.mapping.index import Index
from ovmono3d_core.mapping.table import OBJECT, VIEWS, isotropic, mahalanobis
from ovmono3d_core.mapping.visibility import overlaps
from ovmono3d_core.prompts import singular_key
from ovmono3d_core.tracking import Tracks
from ovmono3d_core.tracking.batches import lengths

_CONFIRMING_HITS = 2  # as for a stream's own tracks
_FORGET_SECONDS = 2.0  # of clear view
_MOVING = 11.3  # chi-square of a velocity, at 99%
_CREEP = 0.05  # metres a second that are taken as an error of the poses
_MOVER_SECONDS, _CANDIDATE_SECONDS = 2.0, 60.0  # how long an id is held for a thing that is not remembered
_NEARLY_WHOLE = 0.1  # the share of an outline that may be outside the image
_SPARE_ROWS = 2000  # for those, beyond the remembered ones


class Store:
    """`table` has the dtype `OBJECT`, and grows as needed. A row's label is an index into `labels`."""

    def __init__(self, max_objects: int) -> None:
        self.max_objects, self.next_id, self._expired_at = max_objects, 1, 0.0
        self.table, self.index = np.zeros(0, OBJECT), Index()
        self.labels: list[str] = []
        self._codes: dict[str, int] = {}

    def new_id(self) -> int:
        self.next_id += 1
        return self.next_id - 1

    def code(self, label: str, add: bool = False) -> int:
        """The index of a label, the same for all its spellings. -1 if it is unknown and not to be added."""
        key = singular_key(label)
        if add and key not in self._codes:
            self._codes[key] = len(self.labels)
            self.labels.append(label)
        return self._codes.get(key, -1)

    def holds(self, row: int, number: int) -> bool:
        return row >= 0 and self.table["id"][row] == number

    def mask(self, rows: np.ndarray) -> np.ndarray:
        """True at these rows. A row of -1 is none."""
        mask = np.zeros(len(self.table) + 1, bool)
        mask[rows] = True
        return mask

    def observations(
        self, tracks: Tracks, camera: Camera, pose: np.ndarray, clock: float, odometer: float
    ) -> np.ndarray:
        """Each track as an object with one view. `pose` is the camera's, in the map's frame."""
        found, seen = tracks.detections, np.zeros(len(tracks), OBJECT)
        turn, origin = pose[:3, :3], pose[:3, 3]
        view, offsets = seen["views"][:, 0], found.centers - origin
        for part in (seen, view):
            part["center"], part["covariance"], part["size"] = found.centers, found.covariances, found.sizes
            part["clock"], part["odometer"] = clock, odometer
        # The last view of a thing is usually cut by the image's border, and its centre is then a guess.
        boxes, outside = outlines(camera, corners(offsets @ turn, found.sizes, turn.T @ found.rotations))
        view["covariance"] += isotropic(outside * found.sizes.max(axis=1))
        seen["cut"] = outside > 0
        if tracks.thumbnail is not None:
            appearance.record(view, tracks.thumbnail, camera, found.tight_boxes2d, boxes)
            view["patch"][outside > _NEARLY_WHOLE] = 0
        view["source"], view["track"], view["origin"] = tracks.source or -1, tracks.ids, origin
        seen["reach"] = view["reach"] = ranges = lengths(offsets)
        view["direction"] = offsets / ranges[:, None]
        seen["label"] = [self.code(label, add=True) for label in found.labels]
        seen["rotation"], seen["rotation_covariance"] = found.rotations, found.rotation_covariances
        seen["score"], seen["stamp"], seen["first_clock"] = found.scores, tracks.seconds, clock
        seen["pixels"] = camera.K[0, 0] * found.sizes.max(axis=1) / ranges
        seen["covered"] = overlaps(boxes, found.centers, found.sizes.max(axis=1), found, origin)[0]
        errors = tracks.velocity_covariances + isotropic(np.array(_CREEP))
        seen["speed"] = lengths(tracks.velocities) * (mahalanobis(tracks.velocities, errors) > _MOVING)
        return seen

    def write(self, rows: np.ndarray, objects: np.ndarray) -> None:
        """The only way to change an object's place, size or label, since the index must follow."""
        self.table[rows] = objects
        self.index.set(rows, objects)

    def absorb(self, rows: np.ndarray, seen: np.ndarray, judged: np.ndarray) -> bool:
        """Update rows by an observation each. Returns whether any was or is now a remembered object.

        `judged` is False where it is too early to tell whether the thing stands.
        """
        if not len(rows):
            return False
        old, view = self.table.take(rows), seen["views"][:, 0].copy()
        # One test in a hundred fails by chance, so it takes two in a row to drop what is remembered.
        moving = (seen["speed"] > 0) & ((old["speed"] > 0) | ~old["remembered"])
        known = old["views"]["source"].any(axis=1)
        seen["id"], seen["views"] = old["id"], old["views"]
        seen["views"]["source"][moving] = 0
        add_views(seen["views"], view)
        fuse(seen)
        seen["hits"], seen["reach"] = (old["hits"] + 1) * ~moving, seen["views"]["reach"].max(axis=1)
        seen["excused"] = old["excused"] * (seen["hits"] > 1)
        kept = 1 - 1 / seen["hits"].clip(1, 10)
        for name in ("score", "covered"):
            seen[name] += (old[name] - seen[name]) * kept
        seen["first_clock"][known] = old["first_clock"][known]
        seen["pixels"][known] = np.minimum(old["pixels"], seen["pixels"])[known]
        confirmed = judged & (seen["hits"] >= _CONFIRMING_HITS)
        seen["remembered"] = ~moving & (old["remembered"] | confirmed)
        held = seen["clock"] + np.where(moving, _MOVER_SECONDS, _CANDIDATE_SECONDS)
        seen["expires"] = np.where(seen["remembered"], np.inf, held)
        self.write(rows, seen)
        if (seen["remembered"] & ~old["remembered"]).any():
            self._drop_oldest(np.flatnonzero(self.table["remembered"]), self.max_objects)
        return bool((seen["remembered"] | old["remembered"]).any())

    def merge(self, kept: int, dropped: int) -> None:
        both = self.table[[kept, dropped]]
        merged, views = both[[both["clock"].argmax()]], both["views"].ravel()
        newest = np.argsort(np.where(views["source"] != 0, -views["clock"], np.inf), kind="stable")
        merged["id"], merged["views"] = both["id"][0], views[newest[:VIEWS]]
        for name in ("remembered", "expires", "hits", "reach"):
            merged[name] = both[name].max()
        merged["first_clock"] = both["first_clock"].min()
        fuse(merged)
        self.write(np.array([kept]), merged)
        self.free(np.array([dropped]))

    def miss(self, rows: np.ndarray, seconds: float) -> np.ndarray:
        """Count a clear view without these objects. Returns where a look at the picture could excuse that.

        One that is missed for several times as long as it was detected was never there.
        """
        table = self.table
        table["missed"][rows] += seconds
        return (table["missed"][rows] >= _FORGET_SECONDS / 2) & (table["excused"][rows] < table["hits"][rows])

    def excuse(self, rows: np.ndarray) -> None:
        self.table["missed"][rows] = 0
        self.table["excused"][rows] += 1

    def forget_missed(self, rows: np.ndarray, clock: float) -> bool:
        """Forget those of `rows` that have been missed for long enough. Returns whether there are any."""
        table = self.table
        gone = rows[table["missed"][rows] >= _FORGET_SECONDS]
        # Their ids are held for a while, in case they were only hidden by something unknown.
        table["remembered"][gone], table["hits"][gone] = False, 0
        table["expires"][gone] = clock + _CANDIDATE_SECONDS
        return bool(len(gone))

    def expire(self, clock: float) -> None:
        if clock - self._expired_at > 0.5:
            self.free(np.flatnonzero(self.table["expires"] < clock))
            self._expired_at = clock

    def free(self, rows: np.ndarray) -> None:
        self.write(rows, _FREE)

    def allocate(self, ids: list[int], in_use: np.ndarray) -> np.ndarray:
        """An empty row for each id. None of the rows `in_use` is given up to make room."""
        if not ids:
            return np.empty(0, int)
        rows = np.flatnonzero(self.table["id"] == 0)
        if len(rows) < len(ids):
            most = self.max_objects + max(_SPARE_ROWS, len(in_use))
            more = min(max(len(self.table) // 2, len(ids), 64), most - len(self.table))
            self.table = np.concatenate([self.table, np.repeat(_FREE, max(more, 0))])
            self.index.grow(max(more, 0))
            spare = np.setdiff1d(np.flatnonzero((self.table["id"] != 0) & ~self.table["remembered"]), in_use)
            self._drop_oldest(spare, len(spare) + len(rows) + max(more, 0) - len(ids))
            rows = np.flatnonzero(self.table["id"] == 0)
        self.table["id"][rows[: len(ids)]] = ids
        return rows[: len(ids)]

    def _drop_oldest(self, rows: np.ndarray, keep: int) -> None:
        if (excess := len(rows) - keep) > 0:
            self.free(rows[np.argpartition(self.table["clock"][rows], excess - 1)[:excess]])


_FREE = np.zeros(1, OBJECT)
_FREE["expires"] = np.inf
