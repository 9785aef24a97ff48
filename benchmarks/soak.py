"""Streams 1280x720 at 30 Hz into the real node, changing prompts and restarting the camera meanwhile.

    source scripts/env.sh
    python benchmarks/soak.py [--minutes 20] [--dds-profile]

Passes if resident memory stays within 5% after a warm-up of two minutes, and the 99th percentile of
the age at publication is under twice the median inference time plus one frame.
"""

import argparse
import itertools
import sys
import time

import cv2
import numpy as np
import psutil
from ovmono3d.msg import Stats
from vision_msgs.msg import Detection3DArray
from visualization_msgs.msg import MarkerArray

from ovmono3d_core import Camera
from ovmono3d_core.io.images import read_rgb
from ovmono3d_core.io.messages.camera_info import info_message
from ovmono3d_core.io.messages.images import image_message
from ovmono3d_core.samples import FOLDER
from ovmono3d_ros.harness import BUILD_SECONDS, Client, NodeProcess, Player, private_ros
from ovmono3d_ros.messages import make

RATE = 30
WARM_UP_MINUTES = 2  # or half of a short run
CAMERA = Camera([[900, 0, 640], [0, 900, 360], [0, 0, 1]], 1280, 720)
PROMPTS = [["motorcycle", "bench", "cardboard box"], ["person", "cat", "cup", "tripod"], ["rocket", "spoon"]]
SECONDS_PER_PROMPTS, PROMPTS_PER_RESTART = 10, 6


def soak(client: Client, node: NodeProcess, seconds: float) -> tuple[list[Stats], np.ndarray, int]:
    """The node's stats, its resident megabytes each second, and the number of camera restarts."""
    stats = client.record(Stats, "ovmono3d/stats")
    for kind, topic in ((Detection3DArray, "detections"), (MarkerArray, "markers")):
        client.node.create_subscription(kind, f"ovmono3d/{topic}", lambda _: None, 5, raw=True)
    player = Player(client)
    player.wait_for_node(BUILD_SECONDS)
    pictures = [cv2.resize(read_rgb(path), (1280, 720)) for path in sorted(FOLDER.glob("*.jpg"))]
    images = [image_message(make, player.header(), rgb) for rgb in pictures]
    info = info_message(make, player.header(), CAMERA)

    def send() -> None:
        image = images[int(time.monotonic() / 3) % len(images)]
        image.header = info.header = player.header()
        player.images.publish(image)
        player.infos.publish(info)

    megabytes, process, restarts = [], psutil.Process(node.process.pid), 0
    camera = client.node.create_timer(1 / RATE, send)
    client.node.create_timer(1, lambda: megabytes.append(process.memory_info().rss / 1e6))
    end = time.monotonic() + seconds
    for turn in itertools.count(1):
        client.pause(min(SECONDS_PER_PROMPTS, end - time.monotonic()))
        if time.monotonic() >= end:
            break
        # One prompt is new each time, so that nothing can hide in a cache.
        assert client.set(prompts=[*PROMPTS[turn % len(PROMPTS)], f"crate number {turn}"]).successful
        if turn % PROMPTS_PER_RESTART == 0:
            camera.cancel()
            player.close()
            client.pause(1)
            player, restarts = Player(client), restarts + 1
            camera.reset()
            print(f"{len(megabytes):5d} s: {megabytes[-1]:.0f} MB, {len(stats)} frames", flush=True)
    return stats, np.array(megabytes), restarts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--dds-profile", action="store_true", help="use the shipped Fast DDS profile")
    arguments = parser.parse_args()

    parameters = {"prompts": PROMPTS[0], "track": True, "camera_height": 1.0}
    with (
        private_ros(arguments.dds_profile),
        NodeProcess("/soak", parameters) as node,
        Client("/soak", node) as client,
    ):
        stats, megabytes, restarts = soak(client, node, 60 * arguments.minutes)

    last = stats[-1]
    warm_up = min(WARM_UP_MINUTES / arguments.minutes, 0.5)
    megabytes, stats = megabytes[int(warm_up * len(megabytes)) :], stats[int(warm_up * len(stats)) :]
    spread = megabytes.max() / megabytes.min() - 1
    inference = np.median([message.inference_time for message in stats])
    median_age, worst_age = np.percentile([message.age for message in stats], [50, 99])
    allowed_age = 2 * inference + 1 / RATE
    print(
        f"{arguments.minutes:g} minutes, {restarts} camera restarts, {last.backend} {last.precision}\n"
        f"Frames: {last.received} received, {last.published} published, {last.dropped} dropped, "
        f"{last.faults} faults\n"
        f"Memory: {megabytes[0]:.0f} MB after warm-up, {megabytes[-1]:.0f} MB at the end; "
        f"highest over lowest {spread:.1%} (allowed 5%)\n"
        f"Inference: median {1000 * inference:.0f} ms\n"
        f"Age: median {1000 * median_age:.0f} ms, 99th percentile {1000 * worst_age:.0f} ms "
        f"(allowed {1000 * allowed_age:.0f})"
    )
    passed = spread <= 0.05 and worst_age < allowed_age
    print("PASS" if passed else "FAIL")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
