"""The CPU time that the commands spend outside the networks, and their peak memory.

    python benchmarks/commands.py [--only WORD] [--inputs FOLDER]

The input is a slow, noisy pan over the demo picture. Each row is a process that runs its command twice. The
first run records the networks' outputs by their inputs' shapes, and the second is timed with those replayed.
Loading the models is left out.
"""

import argparse
import gc
import io
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
from processes import run

from ovmono3d_core import Detector
from ovmono3d_core.cli.intrinsics import centered_camera
from ovmono3d_core.cli.main import main as ovmono3d
from ovmono3d_core.engines.network import Network
from ovmono3d_core.geometry.ground import UPRIGHT, level_axes
from ovmono3d_core.io.bags.convert import OPTICAL_FRAME, START, header_message, transform_message
from ovmono3d_core.io.bags.reader import COMPRESSED_IMAGE, TF
from ovmono3d_core.io.bags.writer import BagWriter
from ovmono3d_core.io.images import write_rgb
from ovmono3d_core.io.messages.camera_info import info_message
from ovmono3d_core.io.messages.images import image_message
from ovmono3d_core.io.messages.types import make_stored as make
from ovmono3d_core.samples import DEMO_PROMPTS, demo_frame

RATE, TF_PER_FRAME, FIELD_DEG = 30, 4, 60
VGA, HD, FULL_HD, UHD = (640, 480), (1280, 720), (1920, 1080), (3840, 2160)
DETECT = f"detect {{input}} --fov-deg {FIELD_DEG} --json {{out}}/boxes.json"
TRAFFIC = f"traffic {{input}} --fov-deg {FIELD_DEG} --camera-height 3 --camera-pitch-deg 25 -o {{out}}"
BAG = "bag detect {input} --track -o {out}/bag"


class Case(NamedTuple):
    name: str
    command: str
    kind: str  # of the input: pictures, a video, or a bag's image topic
    size: tuple[int, int]
    frames: int
    taught: int = 0  # further prompts, each with examples

    def __str__(self) -> str:
        return f"{self.name}: {self.frames} frames, {self.size[0]}x{self.size[1]} {self.kind}"


CASES = [
    Case("detect", DETECT, "jpg", VGA, 40),
    Case("detect", DETECT, "jpg", UHD, 10),
    Case("detect", DETECT, "png", UHD, 5),
    Case("detect --overlay", DETECT + " --overlay {out}", "jpg", UHD, 10),
    Case(
        "detect --overlay, 200 boxes",
        DETECT + " --overlay {out} --score-threshold 0 --max-detections 200",
        "jpg",
        FULL_HD,
        5,
    ),
    Case("detect", DETECT, "jpg", FULL_HD, 20),
    Case("detect, 30 taught", DETECT, "jpg", FULL_HD, 20, taught=30),
    *(Case("detect --track", DETECT + " --track", "mp4", size, 60) for size in (VGA, FULL_HD, UHD)),
    Case("detect --track --overlay", DETECT + " --track --overlay {out}", "mp4", UHD, 60),
    *(Case("traffic", TRAFFIC, "mp4", size, 60) for size in (FULL_HD, UHD)),
    Case("traffic --video", TRAFFIC + " --video", "mp4", UHD, 60),
    *(Case("bag detect --track", BAG, kind, HD, 60) for kind in ("raw", "jpeg", "h264")),
    Case("bag detect --track", BAG, "h264", HD, 600),
    Case("bag detect --track", BAG, "h264", UHD, 60),
]


def pictures(case: Case):
    rgb = cv2.resize(demo_frame()[0], case.size)
    noise = np.random.default_rng(0).integers(6, size=(3, *rgb.shape), dtype=np.uint8)
    for number in range(case.frames):
        yield cv2.add(np.roll(rgb, abs(number % 20 - 10), axis=1), noise[number % len(noise)])


def packets(case: Case, encoder: av.CodecContext):
    """Each picture in H.264, as a live camera sends it."""
    (encoder.width, encoder.height), encoder.pix_fmt = case.size, "yuv420p"
    encoder.time_base = Fraction(1, RATE)
    encoder.options = {"preset": "superfast", "tune": "zerolatency", "g": str(RATE)}
    for rgb in pictures(case):
        yield from encoder.encode(av.VideoFrame.from_ndarray(rgb, "rgb24"))


