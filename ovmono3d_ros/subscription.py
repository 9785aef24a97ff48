"""A subscription that follows the message type and QoS of its topic's publishers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import SubscriptionEventCallbacks

from ovmono3d_ros.messages import message_type


class MatchedSubscription:
    """No fixed QoS will do: best effort loses large images, and reliable hears no best-effort camera.

    Args:
        node: Makes the subscription.
        topic: Resolved already.
        types: The names of the types that it takes. The first is expected until a publisher appears.
        callback: Gets each message.
        depths: The length of the queue, for the types that need more than the newest message.
    """

    def __init__(
        self,
        node: Node,
        topic: str,
        types: Sequence[str],
        callback: Callable[[Any], None],
        depths: Mapping[str, int] | None = None,
    ) -> None:
        self.topic = topic
        self._node, self._types, self._callback, self._depths = node, types, callback, depths or {}
        self._subscription: Any = None
        self._wanted = types[0], ReliabilityPolicy.RELIABLE, DurabilityPolicy.VOLATILE
        self._known: set[bytes] = set()

    def publishers(self) -> set[bytes]:
        return {bytes(end.endpoint_gid) for end in self._node.get_publishers_info_by_topic(self.topic)}

    def match(self, forced_reliability: str) -> None:
        """Subscribes again if the publishers' type or QoS has changed. Call it often."""
        ends = self._node.get_publishers_info_by_topic(self.topic)
        ends = [end for end in ends if end.topic_type in self._types and message_type(end.topic_type)]
        newcomers = [end for end in ends if bytes(end.endpoint_gid) not in self._known]
        self._known = {bytes(end.endpoint_gid) for end in ends}

        kind, reliability, durability = before = self._wanted
        # A killed publisher stays listed for a while, so of two types the newer one wins.
        if newcomers or (ends and all(end.topic_type != kind for end in ends)):
            kind = (newcomers or ends)[-1].topic_type
        if offers := [end.qos_profile for end in ends if end.topic_type == kind]:
            reliable = all(offer.reliability == ReliabilityPolicy.RELIABLE for offer in offers)
            latched = all(offer.durability == DurabilityPolicy.TRANSIENT_LOCAL for offer in offers)
            reliability = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
            durability = DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE
        if forced_reliability != "auto":
            reliability = ReliabilityPolicy[forced_reliability.upper()]
        self._wanted = kind, reliability, durability

        if self._subscription is not None and self._wanted != before:
            self.close()
            if kind != before[0]:
                return  # DDS frees the topic's old type only once this callback is over
        if self._subscription is None:
            self._subscription = self._node.create_subscription(
                message_type(kind),
                self.topic,
                self._callback,
                QoSProfile(depth=self._depths.get(kind, 1), reliability=reliability, durability=durability),
                event_callbacks=SubscriptionEventCallbacks(use_default_callbacks=False),
            )

    def describe(self) -> str:
        """The resolved topic, who publishes it and how, or else the topics that might have been meant."""
        ends = self._node.get_publishers_info_by_topic(self.topic)
        for kind in {end.topic_type for end in ends} & {*self._types}:
            if not message_type(kind):
                package = "ros-$ROS_DISTRO-" + kind.partition("/")[0].replace("_", "-")
                return f"{self.topic}, whose type {kind} is not installed (apt install {package})"
        publishers = [
            f"{end.node_namespace.rstrip('/')}/{end.node_name} "
            f"({end.topic_type}, {_words(end.qos_profile.reliability, end.qos_profile.durability)})"
            for end in ends
        ]
        if publishers:
            return f"{self.topic} ({_words(*self._wanted[1:])}), published by {', '.join(publishers)}"
        others = [
            topic
            for topic, types in self._node.get_topic_names_and_types()
            if {*self._types} & {*types}
            and self._node.count_publishers(topic)
            and not topic.endswith("/debug_image")
        ]
        hint = f" (these have one: {', '.join(others[:10])})" if others else ""
        return f"{self.topic}, which has no publisher{hint}"

    def close(self) -> None:
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
            self._subscription = None


def _words(reliability: ReliabilityPolicy, durability: DurabilityPolicy) -> str:
    return f"{reliability.name}, {durability.name}".lower()
