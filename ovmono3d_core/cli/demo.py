"""`ovmono3d demo`: the detector on the bundled picture, with no ROS."""

import argparse
from pathlib import Path

from ovmono3d_core import samples
from ovmono3d_core.cli import options
from ovmono3d_core.detector import Detector
from ovmono3d_core.io import results
from ovmono3d_core.io.drawing import draw_both_views
from ovmono3d_core.io.images import write_rgb
from ovmono3d_core.settings import DetectorSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overlay", type=Path, help="where to draw the boxes (default: ovmono3d_demo.png)")
    options.add_overwrite(parser)
    options.add_settings(parser, DetectorSettings, "detector")


def run(arguments: argparse.Namespace) -> None:
    settings = options.read_settings(arguments, DetectorSettings)
    options.claim_outputs(arguments, arguments.overlay)
    rgb, camera = samples.demo_frame()
    found = Detector(**dict(settings, prompts=settings.prompts or samples.DEMO_PROMPTS))(rgb, camera)
    print(f"In the camera's frame (x right, y down, z forward):\n{results.describe(found)}")
    overlay = arguments.overlay or Path("ovmono3d_demo.png")
    write_rgb(overlay, draw_both_views(rgb, camera, found))
    print(f"Drew them in {overlay}")
