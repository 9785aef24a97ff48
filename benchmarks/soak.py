"""Plays a clip through four cameras into one node, while they stop and restart and the prompts change.

Usage: python benchmarks/soak.py CLIP/video.json [--minutes 20] [--rate 30] [NAME=VALUE ...]

The node is then killed with SIGKILL and started again with one camera. It passes if:
- resident memory stays within 5% after the warm-up, and is under 1.25 times that with one camera;
- each camera gets at least half of the mean number of key frames;
- the new node has every object that the map held for the old one's last five seconds.
"""

import argparse
import itertools
import sys
import time
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from live_camera import PROMPTS, Clip, LiveCamera
from ovmono3d.msg import Stats
from vision_msgs.msg import Detection3DArray
from visualization_msgs.msg import MarkerArray

from ovmono3d_core.io.messages.detections import detections_from_message
from ovmono3d_ros.harness import BUILD_SECONDS, Client, NodeProcess, private_ros
from ovmono3d_ros.messages import LATCHED

NAMES = "front", "left", "back", "right"
WARM_UP_SECONDS, TURN_SECONDS, STOPPED_SECONDS, UNSAVED_SECONDS = 120, 15, 5, 5


def ids_of(message: Detection3DArray) -> set[str]:
    return {detection.id for detection in message.detections}


def megabytes_of(node: NodeProcess) -> float:
    return psutil.Process(node.process.pid).memory_info().rss / 1e6


def soak(
    client: Client, node: NodeProcess, clip: Clip, rate: float, seconds: float
) -> tuple[list, dict, set]:
    """The megabytes each second, each camera's stats, and the ids that must outlive the node."""
    stats = {name: client.record(Stats, f"ovmono3d/{name}/stats") for name in NAMES}
    for topic in ("front/markers", "map_markers"):
        client.node.create_subscription(MarkerArray, f"ovmono3d/{topic}", lambda _: None, 5, raw=True)
    maps, megabytes, seen_by = [], [], defaultdict(set)

    def on_boxes(name: str, message: Detection3DArray) -> None:
        for number in ids_of(message):
            seen_by[number].add(name)

    for name in NAMES:
        client.node.create_subscription(
            Detection3DArray, f"ovmono3d/{name}/detections", partial(on_boxes, name), 10
        )
    client.node.create_subscription(
        Detection3DArray, "ovmono3d/map", lambda m: maps.append(ids_of(m)), LATCHED
    )
    cameras = [LiveCamera(client, clip, name, rate, 5 * number) for number, name in enumerate(NAMES)]
    client.until(lambda: all(stats.values()), BUILD_SECONDS)
    sampler = client.node.create_timer(1, lambda: megabytes.append(megabytes_of(node)))

    end = time.monotonic() + seconds
    for turn, camera in enumerate(itertools.cycle(cameras), 1):
        camera.stop()
        client.pause(STOPPED_SECONDS)
        camera.start()
        client.pause(TURN_SECONDS - STOPPED_SECONDS)
        if turn % len(cameras) == 0:
            print(f"{len(megabytes):5d} s: {megabytes[-1]:.0f} MB, {len(maps[-1])} objects", flush=True)
            if time.monotonic() >= end:
                break
            # One prompt is new each time, so that nothing can hide in a cache.
            assert client.set(prompts=[*PROMPTS, f"crate number {turn}"]).successful
    del maps[:-1]
    client.pause(UNSAVED_SECONDS)
    sampler.cancel()
    node.process.kill()
    node.process.wait()
    lasting = set.intersection(*maps)
    cameras_each = np.bincount([len(seen_by[number]) for number in lasting], minlength=len(NAMES) + 1)
    print("Objects whose id came from 1, 2, 3 and 4 cameras:", *cameras_each[1:])
    return megabytes, stats, lasting


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clip", type=Path)
    parser.add_argument("settings", nargs="*", metavar="NAME=VALUE")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--rate", type=float, default=30, help="of each camera (Hz)")
    arguments = parser.parse_intermixed_args()
    clip, topics = Clip(arguments.clip), [f"{name}/image_raw" for name in NAMES]

    with private_ros(), TemporaryDirectory() as folder:
        settings = {"prompts": PROMPTS, "map_file": f"{folder}/map.json"}
        settings |= dict(setting.split("=", 1) for setting in arguments.settings)
        with (
            NodeProcess("/four", settings | {"image_topic": topics}) as node,
            Client("/four", node) as client,
        ):
            megabytes, stats, lasting = soak(client, node, clip, arguments.rate, 60 * arguments.minutes)
        with (
            NodeProcess("/one", settings | {"image_topic": topics[0]}) as node,
            Client("/one", node) as client,
        ):
            maps = client.record(Detection3DArray, "ovmono3d/map", LATCHED)
            loaded = client.until(lambda: maps, BUILD_SECONDS)[0]
            lost, labels = lasting - ids_of(loaded), detections_from_message(loaded).labels
            answers = client.record(Stats, "ovmono3d/stats")
            LiveCamera(client, clip, NAMES[0], arguments.rate)
            client.until(lambda: answers, BUILD_SECONDS)
            client.pause(TURN_SECONDS)
            assert client.set(prompts=[*PROMPTS, "crate"]).successful  # as the other node has encoded prompts
            client.pause(TURN_SECONDS)
            alone = megabytes_of(node)

    settled = np.array(megabytes[min(WARM_UP_SECONDS, len(megabytes) // 2) :])
    growth, ratio = settled.max() / settled.min() - 1, np.median(settled) / alone
    print(f"Memory: {settled[0]:.0f} MB after warm-up, {settled[-1]:.0f} at the end; range {growth:.1%}")
    print(f"One camera: {alone:.0f} MB; four take {ratio:.2f} times that")
    key_frames = np.array([sum("network" in message.stages for message in stats[name]) for name in NAMES])
    for (name, messages), count in zip(stats.items(), key_frames, strict=True):
        last, age = messages[-1], np.median([message.age for message in messages])
        print(
            f"{name}: {last.published} of {last.received} images published, {last.faults} faults, "
            f"{count} key frames, median age {1000 * age:.0f} ms"
        )
    print(f"After SIGKILL: {len(lost)} of {len(lasting)} objects lost; the map has {dict(Counter(labels))}")
    passed = (
        growth <= 0.05 and ratio < 1.25 and key_frames.min() >= key_frames.mean() / 2 and lasting and not lost
    )
    print("PASS" if passed else "FAIL")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
