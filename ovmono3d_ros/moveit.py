"""The object map as MoveIt's CollisionObjects."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from rclpy.node import Node

from ovmono3d_core.io.messages.geometry import pose_message, pose_messages
from ovmono3d_core.io.messages.mapping import FramedMap
from ovmono3d_core.object_map import MapObjects
from ovmono3d_ros.messages import make, message_type, publisher_on

COLLISION_OBJECT = "moveit_msgs/msg/CollisionObject"
ADD, REMOVE, MOVE = b"\x00", b"\x01", b"\x03"
_BOX = 1
_TOLERANCE = 0.005  # metres; each change makes MoveIt check its plan again
_QUEUE = 20_000  # a whole map, removed and added


class SceneChanges:
    """What must be sent to bring a planning scene in line with the map."""

    def __init__(self) -> None:
        self._sent: dict[str, tuple[np.ndarray, np.ndarray]] = {}  # each box's size and corners

    def __call__(self, objects: MapObjects, resend: bool) -> Iterator[tuple[bytes, str, int]]:
        """The operation, name and row (-1 if it is gone) of each change. `resend` adds every object again."""
        found = objects.detections
        # In MoveIt a slash would start the name of a subframe.
        labels = [re.sub(r"\W+", "_", label) for label in found.labels]
        names = [f"ovmono3d_{label}_{number}" for label, number in zip(labels, objects.ids, strict=True)]
        for name in sorted(self._sent.keys() - set(names)):
            del self._sent[name]
            yield REMOVE, name, -1
        for row, (name, size, corners) in enumerate(zip(names, found.sizes, found.corners, strict=True)):
            sent = None if resend else self._sent.get(name)
            if sent is None or np.abs(size - sent[0]).max() > _TOLERANCE:  # ADD replaces; MOVE cannot resize
                self._sent[name] = size, corners
                yield ADD, name, row
            elif np.abs(corners - sent[1]).max() > _TOLERANCE:
                self._sent[name] = sent[0], corners
                yield MOVE, name, row


class CollisionScene:
    """Needs moveit_msgs. A new subscriber, such as a restarted move_group, is sent the whole map."""

    def __init__(self, node: Node, topic: str) -> None:
        self._publisher = publisher_on(node, message_type(COLLISION_OBJECT), topic, _QUEUE)
        self._node, self._changes = node, SceneChanges()
        self._listeners: set[bytes] = set()
        self._state: tuple[int, int] | None = None

    def publish(self, objects_map: FramedMap) -> None:
        ends = self._node.get_subscriptions_info_by_topic(self._publisher.topic_name)
        before, self._listeners = self._listeners, {bytes(end.endpoint_gid) for end in ends}
        # A subscriber is listed a little before it is matched, and only then gets messages.
        state = objects_map.remembered.revision, self._publisher.get_subscription_count()
        resend = self._state is None or bool(self._listeners - before) or state[1] > self._state[1]
        is_due, self._state = state[1] and (resend or state != self._state), state
        if not is_due:
            return
        with objects_map.remembered.lock:
            objects, header = objects_map.remembered.objects, objects_map.header(make)
        for operation, name, row in self._changes(objects, resend):
            fields: dict[str, Any] = {}
            if operation != REMOVE:
                (fields["pose"],) = pose_messages(make, objects.detections[row])
            if operation == ADD:
                size = objects.detections.sizes[row].tolist()
                fields["primitives"] = [make("shape_msgs/msg/SolidPrimitive", type=_BOX, dimensions=size)]
                fields["primitive_poses"] = [pose_message(make, (0, 0, 0))]
            self._publisher.publish(
                make(COLLISION_OBJECT, header=header, id=name, operation=operation, **fields)
            )
