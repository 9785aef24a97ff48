"""Time `ovmono3d bag detect` against the Detector alone, and H.264 against JPEG.

Usage: python benchmarks/bag_rate.py [BAG --prompts "car, person"]

With no bag it records a pan over the demo picture at 640x480 and 1280x720 (raw, JPEG and H.264), from a robot
with TF at 100 Hz. The runs over the bag use that TF and copy their inputs, and none loads the model. The
memory is what is resident afterwards, the frames held for comparison included.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
import psutil

from ovmono3d_core import Detector
from ovmono3d_core.geometry.ground import UPRIGHT, level_axes
from ovmono3d_core.io.bags.convert import OPTICAL_FRAME, header_message, transform_message
from ovmono3d_core.io.bags.detect import BagCamera, detect_bag
from ovmono3d_core.io.bags.frames import BagFrames
from ovmono3d_core.io.bags.reader import COMPRESSED_IMAGE, TF, Bag
from ovmono3d_core.io.bags.topics import TopicSettings
from ovmono3d_core.io.bags.writer import BagWriter
from ovmono3d_core.io.messages.camera_info import info_message
from ovmono3d_core.io.messages.images import image_message
from ovmono3d_core.io.messages.pipeline import CameraPipeline
from ovmono3d_core.io.messages.types import make_stored as make
from ovmono3d_core.io.messages.viewpoint import FrameSettings
from ovmono3d_core.samples import DEMO_PROMPTS, demo_frame
from ovmono3d_core.settings import CameraSettings
from ovmono3d_core.stream import StreamSettings

FRAMES, PERIOD, TF_PER_FRAME = 40, 10**8, 10
BAGS = [(*size, kind, FRAMES) for size in ((640, 480), (1280, 720)) for kind in ("raw", "jpeg", "h264")]
BAGS += [(1280, 720, "raw", 10 * FRAMES)]


def record(path: Path, width: int, height: int, kind: str, frames: int) -> Path:
    rgb, camera = demo_frame()
    scale = np.diag([width / camera.width, height / camera.height, 1])
    rgb = cv2.resize(rgb, (width, height))
    camera = replace(camera, K=scale @ camera.K, width=width, height=height)
    encoder, pose = av.CodecContext.create("libx264", "w"), np.eye(4)
    encoder.width, encoder.height, encoder.pix_fmt = width, height, "yuv420p"
    encoder.time_base = Fraction(1, 10)
    encoder.options = {"preset": "veryfast", "tune": "zerolatency", "g": "10"}
    rng = np.random.default_rng(0)

    def message(header: Any, number: int) -> Any:
        picture = cv2.add(np.roll(rgb, 2 * number, axis=1), rng.integers(6, size=rgb.shape, dtype=np.uint8))
        if kind == "raw":
            return image_message(make, header, picture)
        if kind == "jpeg":
            data = cv2.imencode(".jpg", picture[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 90])[1]
        else:
            (data,) = encoder.encode(av.VideoFrame.from_ndarray(picture, "rgb24"))
        return make(COMPRESSED_IMAGE, header=header, format=kind, data=np.frombuffer(data, np.uint8))

    pose[:3, :3], pose[2, 3] = level_axes(UPRIGHT).T, 1.2
    with BagWriter(path, Path(__file__)) as writer:
        for step in range(frames * TF_PER_FRAME):
            stamp = 10**18 + step * PERIOD // TF_PER_FRAME
            writer.write(
                "/tf", stamp, make(TF, transforms=[transform_message(stamp, "odom", OPTICAL_FRAME, pose)])
            )
            if step % TF_PER_FRAME == 0:
                header = header_message(stamp + 1000, OPTICAL_FRAME)
                writer.write("/camera_info", stamp, info_message(make, header, camera))
                writer.write("/image", stamp, message(header, writer.frames))
                writer.frames += 1
    return path


def compare(name: str, path: Path, detector: Detector, settings: FrameSettings, scratch: Path) -> None:
    frames = BagFrames(Bag(path), TopicSettings(), CameraSettings(), settings)
    held = [(frame.rgb(), frame.view.camera) for frame in islice(frames.read(), FRAMES)]
    detector(*held[0])

    def timed(work: Callable[[], int]) -> str:
        wall, cpu = time.perf_counter(), time.process_time()
        count = work()
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        return f"{1000 * wall / count:.1f} ({1000 * cpu / count:.1f})"

    def run(tracking: StreamSettings | None) -> int:
        own = BagFrames(frames.bag, TopicSettings(), CameraSettings(), settings.replace(track=bool(tracking)))
        with BagWriter(scratch / "out", path) as writer:
            detect_bag([BagCamera("", own, CameraPipeline(detector, tracking))], writer)
        return writer.frames

    alone = timed(lambda: len([detector(*each) for each in held]))
    print(
        f"{name}, ms a frame (of CPU): detector alone {alone}, "
        f"bag {timed(lambda: run(None))}, with --track {timed(lambda: run(StreamSettings()))}, "
        f"reading alone {timed(lambda: sum(frame.rgb().size > 0 for frame in frames.read()))}; "
        f"{psutil.Process().memory_info().rss / 1e6:.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bag", type=Path, nargs="?")
    parser.add_argument("--prompts", default=DEMO_PROMPTS)
    arguments = parser.parse_args()
    detector = Detector(arguments.prompts)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if arguments.bag:
            return compare(str(arguments.bag), arguments.bag, detector, FrameSettings(), scratch)
        for width, height, kind, count in BAGS:
            path = record(scratch / "in", width, height, kind, count)
            frames = FrameSettings(target_frame="odom", ground_frame="odom")
            compare(f"{count} frames of {width}x{height} {kind}", path, detector, frames, scratch)


if __name__ == "__main__":
    main()
