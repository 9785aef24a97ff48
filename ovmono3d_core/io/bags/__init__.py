"""ROS 1 and ROS 2 bags, read and written with no ROS install."""

from ovmono3d_core.io.bags.dataset import TruthSettings, open_bag_dataset
from ovmono3d_core.io.bags.frames import TopicSettings
from ovmono3d_core.io.bags.reader import is_bag

__all__ = ["TopicSettings", "TruthSettings", "is_bag", "open_bag_dataset"]
