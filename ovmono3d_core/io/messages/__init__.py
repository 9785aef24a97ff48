"""ROS messages to and from the core's types, with no ROS import.

Readers take rclpy's messages and rosbags' alike. Writers take a `Make`, which builds either kind.
"""
