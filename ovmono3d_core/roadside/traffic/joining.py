"""The second pass: tracks are cut and joined into road users, and what is no road user is dropped."""

from collections.abc import Iterable, Iterator
from itertools import compress

import numpy as np

from ovmono3d_core.geometry.boxes2d import box_areas, box_intersections
from ovmono3d_core.roadside.traffic.site import Site
from ovmono3d_core.roadside.traffic.smoothing import LONGEST_GAP, PROCESS_NOISE, STEP, located
from ovmono3d_core.roadside.traffic.track import MIN_DETECTIONS, STRETCH, Track

_LONGEST_WAIT = 90.0  # seconds for which a standing object may be unseen
_LONGEST_STAY = 600.0  # seconds; what stays longer starts again as another road user, so that memory is flat
_LONGEST_HANDOVER = 1.2  # seconds for which one object may have two tracks
_GATE = 16.0  # chi-squared
_MAX_COST = 20.0  # chi-squared plus the covariance's log determinant; above it, a new object is likelier
_OTHER_LABEL_COST = 2.0
_MAX_HEIGHT_RATIO = 2.0
_BRAKING = 2.0  # metres a second squared: a standard deviation
_REVERSED = 0.45  # a U-turn with a radius of 4 m reaches 0.3
_PART_SHARE, _PART_TIME = 0.7, 0.7  # of a part's box inside the whole's, and of its time there
_INSIDE = 0.85  # of a box
_SHORTEST_TRUCK, _TOWING_SPEED, _COUPLING = 6.0, 3.0, 1.0  # metres, metres a second, metres


def joined_tracks(parts: Iterable[np.ndarray], site: Site) -> Iterator[Track]:
    """Yields each road user's track once nothing more can join it. `parts` come from a `Store`."""
    tracks: list[Track] = []
    for rows in parts:
        if not len(rows):
            continue
        now = rows["seconds"].max()
        tracks = _continued(tracks, _without_parts(rows), site)
        tracks = _joined([piece for track in tracks for piece in _one_way(track, site)])
        over = np.array([_is_over(track, now) for track in tracks], bool) | (
            _vacated(tracks) < now - LONGEST_GAP
        )
        yield from _road_users(list(compress(tracks, over)), tracks)
        tracks = list(compress(tracks, ~over))
    yield from _road_users(tracks, tracks)


def _is_over(track: Track, now: float) -> bool:
    waits = len(track.detected) >= MIN_DETECTIONS and np.hypot(*track.ends[0][1, 2:]) < track.creeping
    return now - track.end > (_LONGEST_WAIT if waits else LONGEST_GAP) or now - track.start > _LONGEST_STAY


def _vacated(tracks: list[Track]) -> np.ndarray:
    """For each track, when another first drove over the place where it ended.

    After that it cannot be waiting there.
    """
    moves = [
        np.column_stack(track.path[:2])[np.hypot(*track.path.states[:, 2:].T) > track.creeping, :3]
        for track in tracks
        if track.is_confirmed
    ]
    seconds, x, y = np.concatenate([np.empty((0, 3)), *moves]).T
    times = []
    for track in tracks:
        place = track.ends[0][1]
        over = (np.hypot(x - place[0], y - place[1]) < track.size[1] / 2) & (seconds > track.end + 1)
        times.append(seconds[over].min(initial=np.inf))
    return np.array(times)


def _without_parts(rows: np.ndarray) -> np.ndarray:
    """Drops a weaker box inside another.

    It is usually a part, such as a cab, onto which a track could slip.
    """
    detections, kept = np.flatnonzero(rows["score"]), np.ones(len(rows), bool)
    for frame in np.split(detections, np.flatnonzero(np.diff(rows["seconds"][detections])) + 1):
        boxes, scores = rows["box"][frame], rows["score"][frame]
        inside = box_intersections(boxes, boxes) > _INSIDE * box_areas(boxes)[:, None]
        kept[frame] = ~(inside & (scores[:, None] < scores)).any(axis=1)
    return rows[kept]


