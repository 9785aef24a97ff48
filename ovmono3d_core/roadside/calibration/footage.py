"""Pictures spread evenly over a clip, a folder, a bag or a dataset."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np

from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.io.bags import TopicSettings, is_bag
from ovmono3d_core.io.bags.frames import BagFrames, choose_image_topic
from ovmono3d_core.io.bags.reader import CAMERA_INFO, Bag
from ovmono3d_core.io.datasets import open_dataset
from ovmono3d_core.io.datasets.files import explained
from ovmono3d_core.io.images import IMAGE_SUFFIXES, read_rgb
from ovmono3d_core.io.messages.images import decode_image
from ovmono3d_core.io.messages.viewpoint import FrameSettings
from ovmono3d_core.io.video import VIDEO_SUFFIXES, sample_video
from ovmono3d_core.settings import CameraSettings

Item = TypeVar("Item")
Picture = tuple[np.ndarray, Camera | None]  # with its camera, where the source has one


def read_footage(
    path: Path, most: int, topics: TopicSettings, rectified: bool | None, with_camera: bool
) -> Iterator[Picture]:
    """Without `with_camera`, or if it has none, a bag's CameraInfo is not read."""
    suffix = path.suffix.lower()
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if is_bag(path):
        yield from _from_bag(Bag(path), most, topics, rectified, with_camera)
    elif suffix in VIDEO_SUFFIXES:
        yield from ((rgb, None) for rgb in sample_video(path, most))
    elif images := [path] if suffix in IMAGE_SUFFIXES else _images_in(path):
        yield from ((read_rgb(image), None) for image in _spread(images, len(images), most))
    else:
        dataset = open_dataset(path)
        yield from (
            (frame.load_rgb(), frame.camera) for frame in _spread(dataset.frames, dataset.length, most)
        )


def _from_bag(
    bag: Bag, most: int, topics: TopicSettings, rectified: bool | None, with_camera: bool
) -> Iterator[Picture]:
    topic = choose_image_topic(bag, topics.image_topic)
    if with_camera and _has_intrinsics(bag):
        shots = BagFrames(bag, topics, CameraSettings(rectified=rectified), FrameSettings())
        yield from ((shot.rgb(), shot.view.camera) for shot in _spread(shots.read(), shots.length, most))
        return
    for record in _spread(bag.records([topic]), bag.counts[topic], most):
        with explained(bag.place(record)):
            yield decode_image(bag.message(record)), None


def _has_intrinsics(bag: Bag) -> bool:
    """The driver of an uncalibrated camera publishes zeros."""
    infos = (bag.message(bag.first(topic)) for topic in bag.topics(CAMERA_INFO))
    return any((info.k if hasattr(info, "k") else info.K)[0] for info in infos)


def _images_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("[!.]*") if file.suffix.lower() in IMAGE_SUFFIXES)


def _spread(items: Iterable[Item], length: int, most: int) -> Iterator[Item]:
    chosen = set(np.linspace(0, length - 1, min(most, length)).round().tolist())
    return islice((item for number, item in enumerate(items) if number in chosen), len(chosen))
