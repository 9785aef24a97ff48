"""How well and how fast `ObjectMap` remembers.

Usage: python benchmarks/object_map.py speed
       python benchmarks/object_map.py kitchen ../shared/data/kitchen/video.json
       python benchmarks/object_map.py drive ../shared/data/kitti_raw
       python benchmarks/object_map.py rooms LIBRARY        (from `ovmono3d synth library`)
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fclusterdata

from ovmono3d_core import Camera, Detections, Detector
from ovmono3d_core.geometry.boxes2d import box_iou
from ovmono3d_core.geometry.cuboid import corners, outlines
from ovmono3d_core.geometry.ground import UPRIGHT, level_axes
from ovmono3d_core.io.datasets import open_dataset
from ovmono3d_core.object_map import ObjectMap
from ovmono3d_core.tracking import Tracks

Step = tuple[Tracks, Camera, np.ndarray]  # the arguments of `ObjectMap.update`
ROOM_RATE, ROOMS = 6, 16
MOVABLE = ("chair", "trash can", "box", "night stand", "dresser", "potted plant")


class Room(NamedTuple):
    steps: list[Step]
    items: list[Any]  # the one that goes, the untouched ones, and last the first at its new place if `moved`
    moved: bool
    visible: float  # the share of the first item that nothing hides


def mapped(steps: list[Step]) -> ObjectMap:
    remembered = ObjectMap()
    for step in steps:
        remembered.update(*step)
    return remembered


def track(frames: list[Any], prompts: str) -> list[Step]:
    stream, steps = Detector(prompts).stream(), []
    for frame in frames:
        seconds, pose = (frame.stamp - frames[0].stamp) / 1e9, frame.world_from_camera
        steps.append((stream(frame.load_rgb(), frame.camera, seconds, pose), frame.camera, pose))
    return steps


def score_kitchen(frames: list[Any], steps: list[Step]) -> None:
    """A mug's true place is the median of where the depth sensor, which the stream is not given, saw it."""
    points = []
    for frame, (tracks, camera, pose) in zip(frames, steps, strict=True):
        for box in tracks.detections.tight_boxes2d[np.array(tracks.detections.labels, str) == "mug"]:
            if frame.load_depth and (box[:2] > 2).all() and (box[2:] < (638, 478)).all():
                (x1, y1), (x2, y2) = np.linspace(box[:2], box[2:], 4)[1:3].astype(int)
                middle = frame.load_depth()[y1 : y2 + 1, x1 : x2 + 1]
                if (middle > 0).any():
                    ray = camera.rays((box[:2] + box[2:]) / 2)
                    point = ray / ray[2] * (np.median(middle[middle > 0]) + 0.035)
                    points.append(pose[:3, :3] @ point + pose[:3, 3])
    groups = fclusterdata(points, 0.1, "distance")
    largest = np.argsort(-np.bincount(groups))[:2]
    truths = np.array([np.median(np.array(points)[groups == group], axis=0) for group in largest])
    found = mapped(steps).objects.detections
    mugs = found.centers[np.array(found.labels, str) == "mug"]
    errors = np.linalg.norm(mugs[:, None] - truths, axis=2).min(axis=1)
    print(f"kitchen: {len(mugs)} mugs of 2, {errors.round(3).tolist()} m out; {len(found)} objects in all")


