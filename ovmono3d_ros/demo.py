"""`make demo`: plays the bundled stereo pair into the real node over DDS, and shows what comes back."""

import argparse
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from vision_msgs.msg import Detection2DArray, Detection3DArray

from ovmono3d_core.cli.demo import follow_pair, show
from ovmono3d_core.detections import Detections
from ovmono3d_core.detector import Detector
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.io.messages.detections import detections_from_message
from ovmono3d_core.io.messages.geometry import vector_message
from ovmono3d_core.samples import DEMO_PROMPTS, demo_pair
from ovmono3d_ros.harness import BUILD_SECONDS, OPTICAL_FRAME, Client, NodeProcess, Player, private_ros
from ovmono3d_ros.messages import make

_FIXED_FRAME = "stereo_rig"


class _Rig:
    """A camera that stands at one pose after another, and broadcasts it if there is TF."""

    def __init__(self, client: Client, with_tf: bool) -> None:
        self._client, self._player = client, Player(client)
        self._answers = client.record(Detection3DArray, "ovmono3d/detections")
        self._answers_2d = client.record(Detection2DArray, "ovmono3d/detections_2d")
        self._position = np.zeros(3)
        self._player.wait_for_node(BUILD_SECONDS)
        if with_tf:
            from tf2_ros import TransformBroadcaster

            broadcaster = TransformBroadcaster(client.node)
            client.node.create_timer(0.02, lambda: broadcaster.sendTransform(self._transform()))

    def look(self, rgb: np.ndarray, camera: Camera, pose: np.ndarray) -> Detections:
        """The node's boxes for this picture, which is sent until they come."""
        self._position, stamps = pose[:3, 3], []

        def answers() -> tuple[Any, Any] | None:
            pairs = (
                (a, b) for a in self._answers for b in self._answers_2d if a.header.stamp == b.header.stamp
            )
            return next((pair for pair in pairs if pair[0].header.stamp in stamps), None)

        timer = self._client.node.create_timer(
            1.0, lambda: stamps.append(self._player.show(rgb, camera).stamp)
        )
        answer = self._client.until(answers, 120)
        self._client.node.destroy_timer(timer)
        assert answer is not None
        return detections_from_message(*answer)

    def _transform(self) -> Any:
        header = self._player.header()
        header.frame_id = _FIXED_FRAME
        transform = make("geometry_msgs/msg/Transform", translation=vector_message(make, self._position))
        return make(
            "geometry_msgs/msg/TransformStamped",
            header=header,
            child_frame_id=OPTICAL_FRAME,
            transform=transform,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overlay", type=Path, help="where to draw the boxes")
    path, with_tf = parser.parse_args().overlay, find_spec("tf2_ros") is not None

    parameters = {
        "prompts": list(DEMO_PROMPTS),
        "key_frame_interval": 0.0,
        "fixed_frame": _FIXED_FRAME * with_tf,
    }
    with private_ros(), NodeProcess("/demo", parameters, echo=True) as node, Client("/demo", node) as client:
        rig = _Rig(client, with_tf)
        found = [rig.look(*view) for view in demo_pair()[: 1 + with_tf]]

    print("\nThe node answered on /demo/ovmono3d/detections.")
    if not with_tf:
        print("This ROS has no tf2_ros to give the node poses, so the second set is from the Python API.")
        found.append(follow_pair(Detector(DEMO_PROMPTS))[-1])
    show(found, path)


if __name__ == "__main__":
    main()
