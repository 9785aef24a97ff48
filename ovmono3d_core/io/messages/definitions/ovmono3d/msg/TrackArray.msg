# The objects of one Detection3DArray, in the same order, with their velocities.

std_msgs/Header header
Track[] tracks