def _continued(tracks: list[Track], rows: np.ndarray, site: Site) -> list[Track]:
    """The tracks so far with a part's rows added, by the stream's own ids."""
    rows = rows[(rows["score"] == 0) | np.isfinite(site.along(rows["center"])[:, 0])]
    rows = rows[np.argsort(rows["track"], kind="stable")]
    tracks = sorted(tracks, key=lambda track: track.end)
    latest = {track.rows["track"][-1]: number for number, track in enumerate(tracks)}
    for own in np.split(rows, np.flatnonzero(np.diff(rows["track"])) + 1) if len(rows) else []:
        pieces = np.split(own, _jumps(own, site))
        if (number := latest.get(own["track"][0])) is not None:
            tracks[number] = Track(np.concatenate([tracks[number].rows, pieces.pop(0)]), site)
        tracks += [Track(piece, site) for piece in pieces if piece["score"].any()]
    return tracks


def _jumps(rows: np.ndarray, site: Site) -> np.ndarray:
    """The detections that no vehicle could have reached from the two before.

    There the id has passed to another object.
    """
    detections = np.flatnonzero(rows["score"])
    if len(detections) < 3:
        return detections[:0]
    places, covariances = located(rows[detections], site)
    gaps = np.diff(rows["seconds"][detections])[:, None]
    ratios = gaps[1:] / gaps[:-1]
    residuals = places[2:] - (1 + ratios) * places[1:-1] + ratios * places[:-2]
    ratios, swerves = ratios[..., None], (_BRAKING * gaps[1:] * (gaps[1:] + gaps[:-1]) / 2)[..., None]
    errors = covariances[2:] + (1 + ratios) ** 2 * covariances[1:-1] + ratios**2 * covariances[:-2]
    return detections[2:][_chi_squared(residuals, errors + swerves**2 * np.eye(2)) > _GATE]


