"""Pictures spread evenly over a clip, a folder, a bag or a dataset."""

import logging
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np

from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.io.bags import TopicSettings, is_bag
from ovmono3d_core.io.bags.frames import BagFrames, read_images
from ovmono3d_core.io.bags.reader import CAMERA_INFO, Bag
from ovmono3d_core.io.bags.topics import choose_image_topic
from ovmono3d_core.io.datasets import open_dataset
from ovmono3d_core.io.frames import clip_of, files_in, is_video
from ovmono3d_core.io.images import IMAGE_SUFFIXES, UNREAD_SUFFIXES
from ovmono3d_core.io.label_files import explained
from ovmono3d_core.io.messages.frame_settings import FrameSettings
from ovmono3d_core.io.messages.images import decode_image
from ovmono3d_core.io.video import Frame, evenly_spaced
from ovmono3d_core.settings import CameraSettings

Item = TypeVar("Item")
Picture = tuple[Frame, Camera | None]  # with its camera, where the source has one
log = logging.getLogger(__name__)


def read_footage(
    path: Path, most: int, topics: TopicSettings, settings: CameraSettings, with_camera: bool
) -> Iterator[Picture]:
    """Without `with_camera`, or if it has none, a bag's CameraInfo is not read."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if is_bag(path):
        pictures = _from_bag(bag := Bag(path), most, topics, settings, with_camera)
        yield from ((Frame(rgb, path), camera) for rgb, camera in pictures)
        if bag.loss:
            log.warning("%s: %s", path, bag.loss)
    elif paths := _pictures_or_video(path):
        clip = clip_of(paths, settings)
        yield from ((frame, None) for frame in clip.sample(most))
        for problem in clip.problems:
            log.warning("%s", problem)
    else:
        dataset = open_dataset(path)
        for frame in _evenly(dataset.frames, dataset.length, most):
            yield Frame(frame.load_rgb(), path), frame.camera


def _pictures_or_video(path: Path) -> list[Path]:
    if path.is_dir():
        return [file for file in files_in(path) if not is_video(file)]
    return [path] if is_video(path) or path.suffix.lower() in IMAGE_SUFFIXES + UNREAD_SUFFIXES else []


def _from_bag(
    bag: Bag, most: int, topics: TopicSettings, settings: CameraSettings, with_camera: bool
) -> Iterator[tuple[np.ndarray, Camera | None]]:
    topic = choose_image_topic(bag, topics.image_topic)
    if with_camera and _has_intrinsics(bag):
        lens = settings.replace(camera_height=None, camera_pitch_deg=None, camera_roll_deg=None)
        frames = BagFrames(bag, topics, lens, FrameSettings())
        yield from (
            (frame.rgb(), frame.view.camera)
            for frame in _evenly(frames.read(on_problem=log.warning), frames.length, most)
        )
        return
    for record, image in _evenly(read_images(bag, topic, on_problem=log.warning), bag.counts[topic], most):
        with explained(bag.place(record)):
            yield decode_image(image, settings.bit_depth), None


def _has_intrinsics(bag: Bag) -> bool:
    """The driver of an uncalibrated camera publishes zeros."""
    infos = (bag.message(bag.first(topic)) for topic in bag.topics(CAMERA_INFO))
    return any((info.k if hasattr(info, "k") else info.K)[0] for info in infos)


def _evenly(items: Iterable[Item], length: int, most: int) -> Iterator[Item]:
    chosen = set(evenly_spaced(length, most))
    return islice((item for number, item in enumerate(items) if number in chosen), len(chosen))
