# One tracked object, in the frame of its TrackArray.

string id                       # the same as its Detection3D's
string label
float64 score
geometry_msgs/Pose pose
geometry_msgs/Vector3 size      # length, width, height (m)
geometry_msgs/Vector3 velocity  # of the centre (m/s)
float64[9] position_covariance  # row-major
float64[9] velocity_covariance  # row-major
