"""The topics of one or several cameras, and the names that tell the cameras apart."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ovmono3d_core.errors import InputError

MAX_CAMERAS = 16


class CameraTopics(NamedTuple):
    """One camera's topics.

    A topic that was not given is empty, and so is the name if there is only one camera.
    """

    name: str
    image: str
    info: str
    depth: str


def camera_topics(image_topic: str, camera_info_topic: str = "", depth_topic: str = "") -> list[CameraTopics]:
    """One entry for each camera.

    Args:
        image_topic: One topic, or several separated by commas.
        camera_info_topic: Empty, or one for each camera, in the same order. An entry may be blank.
        depth_topic: Likewise: ", /left/depth" gives depth to the second of two cameras.
    """
    images = [topic for topic in _split(image_topic) if topic] or [""]
    if len(images) > MAX_CAMERAS:
        raise InputError(f"image_topic names {len(images)} cameras; the limit is {MAX_CAMERAS}")
    companions = []
    for setting, value in (("camera_info_topic", camera_info_topic), ("depth_topic", depth_topic)):
        topics = _split(value) if value.strip() else [""] * len(images)
        if len(topics) != len(images):
            raise InputError(
                f"{setting} must have one entry for each of the {len(images)} image topics, not "
                f'{len(topics)}. An entry may be blank, as in ", /left/depth"'
            )
        companions.append(topics)
    return [CameraTopics(*row) for row in zip(_names(images), images, *companions, strict=True)]


def _split(topics: str) -> list[str]:
    return [topic.strip() for topic in topics.split(",")]


def _names(topics: Sequence[str]) -> list[str]:
    """A short, unique name for each topic: as few of its parts as will do, from the first in which they
    differ.
    """
    if len(topics) == 1:
        return [""]
    paths = [re.findall(r"\w+", topic) for topic in topics]
    while all(len(path) > 1 and path[0] == paths[0][0] for path in paths):
        paths = [path[1:] for path in paths]
    for length in range(1, max(map(len, paths)) + 1):
        names = ["_".join(path[:length]) for path in paths]
        if all(names) and len(set(names)) == len(names):
            return names
    raise InputError(f"image_topic names a camera twice: {', '.join(topics):.300}")
