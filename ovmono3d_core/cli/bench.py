"""`ovmono3d bench`: the detector and its peers on the same frames, in turns, in one run."""

import argparse
import json
from pathlib import Path

import numpy as np

from ovmono3d_core import samples
from ovmono3d_core.cli import options
from ovmono3d_core.cli.doctor import is_importable
from ovmono3d_core.detector import Detector
from ovmono3d_core.errors import InputError
from ovmono3d_core.evaluation.speed import video
from ovmono3d_core.evaluation.speed.child import measure_in_child
from ovmono3d_core.evaluation.speed.turns import WHOLE, Peer, Turns, take_turns
from ovmono3d_core.evaluation.speed.warm_start import measure_warm_start
from ovmono3d_core.io.outputs import write_file
from ovmono3d_core.settings import DetectorSettings

_CLIP_FRAMES_A_TURN = 10  # as long as one key frame lasts


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--frames", type=int, default=30, help="how many frames to time (default: 30)")
    parser.add_argument(
        "--objects",
        type=int,
        default=10,
        help="lift this many boxes a frame, whatever their scores; 0 follows the settings (default: 10)",
    )
    parser.add_argument(
        "--paper", action="store_true", help="also time the paper's LIFT backbone, which is slow"
    )
    parser.add_argument(
        "--yolo",
        action="store_true",
        help="also time YOLOE-S. The first time, this downloads ultralytics (AGPL) to export it, and then "
        "deletes it; after that it is always timed",
    )
    parser.add_argument("--no-peers", action="store_true", help="time only the detector; needs no torch")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    options.add_overwrite(parser)
    options.add_settings(parser, DetectorSettings, "detector")


def run(arguments: argparse.Namespace) -> None:
    if arguments.frames < 1:
        raise InputError("--frames must be at least 1")
    options.claim_outputs(arguments, arguments.json)
    settings = options.read_settings(arguments, DetectorSettings)
    settings = settings.replace(prompts=settings.prompts or samples.BENCH_PROMPTS)
    if arguments.objects:
        settings = settings.replace(score_threshold=0, max_detections=arguments.objects)
    detector = Detector(**dict(settings))
    warm_start, megabytes = measure_warm_start(settings)
    yolo = _yolo_peers(settings, arguments)
    turns = take_turns(detector, [*yolo, *_peers(settings, arguments)], arguments.frames)

    print(
        f"{arguments.frames} frames of 640x480, {len(settings.prompts)} prompts, "
        f"{np.mean(turns.objects):.1f} objects a frame, {detector.backend} {detector.precision}"
    )
    figures = {"format": 1, "times": _report_times(turns), "networks": _report_networks(turns, settings)}
    print(f"Outside those networks: {turns.outside_share:.1%} of the frame.")
    print(f"Warm start to first result: {warm_start:.1f} s. Peak resident memory: {megabytes:.0f} MB.")
    print()
    clip = list(video.bundled_clip(_CLIP_FRAMES_A_TURN * arguments.frames))
    figures["video"] = video.report(video.time_video(detector.stream(), yolo, clip))
    if not (yolo or arguments.no_peers):
        print("Pass --yolo to compare with the fastest peer, YOLOE-S.")
    node = _node_overhead(settings, arguments.frames)
    for transport, milliseconds in node.items():
        print(f"The ROS node adds {milliseconds:.1f} ms from image to message, with {transport}.")
    if not node:
        print("The ROS node was not timed: it is not built and sourced here.")
    if arguments.json:
        figures |= {
            "outside_networks": turns.outside_share,
            "warm_start_s": warm_start,
            "resident_mb": megabytes,
        }
        write_file(arguments.json, json.dumps(figures | {"node_adds_ms": node}, indent=1))


def _yolo_peers(settings: DetectorSettings, arguments: argparse.Namespace) -> list[Peer]:
    if arguments.no_peers:
        return []
    from ovmono3d_core.evaluation.speed import yolo

    return yolo.yolo_peers(settings) if arguments.yolo or yolo.is_exported(settings) else []


def _peers(settings: DetectorSettings, arguments: argparse.Namespace) -> list[Peer]:
    if arguments.no_peers:
        return []
    from ovmono3d_core.engines.weights import model_config, model_folder
    from ovmono3d_core.evaluation.speed.peers import paper_backbone, peers

    is_owlvit = model_config(settings.detector, "detector").get("model_type") == "owlvit"
    folder = model_folder((settings if is_owlvit else DetectorSettings()).detector)
    return peers(folder, settings.prompts) + ([paper_backbone()] if arguments.paper else [])


def _report_times(turns: Turns) -> dict[str, dict[str, float]]:
    print(f"{'':<70}{'median ms':>10}{'p99 ms':>9}{'ratio':>7}")
    rows = {}
    for name, times in turns.seconds.items():
        median, slowest = np.percentile(times, [50, 99]) * 1000
        ratio = np.median(times) / np.median(turns.seconds[WHOLE])
        rows[name] = {"median_ms": median, "p99_ms": slowest, "ratio": ratio}
        print(f"{name:<70}{median:>10.1f}{slowest:>9.1f}{ratio:>7.2f}")
    return rows


def _report_networks(turns: Turns, settings: DetectorSettings) -> dict[str, dict[str, float]]:
    rows, rate = {}, 0.0
    for entry, times in turns.inside.items():
        name, row = entry.parent.name.rpartition("-")[0], {"median_ms": 1000 * float(np.median(times))}
        line = f"Inside {name}: {row['median_ms']:.1f} ms"
        if entry.name.startswith("openvino"):
            from ovmono3d_core.evaluation.speed.floors import frame_operations, int8_rate

            rate, objects = rate or int8_rate(settings.threads), max(round(np.median(turns.objects)), 1)
            operations = frame_operations(entry, (640, 480), objects, settings.max_tiles)
            row |= {"operations": operations, "floor_ms": 1000 * operations / rate}
            line += f"; its floor is {row['floor_ms']:.1f} ms"
            line += f" ({operations / 1e9:.1f} GOP at {rate / 1e9:.0f} GOP/s)"
        rows[name] = row
        print(f"{line}.")
    return rows


def _node_overhead(settings: DetectorSettings, count: int) -> dict[str, float]:
    if not all(map(is_importable, ("rclpy", "ovmono3d.msg"))):
        return {}
    return {
        transport: 1000 * measure_in_child("ovmono3d_ros.latency", settings, str(count), *flags)[0]
        for transport, flags in (("default DDS settings", []), ("the shipped DDS profile", ["dds-profile"]))
    }
