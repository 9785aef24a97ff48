"""Another detector's 2D boxes, each message paired with the image of its stamp."""

from collections.abc import Callable
from typing import Any

from rclpy.node import Node

from ovmono3d_core.io.messages.geometry import nanoseconds
from ovmono3d_ros.recent import Recent
from ovmono3d_ros.subscription import MatchedSubscription

KEPT_FOR_BOXES = 90  # three seconds of a camera, for which the other detector may lag


class BoxPairer:
    """Pairs boxes with images, whichever comes first. Use it only in the executor's thread."""

    def __init__(self, node: Node, topic: str, on_pair: Callable[[Any, Any], None]) -> None:
        self.name, self._on_pair = topic, on_pair
        self.boxes = MatchedSubscription(
            node, node.resolve_topic_name(topic), ["vision_msgs/msg/Detection2DArray"], self._on_boxes
        )
        self._images, self._unpaired = Recent(), Recent()

    def on_image(self, image: Any) -> None:
        self._images.add(image, KEPT_FOR_BOXES)
        self._pair(image, self._unpaired.at(nanoseconds(image.header.stamp)))

    def _on_boxes(self, boxes: Any) -> None:
        self._unpaired.add(boxes, KEPT_FOR_BOXES)
        self._pair(self._images.at(nanoseconds(boxes.header.stamp)), boxes)

    def _pair(self, image: Any, boxes: Any) -> None:
        if image is not None and boxes is not None and nanoseconds(image.header.stamp):
            self._unpaired.clear()
            self._on_pair(image, boxes)

    def explain_silence(self) -> str:
        if not (self._unpaired and self._images):
            return f"No 2D boxes are coming on {self.boxes.describe()}"
        if not (stamp := nanoseconds(self._unpaired.last.header.stamp)):
            return f"The 2D boxes on {self.boxes.topic} have no stamp, so they cannot be matched to an image"
        return (
            f"The 2D boxes on {self.boxes.topic} match no recent image: the nearest is stamped "
            f"{self._images.nearest(stamp)[0]:.3f} s away. They must carry their image's own stamp"
        )
