"""A camera's images, and the CameraInfo, depth, poses and 2D boxes that belong to each."""

import time
from collections.abc import Callable
from functools import partial
from threading import Condition
from typing import Any, NamedTuple

import numpy as np
from rclpy.node import Node

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.messages.camera_info import camera_info_topic
from ovmono3d_core.io.messages.depth import registered_depth
from ovmono3d_core.io.messages.frame_settings import may_use_tf
from ovmono3d_core.io.messages.geometry import nanoseconds
from ovmono3d_core.io.messages.images import decode_image
from ovmono3d_core.io.messages.topics import CameraTopics
from ovmono3d_core.io.messages.video import VIDEO_TYPES, VideoDecoder
from ovmono3d_core.io.messages.viewpoint import Viewpoint, locate
from ovmono3d_ros.boxes import KEPT_FOR_BOXES, BoxPairer
from ovmono3d_ros.health import Health
from ovmono3d_ros.recent import Recent
from ovmono3d_ros.settings import Config, NodeSettings
from ovmono3d_ros.subscription import MatchedSubscription
from ovmono3d_ros.transforms import LateTransformError, Transforms

_IMAGE, _COMPRESSED, _INFO = (
    f"sensor_msgs/msg/{name}" for name in ("Image", "CompressedImage", "CameraInfo")
)
_KEPT = 15  # CameraInfo and depth messages: half a second of them
_PACKETS = dict.fromkeys((_COMPRESSED, *VIDEO_TYPES), 100)  # a video's decoder needs every one
_SAME_EXPOSURE, _JUMP_BACK = 5_000_000, 10**9  # nanoseconds
_RESTART_SECONDS = 0.1
_LOSS_SECONDS = 5.0  # for which lost packets stay a warning


class LateInfoError(InputError):
    """This image is unusable until its CameraInfo comes."""


class Frame(NamedTuple):
    """An image as it came, before its pixels are read."""

    image: Any
    received: float  # time.monotonic()
    boxes: Any = None  # another detector's Detection2DArray

    @property
    def stamp(self) -> int:
        return nanoseconds(self.image.header.stamp)


class Scene(NamedTuple):
    rgb: np.ndarray
    view: Viewpoint
    depth: np.ndarray | None