def score_drive(frames: list[Any], steps: list[Step]) -> None:
    """A car was found if a track's 2D box matched it at IoU 0.5. Its objects are those within 2.5 m."""
    places, matches = defaultdict(list), defaultdict(int)
    for frame, (tracks, _, pose) in zip(frames, steps, strict=True):
        boxes = frame.truths.boxes.transformed(pose)
        overlaps = box_iou(boxes.boxes2d, tracks.detections.boxes2d)
        overlaps = (overlaps * (overlaps == overlaps.max(axis=0, initial=0))).max(axis=1, initial=0)
        for number, label, center, iou in zip(
            frame.track_ids, boxes.labels, boxes.centers, overlaps, strict=True
        ):
            if label == "car":
                places[number].append(center)
                matches[number] += iou > 0.5
    truths = np.array([np.median(places[number], axis=0) for number in places if matches[number]])
    gaps = np.linalg.norm(mapped(steps).objects.detections.centers[:, None] - truths, axis=2)
    objects = np.bincount(gaps.argmin(axis=1)[gaps.min(axis=1) < 2.5], minlength=len(truths))
    print(
        f"drive: of {len(truths)} parked cars that were found, {(objects == 1).sum()} have one object, "
        f"{(objects > 1).sum()} more and {(objects == 0).sum()} none; median error "
        f"{np.median(gaps.min(axis=0)[objects > 0]):.2f} m; "
        f"{len(gaps) - objects.sum()} objects are of no such car"
    )


def track_rooms(library: Path) -> Iterator[Room]:
    """A camera sways for 3 s, looks away, and looks back for 4 s. Meanwhile one thing has gone or moved."""
    from ovmono3d_core.training.rendering.library import load_library
    from ovmono3d_core.training.rendering.renderer import Renderer
    from ovmono3d_core.training.rendering.rooms import room_scene
    from ovmono3d_core.training.rendering.scene import PlacedCamera, about_z
    from ovmono3d_core.training.rendering.stage import Lens, Stage, Stock

    stock, detector, made = Stock(load_library(library)), Detector(MOVABLE), 0
    renderer = Renderer(stock.library)
    for seed in count():
        scene = room_scene(Stage(stock, Lens(640, 480, (480, 560)), np.random.default_rng(seed)))
        view, items = scene.view, [item for item in scene.items if item.category in MOVABLE]
        if not items:
            continue
        cuboids = [corners(item.center, item.size, item.rotation) for item in items]
        boxes, outside = outlines(view.camera, view.seen(np.array(cuboids)))
        first = renderer.render(scene)
        found = detector(first.rgb, view.camera)
        alike = np.equal.outer([item.category for item in items], np.array(found.labels, str))
        plain = (alike & (box_iou(boxes, found.boxes2d) > 0.6) & (found.scores > 0.15)).any(axis=1)
        if not (plain := plain & (outside == 0)).any():
            continue
        item = items[plain.argmax()]
        number = [scene.items[index] is item for index in first.labelled].index(True)
        visible = min((first.mask == number + 1).sum() / first.areas[number], 1)
        left = about_z(view.heading)[:, 1]
        step = -np.sign((item.center - view.eye) @ left) * left + (view.eye - item.center) * (0.2, 0.2, 0)
        moved = [replace(item, center=item.center + step)] * (made % 2)
        changed = [other for other in scene.items if other is not item] + moved
        stream, steps, made = detector.stream(), [], made + 1
        for seconds in np.arange(8 * ROOM_RATE) / ROOM_RATE:
            heading = view.heading + 2 * (3 <= seconds < 4)
            at = PlacedCamera(view.camera, view.eye + 0.15 * np.sin(2 * seconds) * left, heading)
            rgb = renderer.render(replace(scene, view=at, items=changed if seconds >= 3 else scene.items)).rgb
            pose = np.eye(4)
            pose[:3, :3], pose[:3, 3] = at.rotation.T, at.eye
            steps.append((stream(rgb, view.camera, seconds, pose), view.camera, pose))
        yield Room(
            steps, [item, *(other for other in items if other is not item), *moved], bool(moved), visible
        )


