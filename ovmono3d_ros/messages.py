"""rclpy's messages, for the writers of `ovmono3d_core.io.messages`, and their publishers."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from rclpy.node import Node
from rclpy.publisher import PublisherEventCallbacks
from rclpy.qos import DurabilityPolicy, QoSProfile

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


@cache
def message_type(type_name: str) -> Any:
    """The class of "sensor_msgs/msg/Image", or None if its package is not installed."""
    module, _, name = type_name.replace("/", ".").rpartition(".")
    try:
        return getattr(import_module(module), name, None)
    except ImportError:
        return None


@cache
def _blank(type_name: str) -> tuple[Any, dict[str, Any]]:
    kind = message_type(type_name)
    return kind, {slot: getattr(kind(), slot) for slot in kind.__slots__}


def make(type_name: str, /, **fields: Any) -> Any:
    """Builds a message faster than its constructor, which makes the whole tree of defaults each time.

    Fields that are left out share one default object, so replace them and never change them in place.
    """
    kind, defaults = _blank(type_name)
    message = kind.__new__(kind)
    for name, value in (defaults | fields).items():
        setattr(message, name, value)
    return message


def publisher_on(node: Node, kind: type, topic: str, qos: int | QoSProfile) -> Any:
    """A publisher without QoS event handlers, which the executor would check each time that it wakes."""
    events = PublisherEventCallbacks(use_default_callbacks=False)
    return node.create_publisher(kind, topic, qos, event_callbacks=events)


def offer(publisher: Any, build: Callable[..., Any], *arguments: Any) -> None:
    """Publish `build(make, *arguments)`, but build it only if someone subscribes."""
    if publisher.get_subscription_count():
        publisher.publish(build(make, *arguments))
