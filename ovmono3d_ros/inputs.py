"""The newest image, and the CameraInfo, depth and 2D boxes that belong to it."""

import time
from collections.abc import Callable
from threading import Condition
from typing import Any, NamedTuple

from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.messages.camera_info import camera_info_topic
from ovmono3d_core.io.messages.geometry import nanoseconds
from ovmono3d_ros.boxes import KEPT_FOR_BOXES, BoxPairer
from ovmono3d_ros.recent import Recent
from ovmono3d_ros.settings import Config, NodeSettings
from ovmono3d_ros.subscription import MatchedSubscription

_KEPT = 15  # half a second of a camera's companions
_SAME_EXPOSURE = 5_000_000  # nanoseconds


class LateInfoError(InputError):
    """This image is unusable until its CameraInfo comes."""


class Frame(NamedTuple):
    image: Any
    received: float  # time.monotonic()
    boxes: Any = None  # another detector's Detection2DArray

    @property
    def stamp(self) -> int:
        return nanoseconds(self.image.header.stamp)


class Inputs:
    """Filled by the executor's thread and read by the worker's."""

    def __init__(self, node: Node, on_frame: Callable[[Frame], None]) -> None:
        image_topic, info_topic = node.resolve_topic_name("image"), node.resolve_topic_name("camera_info")
        if info_topic == node.resolve_topic_name("camera_info", only_expand=True):  # not remapped
            info_topic = camera_info_topic(image_topic)
        types = [CompressedImage, Image] if image_topic.endswith("/compressed") else [Image, CompressedImage]
        self._node, self._on_frame = node, on_frame
        self.image = MatchedSubscription(node, image_topic, types, self._on_image)
        self.info = MatchedSubscription(node, info_topic, [CameraInfo], self._on_info)
        self.depth = MatchedSubscription(node, node.resolve_topic_name("depth"), [Image], self._on_depth)
        self.pairer: BoxPairer | None = None
        self.image_heard_at = time.monotonic()
        self._depth_info = MatchedSubscription(
            node, camera_info_topic(self.depth.topic), [CameraInfo], self._on_depth_info
        )

        self._arrived = Condition()
        self._infos, self._depths, self._depth_infos = Recent(), Recent(), Recent()
        self._driver: tuple[set[bytes], set[bytes]] = set(), set()
        self._last_stamp, self._last_was_paired, self._paired_in_a_row = 0, False, 0
        self._depth_is_flowing = True
        self._image_frame = self._depth_frame = ""

    @property
    def depth_is_elsewhere(self) -> bool:
        return "" != self._image_frame != self._depth_frame != ""

    def match(self, settings: NodeSettings) -> None:
        if self.pairer is not None and self.pairer.name != settings.boxes_topic:
            self.pairer.boxes.close()
            self.pairer = None
        if self.pairer is None and settings.boxes_topic:
            self.pairer = BoxPairer(self._node, settings.boxes_topic, self._pass_on)
        for subscription in self._subscriptions(self.depth_is_elsewhere):
            subscription.match(settings.reliability)

    def close(self) -> None:
        for subscription in self._subscriptions(True):
            subscription.close()

    def _subscriptions(self, with_depth_info: bool) -> list[MatchedSubscription]:
        optional = [self._depth_info] * with_depth_info + ([self.pairer.boxes] if self.pairer else [])
        return [self.info, self.depth, *optional, self.image]

    @property
    def _kept(self) -> int:
        return KEPT_FOR_BOXES if self.pairer else _KEPT

    def _on_image(self, image: Any) -> None:
        self.image_heard_at, self._image_frame = time.monotonic(), image.header.frame_id
        if self.pairer is None:
            self._pass_on(image)
        else:
            self.pairer.on_image(image)

    def _pass_on(self, image: Any, boxes: Any = None) -> None:
        self._on_frame(Frame(image, time.monotonic(), boxes))

    def _drivers(self) -> tuple[set[bytes], set[bytes]]:
        return self.image.publishers(), self.info.publishers()

    def _on_info(self, info: CameraInfo) -> None:
        driver = self._drivers()
        with self._arrived:
            self._infos.add(info, self._kept)
            self._driver = driver
            self._arrived.notify()

    def _on_depth(self, depth: Image) -> None:
        with self._arrived:
            self._depths.add(depth, self._kept)
            self._depth_is_flowing, self._depth_frame = True, depth.header.frame_id
            self._arrived.notify()

    def _on_depth_info(self, info: CameraInfo) -> None:
        with self._arrived:
            self._depth_infos.add(info, self._kept)
            self._arrived.notify()

    def has_info_for(self, frame: Frame) -> bool:
        with self._arrived:
            return self._infos.at(frame.stamp) is not None

    def info_for(self, frame: Frame, config: Config) -> Any:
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
            # One with a new image's very stamp is that driver's own, which spares asking the graph.
            certain = frame.stamp > self._last_stamp and self._infos.at(frame.stamp)
            if not certain and _restarted(self._driver, self._drivers()):
                self._infos.clear()
            if not self._infos:
                self._arrived.wait_for(is_up_to_date, config.node.sync_timeout)
            own = self._infos.at(frame.stamp)
            self._last_stamp, self._last_was_paired = frame.stamp, own is not None
            if not self._infos:
                self._paired_in_a_row = 0
                raise InputError(f"waiting for CameraInfo on {self.info.describe()}. Or set calibration_file")
            if own is None and self._paired_in_a_row >= 2 and not is_up_to_date():
                raise LateInfoError(
                    "its CameraInfo did not come within sync_timeout, and the last may be stale"
                )
            return own or self._infos.last

    def depth_for(self, frame: Frame, settings: NodeSettings) -> tuple[Image | None, str]:
        """The depth nearest in time, or why a depth topic has none for this image."""
        if not self._node.count_publishers(self.depth.topic):
            return None, ""
        with self._arrived:
            if self._depth_is_flowing:
                self._depth_is_flowing = self._arrived.wait_for(
                    lambda: self._depths.has_reached(frame.stamp - _SAME_EXPOSURE), settings.sync_timeout
                )
            if not self._depths:
                return None, f"no depth has come on {self.depth.describe()}"
            gap, nearest = self._depths.nearest(frame.stamp)
        if gap > settings.depth_tolerance:
            return None, f"the nearest depth is {gap:.3f} s from the image, over depth_tolerance"
        return nearest, ""

    def depth_info_for(self, depth: Image, timeout: float) -> CameraInfo:
        with self._arrived:
            if not self._arrived.wait_for(lambda: self._depth_infos, timeout):
                raise InputError(f"no CameraInfo has come for it on {self._depth_info.describe()}")
            return self._depth_infos.at(nanoseconds(depth.header.stamp)) or self._depth_infos.last


def _restarted(before: tuple[set[bytes], set[bytes]], now: tuple[set[bytes], set[bytes]]) -> bool:
    """Whether another driver, with perhaps another lens, has taken over the image and info topics."""
    (old_images, old_infos), (images, infos) = before, now
    if infos:
        return bool(old_infos and infos - old_infos)
    return bool(old_images and images - old_images)
