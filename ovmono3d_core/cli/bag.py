"""`ovmono3d bag`: the commands that read or write bags."""

import argparse
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tqdm import tqdm

from ovmono3d_core.cli import bag_detect, bag_label
from ovmono3d_core.cli.intrinsics import Intrinsics
from ovmono3d_core.cli.options import add_fps, add_overwrite, claim_outputs
from ovmono3d_core.errors import InputError
from ovmono3d_core.io.bags.convert import START, convert
from ovmono3d_core.io.datasets import open_dataset
from ovmono3d_core.io.datasets.frames import Frame
from ovmono3d_core.io.frames import Clip, is_video, open_clip
from ovmono3d_core.io.images import IMAGE_SUFFIXES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    detect = actions.add_parser("detect", help="run the detector over a bag, or over a folder of bags")
    bag_detect.add_arguments(detect)
    detect.set_defaults(action=bag_detect.run)

    conversion = actions.add_parser(
        "convert", help="turn a dataset, a video or a folder of frames into a bag"
    )
    conversion.add_argument("source", type=Path)
    conversion.add_argument("-o", "--output", type=Path, help="the bag to write. Default: NAME_bag")
    add_overwrite(conversion)
    add_fps(conversion)
    Intrinsics.add_arguments(conversion)
    conversion.set_defaults(action=_convert)

    label = actions.add_parser("label", help="turn a bag into a training set, with measured ranges")
    bag_label.add_label_arguments(label)
    label.set_defaults(action=bag_label.label)

    correct = actions.add_parser("correct", help="carry corrections in a COCO file over to such a set")
    bag_label.add_correct_arguments(correct)
    correct.set_defaults(action=bag_label.correct)


def run(arguments: argparse.Namespace) -> int:
    return arguments.action(arguments)


def _convert(arguments: argparse.Namespace) -> int:
    source, dataset, clip = arguments.source, None, None
    output = arguments.output or Path(f"{source.resolve().stem}_bag")
    claim_outputs(arguments, output)
    has_pictures = source.is_dir() and any(file.suffix.lower() in IMAGE_SUFFIXES for file in source.iterdir())
    if not is_video(source):
        with suppress(*[InputError] * has_pictures):
            dataset = open_dataset(source)
    intrinsics = Intrinsics(arguments, required=dataset is None)
    if dataset is None:
        clip = open_clip(source, intrinsics.settings, arguments.fps)
        frames = tqdm(_footage(clip, intrinsics), total=clip.length, unit="frame", disable=None, leave=False)
    elif intrinsics.given or intrinsics.settings.model_fields_set or arguments.fps:
        raise InputError(
            f"{source} is a dataset, which has its own cameras and times; leave those options out"
        )
    else:
        frames = tqdm(dataset.frames, total=dataset.length, unit="frame", disable=None, leave=False)
    with bag_detect.written(output, source) as writer:
        convert(dataset, frames, writer)
    if clip is not None and clip.problems:
        raise InputError("; ".join(clip.problems))
    return 0


def _footage(clip: Clip, intrinsics: Intrinsics) -> Iterator[Frame]:
    for frame in clip.read():
        stamp = START + round(1e9 * (frame.seconds or 0))
        yield Frame(frame.number, intrinsics.camera(frame), frame.rgb.view, stamp=stamp)
