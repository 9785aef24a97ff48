"""`ovmono3d bag convert`: a dataset, a video or a folder of frames as a bag."""

import argparse
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ovmono3d_core.cli import bag_detect
from ovmono3d_core.cli.intrinsics import Intrinsics
from ovmono3d_core.cli.options import add_fps, add_overwrite, claim_outputs
from ovmono3d_core.errors import InputError
from ovmono3d_core.io.bags.convert import START, convert
from ovmono3d_core.io.datasets import open_dataset
from ovmono3d_core.io.datasets.frames import Frame
from ovmono3d_core.io.frames import Clip, is_video, open_clip
from ovmono3d_core.io.images import IMAGE_SUFFIXES
from ovmono3d_core.io.progress import progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", type=Path, help="a video, a folder of frames, a dataset or a KITTI raw drive"
    )
    parser.add_argument("-o", "--output", type=Path, help="the bag to write. Default: NAME_bag")
    add_overwrite(parser)
    add_fps(parser)
    Intrinsics.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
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
        frames = progress_bar(_footage(clip, intrinsics), total=clip.length)
    elif intrinsics.given or intrinsics.settings.model_fields_set or arguments.fps:
        raise InputError(
            f"{source} is a dataset, which has its own cameras and times; leave those options out"
        )
    else:
        frames = progress_bar(dataset.frames, total=dataset.length)
    with bag_detect.written(output, source) as writer:
        convert(dataset, frames, writer)
    if clip is not None and clip.problems:
        raise InputError("; ".join(clip.problems))
    return 0


def _footage(clip: Clip, intrinsics: Intrinsics) -> Iterator[Frame]:
    for frame in clip.read():
        stamp = START + round(1e9 * (frame.seconds or 0))
        yield Frame(frame.number, intrinsics.camera(frame), frame.rgb.view, stamp=stamp)
