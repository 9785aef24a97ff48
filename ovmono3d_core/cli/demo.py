"""`ovmono3d demo`: the detector on the bundled stereo pair, with no ROS."""

import argparse
from pathlib import Path

import numpy as np

from ovmono3d_core import samples
from ovmono3d_core.cli import options
from ovmono3d_core.detections import Detections
from ovmono3d_core.detector import Detector
from ovmono3d_core.io import results
from ovmono3d_core.io.drawing import draw_both_views
from ovmono3d_core.io.images import write_rgb
from ovmono3d_core.settings import DetectorSettings

HEADINGS = (
    "From one picture, in the camera's frame (x right, y down, z forward):",
    "After the camera has moved 19 cm to the right, with ranges measured from that motion:",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overlay", type=Path, help="where to draw the boxes (default: ovmono3d_demo.png)")
    options.add_overwrite(parser)
    options.add_settings(parser, DetectorSettings, "detector")


def run(arguments: argparse.Namespace) -> None:
    settings = options.read_settings(arguments, DetectorSettings)
    options.claim_outputs(arguments, arguments.overlay)
    found = follow_pair(Detector(**dict(settings, prompts=settings.prompts or samples.DEMO_PROMPTS)))
    show(found, arguments.overlay or Path("ovmono3d_demo.png"))


def follow_pair(detector: Detector) -> list[Detections]:
    """The boxes in each picture of the pair, taken as two frames of one moving camera."""
    stream = detector.stream()
    return [
        stream(rgb, camera, seconds, pose).detections.transformed(np.linalg.inv(pose))
        for seconds, (rgb, camera, pose) in enumerate(samples.demo_pair())
    ]


def show(found: list[Detections], overlay: Path) -> None:
    for heading, boxes in zip(HEADINGS, found, strict=True):
        print(f"{heading}\n{results.describe(boxes)}")
    write_rgb(overlay, draw_both_views(*samples.demo_pair()[-1][:2], found[-1]))
    print(f"Drew those in {overlay}")
