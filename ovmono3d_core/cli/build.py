"""`ovmono3d build`: everything that the first start would download, build and compile."""

import argparse

from ovmono3d_core import samples
from ovmono3d_core.cache import cache_root
from ovmono3d_core.cli import options
from ovmono3d_core.detect import owl
from ovmono3d_core.detector import Detector
from ovmono3d_core.engines.network import obtain_graphs
from ovmono3d_core.lift.registry import network_specs
from ovmono3d_core.object_map import ObjectMap
from ovmono3d_core.settings import DetectorSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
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
    rgb, camera = samples.demo_frame()
    detector(rgb, camera)
    # A lifter may load only when it is given its first box.
    detector.lift(rgb, camera, [[0, 0, camera.width, camera.height]], ["object"])
    # Making these compiles their code.
    detector.stream()
    ObjectMap()
    root = cache_root(settings.cache_dir)
    print(f"Ready to run offline on {detector.backend} in {detector.precision}, from {root}")
