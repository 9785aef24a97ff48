"""Time `ovmono3d bag detect` against the Detector alone on the same frames, held in memory.

Usage: python benchmarks/bag_rate.py [BAG --prompts "car, person"]

With no bag it records the demo picture at 640x480 and 1280x720, raw and as JPEG, from a robot with TF at
100 Hz. The run over the bag uses that TF, tracks, and copies its inputs. Neither loads the model. The
memory is what is resident after the run, the frames held for comparison included.
"""

import argparse
import io
import tempfile
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import psutil
from PIL import Image

from ovmono3d_core import Detector
from ovmono3d_core.geometry.ground import UPRIGHT, level_axes
from ovmono3d_core.io.bags.convert import OPTICAL_FRAME, header_message, transform_message
from ovmono3d_core.io.bags.detect import detect_bag
from ovmono3d_core.io.bags.frames import BagFrames, TopicSettings
from ovmono3d_core.io.bags.reader import COMPRESSED_IMAGE, TF, Bag
from ovmono3d_core.io.bags.writer import BagWriter
from ovmono3d_core.io.messages.camera_info import info_message
from ovmono3d_core.io.messages.images import image_message
from ovmono3d_core.io.messages.types import make_stored as make
from ovmono3d_core.io.messages.viewpoint import FrameSettings
from ovmono3d_core.samples import DEMO_PROMPTS, demo_frame
from ovmono3d_core.settings import CameraSettings

FRAMES, PERIOD, TF_PER_FRAME = 40, 10**8, 10
BAGS = [(*size, kind, FRAMES) for size in ((640, 480), (1280, 720)) for kind in ("raw", "JPEG")]
BAGS += [(1280, 720, "raw", 10 * FRAMES)]


def record(path: Path, width: int, height: int, jpeg: bool, frames: int) -> Path:
    rgb, camera = demo_frame()
    scale = np.diag([width / camera.width, height / camera.height, 1])
    rgb, camera = (
        cv2.resize(rgb, (width, height)),
        replace(camera, K=scale @ camera.K, width=width, height=height),
    )
    Image.fromarray(rgb).save(packed := io.BytesIO(), "jpeg", quality=90)
    data, pose = np.frombuffer(packed.getvalue(), np.uint8), np.eye(4)
    pose[:3, :3], pose[2, 3] = level_axes(UPRIGHT).T, 1.2
    with BagWriter(path, Path(__file__)) as writer:
        for step in range(frames * TF_PER_FRAME):
            stamp = 10**18 + step * PERIOD // TF_PER_FRAME
            writer.write(
                "/tf", stamp, make(TF, transforms=[transform_message(stamp, "odom", OPTICAL_FRAME, pose)])
            )
            if step % TF_PER_FRAME == 0:
                header = header_message(stamp + 1000, OPTICAL_FRAME)
                compressed = make(COMPRESSED_IMAGE, header=header, format="jpeg", data=data)
                writer.write("/camera_info", stamp, info_message(make, header, camera))
                writer.write("/image", stamp, compressed if jpeg else image_message(make, header, rgb))
                writer.frames += 1
    return path


def compare(name: str, path: Path, detector: Detector, frames: FrameSettings, scratch: Path) -> None:
    shots = BagFrames(Bag(path), TopicSettings(), CameraSettings(), frames)
    held = [(shot.rgb(), shot.view.camera) for shot in islice(shots.read(), FRAMES)]
    detector(*held[0])
    started = time.perf_counter()
    for rgb, camera in held:
        detector(rgb, camera)
    alone = len(held) / (time.perf_counter() - started)

    started = time.perf_counter()
    with BagWriter(scratch / "out", path) as writer:
        detect_bag(shots, detector, writer, track=True)
    rate = writer.frames / (time.perf_counter() - started)
    megabytes = psutil.Process().memory_info().rss / 1e6
    print(f"{name}: bag {rate:.1f}, alone {alone:.1f} frames/s: {rate / alone:.0%}; {megabytes:.0f} MB")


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
            path = record(scratch / "in", width, height, kind == "JPEG", count)
            frames = FrameSettings(target_frame="odom", ground_frame="odom")
            compare(f"{count} frames of {width}x{height} {kind}", path, detector, frames, scratch)


if __name__ == "__main__":
    main()
