"""`Detections` as RViz markers."""

from typing import Any

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.io.drawing import label_colour
from ovmono3d_core.io.messages.detections import Ids
from ovmono3d_core.io.messages.geometry import point_message, pose_message, pose_messages, vector_message
from ovmono3d_core.io.messages.types import Make

_MARKER = "visualization_msgs/msg/Marker"
_ARROW, _CUBE, _TEXT = 0, 1, 9
_DELETE_ALL = 3
_SLOWEST_ARROW = 0.2  # m/s


def markers_message(
    make: Make, header: Any, found: Detections, ids: Ids = None, velocities: np.ndarray | None = None
) -> Any:
    """A MarkerArray that first clears the last one, so no marker needs a lifetime.

    `velocities` is Nx3, in metres a second, with NaN where one is unknown.
    """
    markers = [make(_MARKER, header=header, action=_DELETE_ALL)]

    def add(namespace: str, row: int, alpha: float, scale: Any, **fields: Any) -> None:
        red, green, blue = (channel / 255 for channel in label_colour(found.labels[row]))
        fields["color"] = make("std_msgs/msg/ColorRGBA", r=red, g=green, b=blue, a=alpha)
        fields["scale"] = vector_message(make, scale)
        markers.append(make(_MARKER, header=header, ns=namespace, id=row, **fields))

    for row, pose in enumerate(pose_messages(make, found)):
        center, size = found.centers[row], found.sizes[row]
        add("boxes", row, 0.45, size, type=_CUBE, pose=pose)

        letter_height = float(np.clip(size.max() / 6, 0.03, 0.6))
        text = f"{found.labels[row]} " + (f"{found.scores[row]:.2f}" if ids is None else f"#{ids[row]}")
        if velocities is not None and np.isfinite(velocities[row]).all():
            speed = np.linalg.norm(velocities[row])
            text += f"\n{speed:.1f} m/s"
            if speed >= _SLOWEST_ARROW:  # the arrow ends where the centre will be in a second
                ends = [point_message(make, end) for end in ((0, 0, 0), velocities[row])]
                widths = np.array([0.3, 0.6, 0.0]) * letter_height
                add("velocities", row, 1.0, widths, type=_ARROW, pose=pose_message(make, center), points=ends)
        above = pose_message(make, center + found.rotations[row, :, 2] * (size[2] / 2 + letter_height))
        # RViz takes the width of a space from the x scale.
        add("labels", row, 1.0, (letter_height / 3, 0, letter_height), type=_TEXT, pose=above, text=text)
    return make("visualization_msgs/msg/MarkerArray", markers=markers)
