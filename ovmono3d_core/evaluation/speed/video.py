"""Times a stream, and peers that see every frame, on one video. They take turns, a second at a time."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ovmono3d_core import samples
from ovmono3d_core.evaluation.speed.turns import REST_SECONDS, Peer
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.stream import Stream

STREAM = "ovmono3d's stream, 3D tracks for every frame"
RATE = 30
_DISTANCE, _SPEED = 2.5, 0.3  # of the bundled clip's picture, and of its camera


class VideoFrame(NamedTuple):
    rgb: np.ndarray
    camera: Camera
    seconds: float
    pose: np.ndarray | None


class VideoTimes(NamedTuple):
    seconds: dict[str, list[float]]  # for each frame
    key_frames: int
    objects: float  # a frame, on average


def bundled_clip(count: int) -> Iterator[VideoFrame]:
    """640x480 at 30 Hz, with poses: a camera that sways in front of the demo's picture."""
    picture, pictured = samples.demo_frame()
    camera = Camera([[1100, 0, 320], [0, 1100, 240], [0, 0, 1]], 640, 480)
    for seconds in np.arange(count) / RATE:
        pose = np.eye(4)
        pose[:3, 3] = _SPEED / 2 * np.sin(2 * seconds), 0.02 * np.sin(5 * seconds), 0
        from_picture = camera.K @ (np.eye(3) - np.outer(pose[:3, 3], (0, 0, 1 / _DISTANCE)))
        homography = from_picture @ np.linalg.inv(pictured.K)
        rgb = cv2.warpPerspective(picture, homography, (640, 480), borderMode=cv2.BORDER_REFLECT)
        yield VideoFrame(rgb, camera, seconds, pose)


def time_video(stream: Stream, peers: Sequence[Peer], frames: Sequence[VideoFrame]) -> VideoTimes:
    seconds, key_frames, objects = defaultdict(list), 0, 0
    stream(*frames[0])
    stream.reset()
    for peer in peers:
        peer.find(frames[0].rgb)
    for first in range(0, len(frames), RATE):
        time.sleep(REST_SECONDS)
        for frame in frames[first : first + RATE]:
            started = time.perf_counter()
            tracks = stream(*frame)
            seconds[STREAM].append(time.perf_counter() - started)
            key_frames, objects = key_frames + tracks.key_frame, objects + len(tracks)
        for peer in peers:
            time.sleep(REST_SECONDS)
            for frame in frames[first : first + RATE]:
                started = time.perf_counter()
                peer.find(frame.rgb)
                seconds[peer.name].append(time.perf_counter() - started)
    return VideoTimes(seconds, key_frames, objects / len(frames))


def report(times: VideoTimes) -> dict[str, dict[str, float]]:
    """Prints a table of the mean times, which is what a video costs, and returns its rows."""
    print(
        f"{len(times.seconds[STREAM])} frames of video, {times.key_frames} of them key frames, "
        f"{times.objects:.1f} objects a frame"
    )
    print(f"{'':<70}{'mean ms':>10}{'median':>9}{'ratio':>7}")
    rows = {}
    for name, seconds in times.seconds.items():
        mean, median = 1000 * float(np.mean(seconds)), 1000 * float(np.median(seconds))
        ratio = sum(seconds) / sum(times.seconds[STREAM])
        rows[name] = {"mean_ms": mean, "median_ms": median, "ratio": ratio}
        print(f"{name:<70}{mean:>10.1f}{median:>9.1f}{ratio:>7.2f}")
    if len(rows) > 1:
        print("The peer runs on every frame here. With a tracker of its own, it too could skip frames.")
    return rows
