"""Pictures, video, calibration files, ROS messages, bags and datasets, in and out."""