def _chi_squared(residuals: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    return (residuals * np.linalg.solve(covariances, residuals[..., None])[..., 0]).sum(axis=1)


def _one_way(track: Track, site: Site) -> list[Track]:
    """A track that doubles back more sharply than a U-turn is two vehicles. Cut it there."""
    seconds, before, after = track.courses
    if (reversal := _reversal(before, after)).max(initial=0) < _REVERSED:
        return [track]
    early = track.rows["seconds"] <= seconds[reversal.argmax()]
    pieces = track.rows[early], track.rows[~early]
    if not all(piece["score"].any() for piece in pieces):
        return [track]
    return [each for piece in pieces for each in _one_way(Track(piece, site), site)]


def _reversal(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """1 where two whole `courses` are opposite, and 0 where they are square or either has no length."""
    return -(before * after.conj()).real / STRETCH**2


def _joined(tracks: list[Track]) -> list[Track]:
    """Round by round, each pair that are one another's best continuation becomes one track."""
    while len(tracks) > 1:
        earlier, later, costs = _links(tracks)
        taken_ends, taken_starts, pairs = set(), set(), []
        for link in np.argsort(costs, kind="stable").tolist():
            if earlier[link] not in taken_ends and later[link] not in taken_starts:
                pairs.append((earlier[link], later[link]))
            taken_ends.add(earlier[link])
            taken_starts.add(later[link])
        used, merged = set[int](), []
        for first, second in pairs:
            if not used & {first, second}:
                used |= {first, second}
                merged.append(tracks[first].followed_by(tracks[second]))
        if not merged:
            break
        tracks = merged + [track for number, track in enumerate(tracks) if number not in used]
    return tracks


def _links(tracks: list[Track]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs of tracks in which the later may continue the earlier, and the cost of joining each."""
    starts, ends, labels, heights, counts, creeping = np.array(
        [(t.start, t.end, t.label, t.height, len(t.detected), t.creeping) for t in tracks]
    ).T
    states, covariances = (np.array([track.ends[part] for track in tracks]) for part in (0, 1))
    slow = np.linalg.norm(states[..., 2:], axis=2) < creeping[:, None]
    slow &= counts[:, None] >= MIN_DETECTIONS
    waited, gaps = slow[:, 1, None] & slow[:, 0], starts - ends[:, None]
    alike = np.abs(np.log(heights / heights[:, None])) < np.log(_MAX_HEIGHT_RATIO)
    allowed = (gaps > 0) & (gaps < np.where(waited, _LONGEST_WAIT, LONGEST_GAP)) & alike
    allowed &= starts < _vacated(tracks)[:, None] + LONGEST_GAP
    in_turn = (starts > starts[:, None]) & (ends > ends[:, None])
    for first, second in np.argwhere(in_turn & (gaps <= 0) & (gaps > -_LONGEST_HANDOVER)):
        shared = tracks[second].detected["seconds"] <= ends[first]
        allowed[first, second] = _overlaps(tracks[second].detected[shared], tracks[first]).all()
    arrivals, departures = np.array([(t.courses[1][-1:].sum(), t.courses[2][:1].sum()) for t in tracks]).T
    earlier, later = np.nonzero(allowed & (_reversal(arrivals[:, None], departures) < _REVERSED))

    gaps, waited = gaps[earlier, later], waited[earlier, later]
    # The seconds for which it kept its velocity; negative if the tracks overlap.
    moving = np.where(waited, np.minimum(gaps, 1), gaps)[:, None, None]
    motion = np.eye(4) + moving * np.eye(4, k=2)
    process_noise = np.kron(np.block([[moving**3 / 3, moving**2 / 2], [moving**2 / 2, moving]]), np.eye(2))
    process_noise *= np.sign(moving) * PROCESS_NOISE**2
    residuals = states[later, 0] - (motion @ states[earlier, 1, :, None])[..., 0]
    errors = motion @ covariances[earlier, 1] @ motion.swapaxes(1, 2) + process_noise + covariances[later, 0]
    chi2 = _chi_squared(residuals, errors)
    costs = chi2 + np.linalg.slogdet(errors)[1] + _OTHER_LABEL_COST * (labels[earlier] != labels[later])
    likely = (chi2 < _GATE) & (costs < _MAX_COST)
    return earlier[likely], later[likely], costs[likely]


def _road_users(tracks: list[Track], others: list[Track]) -> Iterator[Track]:
    """The confirmed tracks that are not a part of another, as a truck's cab is."""
    others = [other for other in others if other.is_confirmed]
    for track in sorted(tracks, key=lambda track: track.start):
        if track.is_confirmed and not any(_is_part(track, other) for other in others):
            yield track


def _is_part(track: Track, whole: Track) -> bool:
    if (
        whole.start > track.end
        or whole.end < track.start
        or whole.detected["score"].sum() <= track.detected["score"].sum()
    ):
        return False
    return _overlaps(track.detected, whole).mean() > _PART_TIME or _is_coupled(track, whole)


def _overlaps(detected: np.ndarray, other: Track) -> np.ndarray:
    """Whether each detection lies mostly inside the other track's box of that time, or around it."""
    boxes, rows = detected["box"], other.rows
    others = np.column_stack(
        [np.interp(detected["seconds"], rows["seconds"], side, 0, 0) for side in rows["box"].T]
    )
    shared = np.minimum(boxes[:, 2:], others[:, 2:]) - np.maximum(boxes[:, :2], others[:, :2])
    return shared.clip(min=0).prod(axis=1) > _PART_SHARE * np.minimum(box_areas(boxes), box_areas(others))


def _is_coupled(track: Track, other: Track) -> bool:
    """Whether they drive nose to tail closer than any driver does, as a tractor and its trailer."""
    seconds, states = track.path[:2]
    others = np.column_stack(
        [np.interp(seconds, other.path.seconds, column, np.nan, np.nan) for column in other.path.states.T]
    )
    velocities = others[:, 2:] @ (1, 1j)
    fast = np.abs(velocities) > _TOWING_SPEED
    if max(track.size[0], other.size[0]) < _SHORTEST_TRUCK or fast.sum() * STEP < 1:
        return False
    offsets = (states - others)[fast, :2] @ (1, 1j) * np.abs(velocities[fast]) / velocities[fast]
    length, width, _ = (track.size + other.size) / 2
    coupled = (np.abs(offsets.real) < length + _COUPLING) & (np.abs(offsets.imag) < width)
    return bool(coupled.sum() > _PART_TIME * np.count_nonzero(np.hypot(*states[:, 2:].T) > _TOWING_SPEED))
