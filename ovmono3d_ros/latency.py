"""Image-to-message time through the real node. `ovmono3d bench` runs this with settings on standard input.

Frames go one at a time to the node, in another process. The time runs from just before `publish` here until
the Detection3DArray reaches a callback here, less the time that the node reports for its detector. Timing a
second detector instead would not do: two runs differ by more than the node adds.
"""

import json
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import cv2
import numpy as np
from ovmono3d.msg import Stats
from sensor_msgs.msg import CompressedImage, Image
from vision_msgs.msg import Detection3DArray

from ovmono3d_core import samples
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.io.messages.camera_info import info_message
from ovmono3d_core.io.messages.images import byte_array, image_message
from ovmono3d_ros.harness import BUILD_SECONDS, Client, NodeProcess, Player, private_ros
from ovmono3d_ros.messages import make

_WARM_UP = 1
_REST_SECONDS = 0.05


class Latency(NamedTuple):
    """In seconds. All but the last are medians."""

    detector: float  # the node's own time in it
    added: float  # the rest of the time from image to message
    decode: float  # the part of that in which the node reads the image
    worst_added: float  # the 99th percentile


class Bench:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._arrivals: list[float] = []
        self._player: Any = None
        self._jpeg = False
        self._stats = client.record(Stats, "ovmono3d/stats")
        client.node.create_subscription(
            Detection3DArray, "ovmono3d/detections", lambda _: self._arrivals.append(time.perf_counter()), 5
        )

    def plug_in(self, jpeg: bool) -> None:
        if self._player is not None:
            self._player.close()
        self._player, self._jpeg = Player(self._client, kind=CompressedImage if jpeg else Image), jpeg
        self._player.wait_for_node(BUILD_SECONDS)
        self._client.pause(1)

    def measure(
        self, frames: Sequence[tuple[np.ndarray, Camera]], count: int, seconds: float = np.inf
    ) -> Latency:
        """Of `count` frames, or of fewer once `seconds` have passed."""
        player, deadline = self._player, time.monotonic() + seconds
        rows: list[tuple[float, ...]] = []
        for number in range(_WARM_UP + count):
            (rgb, camera), header = frames[number % len(frames)], player.header()
            image = _compressed(header, rgb) if self._jpeg else image_message(make, header, rgb)
            info = info_message(make, header, camera)
            self._arrivals.clear()
            self._stats.clear()
            started = time.perf_counter()
            player.images.publish(image)
            player.infos.publish(info)
            self._client.until(lambda: self._arrivals and self._stats, poll=5.0)  # polling would take a core
            whole, stats = self._arrivals[0] - started, self._stats[0]
            rows.append((stats.inference_time, whole - stats.inference_time, stats.stage_times[0]))
            self._client.pause(_REST_SECONDS)
            if number >= _WARM_UP and time.monotonic() > deadline:
                break
        table = np.array(rows[_WARM_UP:])
        return Latency(*np.append(np.median(table, axis=0), np.percentile(table[:, 1], 99)).tolist())


def _compressed(header: Any, rgb: np.ndarray) -> CompressedImage:
    _, data = cv2.imencode(".jpg", rgb[..., ::-1])
    return CompressedImage(header=header, format="jpeg", data=byte_array(data))


@contextmanager
def bench(settings: dict[str, Any], dds_profile: bool) -> Iterator[Bench]:
    mount = dict(zip(("camera_height", "camera_pitch_deg"), samples.BENCH_MOUNT, strict=False))
    with (
        private_ros(dds_profile),
        NodeProcess("/latency", settings | mount | {"sync_timeout": 1.0, "track": False}) as node,
        Client("/latency", node) as client,
    ):
        yield Bench(client)


if __name__ == "__main__":
    with bench(json.load(sys.stdin), "dds-profile" in sys.argv) as timer:
        timer.plug_in(jpeg=False)
        print(timer.measure(list(samples.vga_frames()), int(sys.argv[1])).added)
