"""Roadside mode: one 1920x1080 frame's time beside the fastest peer's, and the errors of `calibrate`.

python benchmarks/roadside.py DATA [--only time|calibration] [detector options]
"""

import argparse
import sys
import time
from collections import defaultdict
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from tabulate import tabulate

from ovmono3d_core import Detector
from ovmono3d_core.cli.options import add_settings, read_settings
from ovmono3d_core.engines.weights import model_folder
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.ground import angles_from_up
from ovmono3d_core.io.bags import TopicSettings
from ovmono3d_core.io.datasets import open_dataset
from ovmono3d_core.roadside.calibration.footage import read_footage
from ovmono3d_core.roadside.calibration.mount import estimate_mount
from ovmono3d_core.roadside.calibration.traffic import FRAMES, SEARCH, watch_traffic
from ovmono3d_core.settings import CameraSettings, DetectorSettings

POLES = "dair_v2x_i/val.json", "rope3d/val.json"
CLIPS = "dair_v2x_i/val.json", "kitti_raw"
PROMPTS = "car", "truck", "bus", "cyclist", "pedestrian"
TURNS = 10
REST_SECONDS = 0.05  # lets the last contender's spinning threads go to sleep


def timings(data: Path, settings: DetectorSettings) -> str:
    from ovmono3d_core.evaluation.speed.peers import peers

    rows, peer = [], peers(model_folder(settings.detector), PROMPTS)[0]
    with closing(Detector(**dict(settings.replace(prompts=PROMPTS, mode="roadside")))) as detector:
        for name in POLES:
            seconds, boxes = defaultdict(list), []
            for frame in islice(cycle(open_dataset(data / name).frames), TURNS + 1):
                rgb = frame.load_rgb()
                for who, find, arguments in (
                    ("ours", detector.timed, (rgb, frame.camera)),
                    ("peer", peer.find, (rgb,)),
                ):
                    time.sleep(REST_SECONDS)
                    started = time.perf_counter()
                    found = find(*arguments)
                    seconds[who].append(time.perf_counter() - started)
                    if who == "ours":
                        boxes.append(len(found[0]))
                        seconds["flat"].append(seconds[who][-1] - found[1]["lift"])
            ours, flat, theirs = (1000 * np.median(seconds[who][1:]) for who in ("ours", "flat", "peer"))
            rows.append(
                [
                    name,
                    f"{np.mean(boxes):.0f}",
                    round(ours),
                    round(flat),
                    round(theirs),
                    f"{ours / theirs:.2f}",
                ]
            )
        title = f"{settings.lifter} lifter, {detector.backend} {detector.precision}. {peer.name}."
    headers = "Frames", "Boxes", "3D boxes, ms", "Our 2D alone, ms", "Peer, ms", "Ratio"
    return f"{title}\n\n{tabulate(rows, headers, 'github', disable_numparse=True)}"


def calibration_errors(data: Path, settings: DetectorSettings) -> str:
    rows, unknown = [], CameraSettings()
    with closing(Detector(**dict(settings) | SEARCH)) as detector:
        for name in CLIPS:
            footage = list(read_footage(data / name, FRAMES, TopicSettings(), None, True))
            camera = footage[0][1]
            evidence = watch_traffic(detector, footage, camera, unknown)
            mount, _ = estimate_mount(evidence, {}, unknown)
            truths = *angles_from_up(camera.up), camera.ground[3]
            cells = zip(mount[:3], mount.deviations, truths, strict=True)
            figures = [f"{value:.2f} ± {std:.2f} ({truth + 0:.2f})" for value, std, truth in cells]
            errors = f"{mount.pitch_deg - truths[0]:+.2f}°", f"{mount.height / truths[2] - 1:+.1%}"
            rows.append([name, evidence.frames, len(evidence), *figures, *errors])
    headers = (
        "Clip",
        "Frames",
        "Boxes",
        "Pitch (true)",
        "Roll (true)",
        "Height (true)",
        "Pitch error",
        "Height error",
    )
    return tabulate(rows, headers, "github", disable_numparse=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = {"time": timings, "calibration": calibration_errors}
    parser.add_argument("data", type=Path, help="the folder that holds the datasets")
    parser.add_argument("--only", choices=parts)
    add_settings(parser, DetectorSettings, "detector")
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else parts:
        print(parts[name](arguments.data, read_settings(arguments, DetectorSettings)), end="\n\n")


if __name__ == "__main__":
    try:
        main()
    except (InputError, OSError) as error:
        sys.exit(str(error))
