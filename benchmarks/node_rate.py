"""How many of a live camera's images get boxes from the node, and how old they are on arrival.

Usage: python benchmarks/node_rate.py CLIP/video.json [--seconds 30] [--rate 30] [NAME=VALUE ...]

It needs tf2_ros. It passes with 28 arrays for 30 images, and a median age under 50 ms.
The node has default settings, but for those given, and DDS has its default profile. The age runs from the
stamp, set just before the image is published, until its Detection3DArray reaches a callback here.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import psutil
from live_camera import PROMPTS, Clip, LiveCamera
from ovmono3d.msg import Stats
from vision_msgs.msg import Detection3DArray

from ovmono3d_core.io.messages.geometry import nanoseconds
from ovmono3d_ros.harness import BUILD_SECONDS, Client, NodeProcess, private_ros

WARM_UP_SECONDS = 5
COUNTS = "received", "published", "dropped", "faults"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clip", type=Path)
    parser.add_argument("settings", nargs="*", metavar="NAME=VALUE")
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--rate", type=float, default=30)
    arguments = parser.parse_intermixed_args()
    settings = {"prompts": PROMPTS, "image_topic": "front/image_raw"}
    settings |= dict(setting.split("=", 1) for setting in arguments.settings)

    clip, arrivals = Clip(arguments.clip), []
    with private_ros(), NodeProcess("/rate", settings, echo=True) as node, Client("/rate", node) as client:

        def on_boxes(message: Detection3DArray) -> None:
            age = client.node.get_clock().now().nanoseconds - nanoseconds(message.header.stamp)
            arrivals.append((age / 1e6, len(message.detections)))

        client.node.create_subscription(Detection3DArray, "ovmono3d/detections", on_boxes, 100)
        stats, process = client.record(Stats, "ovmono3d/stats"), psutil.Process(node.process.pid)
        camera = LiveCamera(client, clip, "front", arguments.rate)
        client.until(lambda: arrivals, BUILD_SECONDS)
        client.pause(WARM_UP_SECONDS)
        del arrivals[:], stats[:]
        camera.sent, cpu = 0, sum(process.cpu_times()[:2])
        client.pause(arguments.seconds)
        cores = (sum(process.cpu_times()[:2]) - cpu) / arguments.seconds

    stages = defaultdict(list)
    for message in stats:
        for stage, seconds in zip(message.stages, message.stage_times, strict=True):
            stages[stage].append(1000 * seconds)
    ages, counts = np.transpose(arrivals)
    sent, answered, key_frames = (
        np.array([camera.sent, len(ages), len(stages["network"])]) / arguments.seconds
    )
    print(f"{sent:.1f} images, {answered:.1f} arrays and {key_frames:.1f} key frames a second")
    print(f"Age: median {np.median(ages):.0f} ms, 99th percentile {np.percentile(ages, 99):.0f} ms")
    print(f"{counts.mean():.1f} boxes an array; the node kept {cores:.2f} cores busy")
    counted = {name: getattr(stats[-1], name) - getattr(stats[0], name) for name in COUNTS}
    print("Images:", ", ".join(f"{count} {name}" for name, count in counted.items()))
    print("Median ms:", ", ".join(f"{stage} {np.median(times):.1f}" for stage, times in stages.items()))
    # Against the rate asked for, so that a publisher which falls behind is no help.
    passed = answered >= 28 / 30 * arguments.rate and np.median(ages) < 50 and counts.mean() > 0
    print("PASS" if passed else "FAIL")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
