"""A study's pictures: its lines and zones, its paths on the picture and from above, and its video."""

from collections.abc import Callable, Iterable
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.cuboid import corners, outlines
from ovmono3d_core.io.background import WriteBehind
from ovmono3d_core.io.captions import Captions
from ovmono3d_core.io.drawing import draw_overlay, label_colour, polyline
from ovmono3d_core.io.video_writer import VideoWriter
from ovmono3d_core.roadside.traffic.road_users import RoadUser
from ovmono3d_core.roadside.traffic.site import Site
from ovmono3d_core.roadside.traffic.smoothing import STEP
from ovmono3d_core.roadside.traffic.tables import KMH

Shapes = dict[str, np.ndarray]
ToPixels = Callable[[np.ndarray], np.ndarray]
_LINE, _ZONE, _WHITE = (255, 230, 0), (46, 242, 224), (255, 255, 255)
_ARROW = 3.0  # metres
_PLAN_SIDE, _PLAN_REACH = 1200, 10  # pixels; heights of the camera
_TICKS_A_FILE = 200
_POSE = np.dtype([("tick", int), ("id", int), ("label", int), ("state", float, 4), ("size", np.float32, 3)])


def draw_shapes(canvas: np.ndarray, to_pixels: ToPixels, lines: Shapes, zones: Shapes) -> np.ndarray:
    """A copy with the zones, and the lines with an arrow in their forward direction."""
    canvas, weight = np.array(canvas), max(round(canvas.shape[1] / 640), 1)
    names = []
    for shapes, colour in (zones, _ZONE), (lines, _LINE):
        for name, points in shapes.items():
            ends = np.roll(points, -1, axis=0)
            pixels = _finite(to_pixels(np.linspace(points, ends, 20, axis=1).reshape(-1, 2)))
            polyline(canvas, pixels, colour, weight)
            if len(pixels):
                names.append((name, pixels.mean(axis=0) if shapes is zones else pixels[0], colour))
    for start, end in lines.values():
        along = (end - start) / np.linalg.norm(end - start)
        arrow = np.array([(0, 0), (0, 1), (-0.2, 0.7), (0, 1), (0.2, 0.7)]) @ [along, along[::-1] * (1, -1)]
        polyline(canvas, _finite(to_pixels((start + end) / 2 + _ARROW * arrow)), _LINE, weight)
    captions = Captions(canvas)
    for name, pixel, colour in names:
        captions.add(name, pixel, colour, 10 + 3 * weight)
    return canvas


def _finite(pixels: np.ndarray) -> np.ndarray:
    return pixels[np.isfinite(pixels).all(axis=1)]


class PathPictures:
    """Paths over a frame, and over the same frame as it would look from above with the site's y up."""

    def __init__(self, rgb: np.ndarray, site: Site, lines: Shapes, zones: Shapes) -> None:
        self._site, self._shapes, self._labels = site, (lines, zones), set[str]()
        size = np.array([site.camera.width, site.camera.height])
        seen = _finite(site.places(np.indices((33, 33)).reshape(2, -1).T / 32 * size))
        ranges = np.linalg.norm(seen - site.position[:2], axis=1)
        near = seen[ranges <= max(_PLAN_REACH * site.position[2], 3 * ranges.min(initial=np.inf))]
        shown = np.vstack([near, site.position[:2], *lines.values(), *zones.values()])
        low, high = shown.min(axis=0) - 2, shown.max(axis=0) + 2
        self._corner = np.array([low[0], high[1]])
        self._scale = _PLAN_SIDE / (high - low).max() * np.array([1, -1])
        width, height = np.ceil((high - low) * self._scale[0]).astype(int)
        pixels = site.pixels(np.indices((width, height)).T.reshape(-1, 2) / self._scale + self._corner)
        pixels = np.nan_to_num(pixels, nan=-9).clip(-9, 3e4).astype(np.float32).reshape(height, width, 2)
        self._picture = cv2.convertScaleAbs(rgb, alpha=0.6)
        self._plan = cv2.remap(self._picture, pixels, None, cv2.INTER_LINEAR)

    def _on_plan(self, places: np.ndarray) -> np.ndarray:
        return (places - self._corner) * self._scale

    def add(self, user: RoadUser) -> None:
        if user.moved:
            self._labels.add(user.label)
            for canvas, to_pixels in (self._picture, self._site.pixels), (self._plan, self._on_plan):
                polyline(canvas, _finite(to_pixels(user.places)), label_colour(user.label))

    def finish(self) -> tuple[np.ndarray, np.ndarray]:
        """On the picture, and from above with a scale of 10 m."""
        picture = draw_shapes(self._picture, self._site.pixels, *self._shapes)
        plan = draw_shapes(self._plan, self._on_plan, *self._shapes)
        bar = np.array([(10, len(plan) - 10), (10 + 10 * self._scale[0], len(plan) - 10)])
        polyline(plan, bar, _WHITE, 2)
        Captions(plan).add("10 m", bar[0] - (0, 4), _WHITE, 14)
        for canvas in picture, plan:
            legend = Captions(canvas)
            for row, label in enumerate(sorted(self._labels), 1):
                legend.add(label, np.array([4, 22 * row]), label_colour(label), 14)
        return picture, plan


