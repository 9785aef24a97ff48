"""`ovmono3d build`: everything that the first start would download and build."""

import argparse

import numpy as np

from ovmono3d_core.cli import options
from ovmono3d_core.detector import Detector
from ovmono3d_core.engines.graphs import model_home, obtain_graphs
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.io.images import check_pixel_count
from ovmono3d_core.lift.lifter import recipes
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
    home = model_home(settings.detector, settings.cache_dir)
    if arguments.graphs_only:
        folders = [obtain_graphs(settings.detector, home)]
        folders += [recipe.obtain_graph(recipe.home(settings.cache_dir)) for recipe in recipes(settings)]
        print("The graphs are in", *folders, sep="\n  ")
        return
    # The engines are the same in every mode, and the trial frames have no mount or region.
    detector = Detector(**dict(settings, prompts=settings.prompts or ["object"], mode="general", region=()))
    for width, height in arguments.size or [(640, 480)]:
        camera = Camera([[width, 0, width / 2], [0, width, height / 2], [0, 0, 1]], width, height)
        detector(black := np.zeros((height, width, 3), np.uint8), camera)
        # A lifter may load at its first box.
        detector.lift(black, camera, [[0, 0, width, height]], ["object"])
    print(f"Ready to run offline on {detector.backend} in {detector.precision}, from {home}")
