"""`ovmono3d bag label`: a training set from a recording."""

import argparse
import logging
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from ovmono3d_core.cli.options import (
    add_settings,
    read_settings,
    require_prompts,
)
from ovmono3d_core.cli.params_file import add_params_file, apply_params_file
from ovmono3d_core.detector import Detector
from ovmono3d_core.errors import InputError
from ovmono3d_core.io.bags import TopicSettings
from ovmono3d_core.io.bags.frames import BagFrames
from ovmono3d_core.io.bags.reader import Bag
from ovmono3d_core.io.messages.frame_settings import FrameSettings, require_pitch
from ovmono3d_core.io.outputs import atomic_output
from ovmono3d_core.io.progress import progress_bar
from ovmono3d_core.settings import CameraSettings, DetectorSettings, Settings
from ovmono3d_core.stream import Stream, StreamSettings
from ovmono3d_core.training.labelling.measuring import (
    KeyFrame,
    key_frame,
    measured_sizes,
    varied,
    with_hindsight,
)
from ovmono3d_core.training.labelling.writing import (
    COCO,
    LABELS,
    SIZES,
    write_set,
    write_sizes,
)

_SETTINGS: dict[type[Settings], str] = {
    TopicSettings: "topics",
    DetectorSettings: "detector",
    CameraSettings: "camera",
    StreamSettings: "tracking",
}
log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bag", type=Path, help="with the camera's poses in TF, or with depth")
    parser.add_argument("-o", "--output", type=Path, help="a new folder for the set. Default: NAME_labels")
    parser.add_argument("--frames", type=int, default=200, help="the most pictures to keep. Default: 200")
    add_params_file(parser)
    for kind, title in _SETTINGS.items():
        add_settings(parser, kind, title)
    add_settings(
        parser, FrameSettings, "frames", [name for name in FrameSettings.model_fields if name != "track"]
    )


def run(arguments: argparse.Namespace) -> int:
    apply_params_file(arguments, *_SETTINGS, FrameSettings)
    settings, camera = read_settings(arguments, DetectorSettings), read_settings(arguments, CameraSettings)
    frame_settings = read_settings(arguments, FrameSettings).replace(track=True)
    require_pitch(settings, camera, frame_settings)
    require_prompts(settings.prompts)
    if arguments.frames < 1:
        raise InputError("--frames must be at least 1")
    bag = Bag(arguments.bag)
    frames = BagFrames(bag, read_settings(arguments, TopicSettings), camera, frame_settings)
    output = arguments.output or Path(f"{bag.path.resolve().stem}_labels")
    if output.exists() and (not output.is_dir() or any(output.iterdir())):  # it may hold corrections
        raise InputError(f"{output} already exists; choose another name")
    with closing(Detector(**dict(settings))) as detector:
        stream = detector.stream(**dict(read_settings(arguments, StreamSettings)))
        chosen = varied(with_hindsight(list(_key_frames(frames, stream))), arguments.frames)
    if not chosen:
        raise bag.error(
            ": no object's range was measured. That takes a camera that moves, with its poses in TF "
            "(--fixed-frame), or --depth-topic"
        )
    wanted = {frame.number: frame for frame in chosen}
    again = enumerate(frames.read(on_problem=lambda _: None))
    with atomic_output(output) as partial:
        write_set(partial, ((wanted[n], frame.rgb()) for n, frame in again if n in wanted), settings.prompts)
        if sizes := measured_sizes(chosen):
            write_sizes(partial, sizes, settings.prompts)
    measured = sum(int(frame.tracks.measured.sum()) for frame in chosen)
    flat = sum(len(frame.tracks) for frame in chosen) - measured
    print(f"Wrote {len(chosen)} pictures, with {measured} boxes in 3D and {flat} in 2D only, to {output}")
    print(f"Train on its {LABELS}, or first correct its {COCO} and run `ovmono3d bag correct`")
    if sizes:
        print(f"Measured the size of {', '.join(sizes)}; to use it: --params-file {output / SIZES}")
    if bag.loss:
        raise InputError(bag.loss)
    return 0


def _key_frames(frames: BagFrames, stream: Stream) -> Iterator[KeyFrame]:
    problems: list[InputError] = []
    progress = progress_bar(frames.read(on_problem=problems.append), total=frames.length)
    for number, frame in enumerate(progress):
        camera, pose = frame.view.camera, frame.view.fixed_from_camera
        try:
            rgb, depth = frame.rgb(), frame.depth() if frame.depth else None
            tracks = stream(rgb, camera, frame.seconds, pose, depth)
        except InputError as error:
            problems.append(error)
            continue
        if tracks.key_frame:
            yield key_frame(number, rgb, camera, tracks, pose, depth)
    if problems:
        log.warning(
            "%d of %d frames could not be used. The first: %s", len(problems), frames.length, problems[0]
        )