def score_room(room: Room) -> None:
    """An object belongs to the item of its label whose outline, from the camera's first place, fits best."""
    _, camera, pose = room.steps[0]
    remembered, start, count = mapped(room.steps[: 4 * ROOM_RATE]), 4 * ROOM_RATE, len(room.items)

    def outlined(cuboids: np.ndarray) -> np.ndarray:
        return outlines(camera, (cuboids - pose[:3, 3]) @ pose[:3, :3])[0]

    def owners(candidates: int) -> np.ndarray:
        """The item of each object, or -1."""
        found, items = remembered.objects.detections, room.items[:candidates]
        cuboids = np.array([corners(item.center, item.size, item.rotation) for item in items])
        fits = box_iou(outlined(found.corners), outlined(cuboids))
        fits *= np.equal.outer(np.array(found.labels, str), [item.category for item in items])
        return np.where(fits.max(axis=1) > 0.4, fits.argmax(axis=1), -1)

    before, last_there = owners(count - room.moved), -1
    for number, step in enumerate(room.steps[start:]):
        remembered.update(*step)
        last_there = number if 0 in owners(count) else last_there
    after, others = owners(count), set(before) - {-1, 0}
    fate = "stayed as a ghost" if 0 in after else f"was gone after {(last_there + 1) / ROOM_RATE:.1f} s"
    print(
        f"room: a {room.items[0].category}, {room.visible:.0%} visible, "
        + (fate if 0 in before else "was never mapped")
        + (f", and is{'' if count - 1 in after else ' not'} at its new place" if room.moved else "")
        + f"; {len(others & set(after))} of {len(others)} untouched items stayed; "
        f"objects of no item: {(before < 0).sum()} before, {(after < 0).sum()} after"
    )


def speed() -> None:
    """A floor of 10,000 objects 1 m apart. The camera has 20 of them in its tracks, and hundreds in view."""
    camera, remembered = Camera([[500, 0, 320], [0, 500, 240], [0, 0, 1]], 640, 480), ObjectMap()
    block = np.array([(x + 3, y - 2, 0.3) for x in range(4) for y in range(5)], float)
    numbers, clock, pose = count(), count(), np.eye(4)
    pose[:3, :3] = level_axes(UPRIGHT).T
    thumbnail = np.random.default_rng(0).integers(256, size=(240, 320), dtype=np.uint8)

    def look(x: float, y: float, frames: int, key_frame: bool = True) -> float:
        pose[:3, 3], ids, times = (x, y, 1), list(islice(numbers, 20)), []
        small = np.tile(0.001 * np.eye(3), (20, 1, 1))
        shape = np.add(block, (x, y, 0)), np.full((20, 3), 0.4), np.tile(np.eye(3), (20, 1, 1))
        found = Detections(
            [f"kind {n % 5}" for n in ids], np.ones(20), np.zeros((20, 4)), *shape, small, small
        )
        for _ in range(frames):
            tracks = Tracks(found, ids, np.zeros((20, 3)), small, seconds=next(clock) / 1e3)
            tracks = replace(tracks, key_frame=key_frame, thumbnail=thumbnail if key_frame else None)
            started = time.thread_time()
            remembered.update(tracks, camera, pose)
            times.append(time.thread_time() - started)
        return 1000 * float(np.median(times))

    for x, y in np.ndindex(25, 20):
        look(4 * x, 5 * y, 3)
    key_frame, between, times = look(48, 50, 200), look(48, 50, 200, False), []
    for point in np.random.default_rng(0).uniform(0, 100, (200, 3)):
        started = time.thread_time()
        remembered.nearest(point, "kind 3")
        times.append(time.thread_time() - started)
    print(
        f"{len(remembered.objects)} objects in {remembered.store.table.nbytes / 1e6:.0f} MB: an update takes "
        f"{key_frame:.2f} ms on a key frame and {between:.2f} ms between, "
        f"a query {1000 * np.median(times):.2f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["speed", "kitchen", "drive", "rooms"])
    parser.add_argument("path", type=Path, nargs="?")
    arguments = parser.parse_args()
    if arguments.what == "speed":
        speed()
    elif arguments.what == "kitchen":
        frames = list(open_dataset(arguments.path).frames)
        score_kitchen(frames, track(frames, "mug, book, chair, television"))
    elif arguments.what == "drive":
        frames = list(open_dataset(arguments.path).frames)
        score_drive(frames, track(frames, "car"))
    else:
        for room in islice(track_rooms(arguments.path), ROOMS):
            score_room(room)


if __name__ == "__main__":
    main()
