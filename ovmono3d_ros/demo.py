"""`make demo`: plays the bundled picture into the real node over DDS, and shows what comes back."""

import argparse
from pathlib import Path

from sensor_msgs.msg import Image
from vision_msgs.msg import Detection3DArray

from ovmono3d_core.io.images import write_rgb
from ovmono3d_core.io.messages.detections import detections_from_message
from ovmono3d_core.io.messages.images import decode_image
from ovmono3d_core.io.results import describe
from ovmono3d_core.samples import DEMO_PROMPTS, demo_frame
from ovmono3d_ros.harness import BUILD_SECONDS, Client, NodeProcess, Player, private_ros


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overlay", type=Path, help="where to save the node's debug image")
    path = parser.parse_args().overlay

    with (
        private_ros(),
        NodeProcess("/demo", {"prompts": list(DEMO_PROMPTS)}, echo=True) as node,
        Client("/demo", node) as client,
    ):
        answers = client.record(Detection3DArray, "ovmono3d/detections")
        overlays = client.record(Image, "ovmono3d/debug_image")
        player = Player(client)
        player.wait_for_node(BUILD_SECONDS)
        frame = demo_frame()
        client.node.create_timer(0.5, lambda: player.show(*frame))
        client.until(lambda: answers and overlays, 120)

    found = detections_from_message(answers[0])
    print(f"\n/demo/ovmono3d/detections, in {answers[0].header.frame_id} (x right, y down, z forward):")
    print(describe(found))
    path.parent.mkdir(parents=True, exist_ok=True)
    write_rgb(path, decode_image(overlays[0]))
    print(f"Saved the overlay as {path}")


if __name__ == "__main__":
    main()