def write_input(case: Case, folder: Path) -> Path:
    path = folder / f"{case.kind}-{case.size[0]}-{case.frames}{'.mp4' if case.kind == 'mp4' else ''}"
    if path.exists():
        return path
    if case.kind in ("jpg", "png"):
        for number, rgb in enumerate(pictures(case)):
            write_rgb(path / f"{number}.{case.kind}", rgb)
    elif case.kind == "mp4":
        with av.open(path, "w") as container:
            stream = container.add_stream("libx264", RATE)
            for packet in packets(case, stream.codec_context):
                packet.stream = stream
                container.mux(packet)
    else:
        write_bag(case, path)
    return path


def write_bag(case: Case, path: Path) -> None:
    camera, pose = centered_camera(*case.size, FIELD_DEG), np.eye(4)
    pose[:3, :3], pose[2, 3] = level_axes(UPRIGHT).T, 1.2
    images = packets(case, av.CodecContext.create("libx264", "w")) if case.kind == "h264" else pictures(case)
    with BagWriter(path, Path(__file__)) as writer:
        for number, image in enumerate(images):
            stamps = [
                START + 10**9 * (number * TF_PER_FRAME + n) // (RATE * TF_PER_FRAME)
                for n in range(TF_PER_FRAME)
            ]
            header = header_message(stamps[0] + 1000, OPTICAL_FRAME)
            if case.kind == "raw":
                message = image_message(make, header, image)
            else:
                data = cv2.imencode(".jpg", image[..., ::-1])[1] if case.kind == "jpeg" else image
                message = make(
                    COMPRESSED_IMAGE, header=header, format=case.kind, data=np.frombuffer(data, "u1")
                )
            writer.write("/camera_info", stamps[0], info_message(make, header, camera))
            writer.write("/image", stamps[0], message)
            for stamp in stamps:
                writer.write(
                    "/tf", stamp, make(TF, transforms=[transform_message(stamp, "odom", OPTICAL_FRAME, pose)])
                )
            writer.frames += 1


def measure(case: Case, source: Path) -> None:
    """Prints the CPU seconds of the second run."""
    recorded, loading, real_run, real_init = {}, [], Network.run, Detector.__init__

    def replay(network, calls, also=()):
        key = str((network.folder, also, [[values.shape for values in call.values()] for call in calls]))
        if key not in recorded:
            recorded[key] = real_run(network, calls, also)
        return recorded[key]

    def load(*arguments, **settings):
        started = time.process_time()
        real_init(*arguments, **settings)
        loading.append(time.process_time() - started)

    Network.run, Detector.__init__ = replay, load
    with tempfile.TemporaryDirectory() as scratch:
        names = [f"part {number}" for number in range(case.taught)]
        options = ["--prompts", ",".join([*DEMO_PROMPTS, *names])]
        for number, name in enumerate(names):
            write_rgb(
                crop := Path(scratch, f"{number}.png"), demo_frame()[0][200:300, 20 * number :][:, :100]
            )
            options += ["--examples", f"{name}={crop}"]
        for out in "first", "second":
            gc.collect()  # or the first run's detector may count in the second's memory
            words = [word.format(input=source, out=Path(scratch, out)) for word in case.command.split()]
            started = time.process_time()
            with redirect_stdout(io.StringIO()):
                if ovmono3d([*words, *options]):
                    sys.exit(1)
            seconds = time.process_time() - started - loading[-1]
    print(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", default="", help="run only the rows whose name has this in it")
    parser.add_argument("--inputs", type=Path, help="keep the inputs in this folder, for the next run")
    parser.add_argument("--case", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.case is not None:
        return measure(CASES[arguments.case], write_input(CASES[arguments.case], arguments.inputs))
    with tempfile.TemporaryDirectory() as scratch:
        (folder := arguments.inputs or Path(scratch)).mkdir(exist_ok=True)
        for number, case in enumerate(CASES):
            if arguments.only in str(case):
                with ProcessPoolExecutor(1) as pool:  # a child's peak memory starts from its parent's
                    pool.submit(write_input, case, folder).result()
                seconds, _, megabytes = run(__file__, "--case", number, "--inputs", folder)
                each = 1000 * float(seconds) / case.frames
                print(f"{case!s:<62}{each:6.1f} ms of CPU a frame, {megabytes:5.0f} MB", flush=True)


if __name__ == "__main__":
    main()
