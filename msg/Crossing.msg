# A road user has crossed one of the counting lines. Each is counted once in each direction.

builtin_interfaces/Time stamp  # when it met the line
string line
string direction               # forward or backward
string id                      # the same as its Detection3D's
string label
float64 speed                  # (m/s); NaN if it is unknown
uint64 count                   # of this line, direction and label since the node started, with this one