class StudyVideo:
    """The recording with each road user's smoothed box.

    Road users come out of order, so their poses wait in `scratch`.
    """

    def __init__(self, scratch: Path, site: Site, lines: Shapes, zones: Shapes) -> None:
        self._scratch = scratch
        self._site = site
        self._shapes = (lines, zones)
        self._labels = dict[str, int]()

    def add(self, user: RoadUser) -> None:
        poses = np.zeros(len(user.seconds), _POSE)
        poses["tick"], poses["id"], poses["size"] = (user.seconds / STEP).round(), user.id, user.size
        poses["label"] = self._labels.setdefault(user.label, len(self._labels))
        poses["state"] = np.column_stack([user.places, user.headings, user.speeds])
        files = poses["tick"] // _TICKS_A_FILE
        for number in np.unique(files):
            with (self._scratch / str(number)).open("ab") as file:
                file.write(poses[files == number].tobytes())

    def write(self, frames: Iterable[tuple[float, np.ndarray]], video: VideoWriter) -> None:
        loaded, poses = -1, np.empty(0, _POSE)
        with WriteBehind() as write:
            for seconds, rgb in frames:
                tick = round(seconds / STEP)
                if loaded != tick // _TICKS_A_FILE:
                    path = self._scratch / str(loaded := tick // _TICKS_A_FILE)
                    poses = np.fromfile(path, _POSE) if path.exists() else poses[:0]
                write(
                    video.write,
                    self._drawn(rgb, poses[poses["tick"] == tick], seconds - tick * STEP),
                    seconds,
                )

    def _drawn(self, rgb: np.ndarray, poses: np.ndarray, later: float) -> np.ndarray:
        site, names, (x, y, headings, speeds) = self._site, list(self._labels), poses["state"].T
        labels = [names[label] for label in poses["label"]]
        places = np.column_stack(
            [x + later * speeds * np.cos(headings), y + later * speeds * np.sin(headings)]
        )
        found = boxes_in_camera(site, labels, places, headings, poses["size"])
        captions = [
            f"{label} #{number}, {KMH * speed:.0f} km/h"
            for label, number, speed in zip(labels, poses["id"], speeds, strict=True)
        ]
        canvas = draw_shapes(rgb, site.pixels, *self._shapes)
        return draw_overlay(canvas, site.camera, found, captions=captions, in_place=True)


def boxes_in_camera(
    site: Site, labels: list[str], places: np.ndarray, headings: np.ndarray, sizes: np.ndarray
) -> Detections:
    """Cuboids that stand on the road at Nx2 places, in the optical frame."""
    if not labels:
        return Detections.empty()
    centers = site.in_camera(places, sizes[:, 2] / 2)
    rotations = site.pose[:3, :3].T @ Rotation.from_rotvec(np.outer(headings, (0, 0, 1))).as_matrix()
    boxes = np.nan_to_num(outlines(site.camera, corners(centers, sizes, rotations))[0])
    return Detections.without_covariance(labels, np.ones(len(labels)), boxes, centers, sizes, rotations)
