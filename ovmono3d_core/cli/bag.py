"""`ovmono3d bag detect` and `ovmono3d bag convert`."""

import argparse
import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path

from tqdm import tqdm

from ovmono3d_core.cli.options import add_overwrite, add_settings, claim_outputs, read_settings
from ovmono3d_core.cli.params_file import add_params_file, apply_params_file
from ovmono3d_core.detector import Detector
from ovmono3d_core.errors import InputError
from ovmono3d_core.io.bags.convert import convert
from ovmono3d_core.io.bags.detect import Summary, detect_bag
from ovmono3d_core.io.bags.frames import BagFrames, TopicSettings
from ovmono3d_core.io.bags.reader import DETECTIONS_2D, Bag
from ovmono3d_core.io.bags.writer import BagWriter
from ovmono3d_core.io.datasets import open_dataset
from ovmono3d_core.io.messages.lifting import BoxSettings
from ovmono3d_core.io.messages.viewpoint import FrameSettings, require_pitch
from ovmono3d_core.io.video import VIDEO_SUFFIXES, VideoWriter
from ovmono3d_core.settings import CameraSettings, DetectorSettings

log = logging.getLogger(__name__)
_progress = partial(tqdm, unit="frame", disable=None, leave=False)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    detect = actions.add_parser("detect", help="run the detector over every frame of a bag")
    detect.add_argument("bag", type=Path, help="a ROS 2 bag's folder, or an .mcap, .db3 or .bag file")
    detect.add_argument("-o", "--output", type=Path, help="the bag to write. Default: NAME_detections")
    detect.add_argument("--video", type=Path, help="also write an annotated .mp4")
    detect.add_argument(
        "--results-only", action="store_true", help="do not copy the images, CameraInfo, TF and truth"
    )
    add_params_file(detect)
    add_overwrite(detect)
    add_settings(detect, TopicSettings, "topics")
    add_settings(detect, BoxSettings, "another detector")
    add_settings(detect, DetectorSettings, "detector")
    add_settings(detect, CameraSettings, "camera")
    add_settings(detect, FrameSettings, "frames and tracking")
    detect.set_defaults(action=_detect)

    conversion = actions.add_parser("convert", help="turn a dataset or a KITTI raw drive into a bag")
    conversion.add_argument("dataset", type=Path)
    conversion.add_argument("-o", "--output", type=Path, help="the bag to write. Default: NAME_bag")
    add_overwrite(conversion)
    conversion.set_defaults(action=_convert)


def run(arguments: argparse.Namespace) -> None:
    arguments.action(arguments)


@contextmanager
def _written(output: Path, source: Path) -> Iterator[BagWriter]:
    writer = BagWriter(output, source)
    try:
        with writer:
            yield writer
    finally:
        if writer.frames:
            print(f"Wrote {writer.frames} frame{'s' * (writer.frames > 1)} to {output}")


def _convert(arguments: argparse.Namespace) -> None:
    output = arguments.output or Path(f"{arguments.dataset.resolve().stem}_bag")
    claim_outputs(arguments, output)
    dataset = open_dataset(arguments.dataset)
    with _written(output, arguments.dataset) as writer:
        convert(dataset, _progress(dataset.frames, total=dataset.length), writer)


def _detect(arguments: argparse.Namespace) -> None:
    apply_params_file(arguments, TopicSettings, BoxSettings, DetectorSettings, CameraSettings, FrameSettings)
    settings, camera = read_settings(arguments, DetectorSettings), read_settings(arguments, CameraSettings)
    frames = read_settings(arguments, FrameSettings)
    require_pitch(settings, camera, frames)
    bag = Bag(arguments.bag)
    shots = BagFrames(bag, read_settings(arguments, TopicSettings), camera, frames)
    boxes_topic = read_settings(arguments, BoxSettings).boxes_topic
    boxes_topic = boxes_topic and bag.named(boxes_topic, DETECTIONS_2D)
    if not (settings.prompts or boxes_topic):
        raise InputError('say what to find, such as --prompts "chair, table"')
    output = arguments.output or Path(f"{bag.path.resolve().stem}_detections")
    video_path = arguments.video
    if video_path and video_path.suffix.lower() not in VIDEO_SUFFIXES:
        raise InputError(f"cannot write a video to {video_path}; use a name that ends in .mp4")
    if video_path and video_path.resolve().is_relative_to(output.resolve()):
        raise InputError(f"{output} will hold only the bag; write the video outside it")
    claim_outputs(arguments, output, video_path)
    rate = min(max(round((shots.length - 1) / max(bag.seconds, 1e-3), 2), 1), 120)
    with (
        _written(output, bag.path) as writer,
        VideoWriter(video_path, rate) if video_path else nullcontext() as video,
        closing(Detector(**dict(settings))) as detector,
    ):
        progress = partial(_progress, total=shots.length)
        summary = detect_bag(
            shots, detector, writer, frames.track, not arguments.results_only, video, progress, boxes_topic
        )
    _report(summary, writer.frames, shots.length)


def _report(summary: Summary, frames: int, length: int) -> None:
    for label, count in summary.labels.most_common():
        print(f"{count:8} {label}")
    if frames:
        rate, each = frames / summary.total_seconds, 1000 * summary.detector_seconds / frames
        print(f"{rate:.1f} frames a second, {each:.0f} ms each in the detector")
    if summary.bad_frames:
        raise InputError(
            f"{summary.bad_frames} of {length} frames could not be used. The first: {summary.first_problem}"
        )