class Inputs:
    """Filled by the executor's thread, which calls `on_frame`. The camera's own thread then calls `read`."""

    def __init__(
        self,
        node: Node,
        topics: CameraTopics,
        transforms: Transforms,
        health: Health,
        on_frame: Callable[[Frame], None],
    ) -> None:
        self._node, self._transforms, self._health, self._on_frame = node, transforms, health, on_frame
        image, info, depth = _resolved(node, topics)
        self.image = MatchedSubscription(
            node, image, [*_types(image), *VIDEO_TYPES], self._on_image, _PACKETS
        )
        self._info = MatchedSubscription(node, info, [_INFO], self._on_info)
        self._depth = MatchedSubscription(node, depth, _types(depth), self._on_depth)
        self._depth_info = MatchedSubscription(node, camera_info_topic(depth), [_INFO], self._on_depth_info)
        self.pairer: BoxPairer | None = None
        self.image_heard_at = time.monotonic()

        self._video, self._lost_at, self._info_heard_at = VideoDecoder(), -np.inf, -np.inf
        self._arrived = Condition()
        self._infos, self._depths, self._depth_infos = Recent(), Recent(), Recent()
        self._driver: tuple[set[bytes], set[bytes]] = set(), set()
        self._newest_stamp = self._last_stamp = self._paired_in_a_row = 0
        self._last_was_paired, self._depth_is_flowing = False, True

    def match(self, config: Config) -> None:
        """Subscribe to what `config` and the publishers now call for."""
        if self.pairer is not None and self.pairer.name != config.node.boxes_topic:
            self.pairer.boxes.close()
            self.pairer = None
        if self.pairer is None and config.node.boxes_topic:
            self.pairer = BoxPairer(self._node, config.node.boxes_topic, self._pass_on)
        has_depth = bool(self._node.count_publishers(self._depth.topic))
        if has_depth or may_use_tf(config.camera, config.frames):
            self._transforms.listen()
        for subscription in self._subscriptions(has_depth):
            subscription.match(config.node.reliability)
        if time.monotonic() - self._lost_at > _LOSS_SECONDS:
            self._health.clear("video")

    def close(self) -> None:
        for subscription in self._subscriptions(True):
            subscription.close()

    def read(self, frame: Frame, config: Config) -> Scene:
        """Decode an image, and wait for what belongs to it. Raises `InputError` if it is unusable."""
        info, rgb = self._info_for(frame, config), decode_image(frame.image, config.camera.bit_depth)
        frame_id, (height, width) = frame.image.header.frame_id, rgb.shape[:2]
        lookup = partial(self._transforms.lookup, stamp=frame.stamp, timeout=config.node.tf_timeout)
        late = []

        def estimate(target: str, source: str) -> np.ndarray:
            try:
                return self._transforms.estimate(target, source, frame.stamp)
            except LateTransformError as error:
                late.append(str(error))
                raise

        view = locate(
            self.image.topic, frame_id, width, height, info, config.camera, config.frames, lookup, estimate
        )
        self._health.warn("late TF", "; ".join(late))
        message, why_not = self._depth_for(frame, config.node)
        self._health.warn("depth", why_not and f"Going on without depth: {why_not}")
        if message is None:
            return Scene(rgb, view, None)
        own_info, unit = partial(self._depth_info_for, message), config.camera.depth_unit
        depth = registered_depth(message, self._depth.topic, frame_id, view, own_info, lookup, unit)
        return Scene(rgb, view, depth)

    def _subscriptions(self, with_depth_info: bool) -> list[MatchedSubscription]:
        optional = [self._depth_info] * with_depth_info + ([self.pairer.boxes] if self.pairer else [])
        return [self._info, self._depth, *optional, self.image]

    @property
    def _kept(self) -> int:
        return KEPT_FOR_BOXES if self.pairer else _KEPT

    def _on_image(self, message: Any) -> None:
        lost = self._video.lost
        try:
            images = self._video(message)
        except InputError as error:
            self.image_heard_at = time.monotonic()
            self._health.count("faults")
            return self._health.error("frame", f"No boxes for this image: {error}")
        if self._video.lost > lost:
            self._lost_at = time.monotonic()
            text = (
                f"{self._video.lost} video packets gave no picture; each loss lasts until the next key frame"
            )
            self._health.warn("video", text)
        for image in images:
            self.image_heard_at, stamp = time.monotonic(), nanoseconds(image.header.stamp)
            if 0 < stamp < self._newest_stamp - _JUMP_BACK:
                self._transforms.restart()
            self._newest_stamp = stamp
            (self._pass_on if self.pairer is None else self.pairer.on_image)(image)

    def _pass_on(self, image: Any, boxes: Any = None) -> None:
        self._on_frame(Frame(image, time.monotonic(), boxes))

    def _drivers(self) -> tuple[set[bytes], set[bytes]]:
        return self.image.publishers(), self._info.publishers()

    def _on_info(self, info: Any) -> None:
        now, before = time.monotonic(), self._info_heard_at
        # Asking the graph is slow, and a driver does not restart between two frames.
        driver = self._driver if self._infos and now - before < _RESTART_SECONDS else self._drivers()
        with self._arrived:
            self._infos.add(info, self._kept)
            if _restarted(self._driver, driver):  # the new one need not send one with each image
                self._last_stamp, self._last_was_paired = -1, False
            self._driver, self._info_heard_at = driver, now
            self._arrived.notify()

    def _on_depth(self, depth: Any) -> None:
        with self._arrived:
            self._depths.add(depth, self._kept)
            self._depth_is_flowing = True
            self._arrived.notify()

    def _on_depth_info(self, info: Any) -> None:
        with self._arrived:
            self._depth_infos.add(info, self._kept)

    def has_info_for(self, frame: Frame) -> bool:
        with self._arrived:
            return self._infos.at(frame.stamp) is not None

    def _info_for(self, frame: Frame, config: Config) -> Any:
        """The CameraInfo with the image's stamp, or else the latest that the present driver sent."""
        if config.calibration is not None:
            return config.calibration

        def is_up_to_date() -> bool:
            return self._infos.has_reached(frame.stamp)

        with self._arrived:
            # A driver that sends one with each image may change it with any.
            paired = self._last_was_paired or self._infos.at(self._last_stamp)
            self._paired_in_a_row = self._paired_in_a_row + 1 if paired else 0
            if paired:
                self._arrived.wait_for(is_up_to_date, config.node.sync_timeout)
            # A CameraInfo with a new image's exact stamp is from the same driver, so skip the graph query.
            certain = frame.stamp > self._last_stamp and self._infos.at(frame.stamp)
            if not certain and _restarted(self._driver, self._drivers()):
                self._infos.clear()
            if not self._infos:
                self._arrived.wait_for(is_up_to_date, config.node.sync_timeout)
            own = self._infos.at(frame.stamp)
            self._last_stamp, self._last_was_paired = frame.stamp, own is not None
            if not self._infos:
                self._paired_in_a_row = 0
                raise InputError(
                    f"waiting for CameraInfo on {self._info.describe()}. Or set calibration_file"
                )
            if own is None and self._paired_in_a_row >= 2 and not is_up_to_date():
                raise LateInfoError(
                    "its CameraInfo did not come within sync_timeout, and the last may be stale"
                )
            return own or self._infos.last

    def _depth_for(self, frame: Frame, settings: NodeSettings) -> tuple[Any, str]:
        """The depth nearest in time, or why a depth topic has none for this image."""
        if not self._node.count_publishers(self._depth.topic):
            return None, ""
        with self._arrived:
            if self._depth_is_flowing:
                self._depth_is_flowing = self._arrived.wait_for(
                    lambda: self._depths.has_reached(frame.stamp - _SAME_EXPOSURE), settings.sync_timeout
                )
            if not self._depths:
                return None, f"no depth has come on {self._depth.describe()}"
            gap, nearest = self._depths.nearest(frame.stamp)
        if gap > settings.depth_tolerance:
            return None, f"the nearest depth is {gap:.3f} s from the image, over depth_tolerance"
        return nearest, ""

    def _depth_info_for(self, depth: Any) -> Any:
        with self._arrived:
            if not self._depth_infos:
                raise InputError(f"no CameraInfo has come for it on {self._depth_info.topic}")
            return self._depth_infos.at(nanoseconds(depth.header.stamp)) or self._depth_infos.last


def _resolved(node: Node, topics: CameraTopics) -> tuple[str, str, str]:
    """The image, CameraInfo and depth topics. Those that no parameter names can be remapped."""
    under = f"{topics.name}/" if topics.name else ""
    image = node.resolve_topic_name(topics.image or "image")
    info = node.resolve_topic_name(topics.info or f"{under}camera_info")
    if not topics.info and info == node.resolve_topic_name(f"{under}camera_info", only_expand=True):
        info = camera_info_topic(image)
    # With several cameras the default is a private name, so that a driver's front/depth is not used unasked.
    unused = f"~/{under}depth" if topics.name else "depth"
    return image, info, node.resolve_topic_name(topics.depth or unused)


def _types(topic: str) -> list[str]:
    return [_COMPRESSED, _IMAGE] if "/compressed" in topic else [_IMAGE, _COMPRESSED]


def _restarted(before: tuple[set[bytes], set[bytes]], now: tuple[set[bytes], set[bytes]]) -> bool:
    """Whether another driver, with perhaps another lens, has taken over the image and info topics."""
    (old_images, old_infos), (images, infos) = before, now
    if infos:
        return bool(old_infos and infos - old_infos)
    return bool(old_images and images - old_images)
