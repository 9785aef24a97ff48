"""ROS 1 and ROS 2 bags, read and written with no ROS install."""

from ovmono3d_core.io.bags.dataset import TruthSettings, open_bag_dataset
from ovmono3d_core.io.bags.layout import find_bags, is_bag
from ovmono3d_core.io.bags.topics import TopicSettings

__all__ = ["TopicSettings", "TruthSettings", "find_bags", "is_bag", "open_bag_dataset"]
