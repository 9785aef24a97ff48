"""`ovmono3d build`: everything that the first start would download and build."""

import argparse

import numpy as np

from ovmono3d_core.cli import options
from ovmono3d_core.detect import owl
from ovmono3d_core.detector import Detector
from ovmono3d_core.engines.cache import cache_root
from ovmono3d_core.engines.network import obtain_graphs
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.io.images import check_pixel_count
from ovmono3d_core.lift.registry import network_specs
from ovmono3d_core.settings import DetectorSettings


def _size(text: str) -> tuple[int, int]:
    width, height = map(int, text.lower().split("x"))
    check_pixel_count(width, height)
    return width, height


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--size",
        type=_size,
        action="append",
        metavar="WxH",
        help="a frame size to try the engines on (default: 640x480)",
    )
    parser.add_argument("--graphs-only", action="store_true", help="only export, for copying to a robot")
    options.add_settings(parser, DetectorSettings, "detector")


def run(arguments: argparse.Namespace) -> None:
    settings = options.read_settings(arguments, DetectorSettings)
    if arguments.graphs_only:
        specs = [*owl.network_specs(settings.detector), *network_specs(settings)]
        print("The graphs are in", *(obtain_graphs(spec, settings.cache_dir) for spec in specs), sep="\n  ")
        return
    # Only the settings that are fixed for a detector's life decide its engines.
    fixed = {name: value for name, value in settings if DetectorSettings.model_fields[name].frozen}
    detector = Detector(["object"], **fixed)
    for width, height in arguments.size or [(640, 480)]:
        camera = Camera([[width, 0, width / 2], [0, width, height / 2], [0, 0, 1]], width, height)
        detector(black := np.zeros((height, width, 3), np.uint8), camera)
        # A lifter may load at its first box.
        detector.lift(black, camera, [[0, 0, width, height]], ["object"])
    root = cache_root(settings.cache_dir)
    print(f"Ready to run offline on {detector.backend} in {detector.precision}, from {root}")
