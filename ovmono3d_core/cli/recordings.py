"""A video, a folder of frames or a bag, opened as the recording of one fixed camera."""

import argparse
import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from ovmono3d_core.cli import options
from ovmono3d_core.cli.intrinsics import Intrinsics
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.io.background import read_ahead
from ovmono3d_core.io.bags import TopicSettings, is_bag
from ovmono3d_core.io.bags.frames import BagFrames
from ovmono3d_core.io.bags.reader import Bag
from ovmono3d_core.io.frames import open_clip
from ovmono3d_core.io.messages.frame_settings import FrameSettings
from ovmono3d_core.io.messages.viewpoint import site_from_camera
from ovmono3d_core.io.progress import progress_bar
from ovmono3d_core.roadside.calibration.files import read_mount_covariance
from ovmono3d_core.roadside.traffic.site import Site
from ovmono3d_core.roadside.traffic.study import Recording

Frames = Iterator[tuple[float, np.ndarray]]
_FRAMES_FOR_THE_RATE = 20


def open_recording(path: Path, arguments: argparse.Namespace) -> Recording:
    """Its frames are read ahead, with a progress bar."""
    recording = _bag(path, arguments) if is_bag(path) else _clip(path, arguments)

    def frames(after: float) -> Frames:
        done = round(max(after, 0) * recording.rate)
        with progress_bar(total=recording.length or None, initial=done) as progress:
            for seconds, rgb in read_ahead(recording.frames(after)):
                if rgb.shape != recording.first.shape:
                    raise InputError(
                        f"{path}: the picture's size changes at {seconds:.1f} s; study one camera at a time"
                    )
                yield seconds, rgb
                progress.update()

    return recording._replace(frames=frames)


def _clip(path: Path, arguments: argparse.Namespace) -> Recording:
    intrinsics = Intrinsics(arguments)
    clip = open_clip(path, intrinsics.settings, arguments.fps)
    if (first := next(clip.read(), None)) is None:
        raise InputError(clip.problems[0])

    def frames(after: float) -> Frames:
        return ((frame.seconds or 0.0, frame.rgb) for frame in clip.read(after))

    site = _site(intrinsics.camera(first), arguments)
    return Recording(site, first.rgb, clip.length, clip.rate, frames, lambda: clip.problems)


def _bag(path: Path, arguments: argparse.Namespace) -> Recording:
    intrinsics = Intrinsics(arguments, required=False)
    topics = options.read_settings(arguments, TopicSettings)
    if intrinsics.given and not intrinsics.settings.calibration_file:
        raise InputError("a bag's intrinsics come from its CameraInfo or from --calibration-file")
    bag, problems = Bag(path), list[str]()
    source = BagFrames(bag, topics, intrinsics.settings, options.read_settings(arguments, FrameSettings))

    def note(error: InputError) -> None:
        problems.append(str(error))

    start = list(islice(source.read(on_problem=note), _FRAMES_FOR_THE_RATE))
    if not start:
        raise InputError(problems[0] if problems else f"{path} has no frames")
    steps = np.diff([frame.seconds for frame in start])
    period = float(np.median(steps[steps > 0])) if (steps > 0).any() else 0.1

    def frames(after: float) -> Frames:
        problems.clear()
        offset, last = -start[0].seconds, -math.inf
        for frame in source.read(on_problem=note):
            if frame.seconds + offset < last - 1:  # the clock was set back
                offset = last + period - frame.seconds
            if (seconds := frame.seconds + offset) > last:
                last = seconds
                try:
                    if seconds > after:
                        yield seconds, frame.rgb()
                except InputError as error:
                    note(error)

    site = _site(start[0].view.camera, arguments)
    if (first := next(frames(-math.inf), None)) is None:
        raise InputError(problems[0])
    return Recording(
        site,
        first[1],
        source.length,
        1 / period,
        frames,
        lambda: [f"{path}: {bag.loss}"] * bool(bag.loss) + problems,
    )


def _site(camera: Camera, arguments: argparse.Namespace) -> Site:
    if camera.ground is None or not camera.pitch_known:
        raise InputError(
            "a study needs the camera's height and pitch: give the --params-file that `ovmono3d calibrate` "
            "wrote, or --camera-height and --camera-pitch-deg"
        )
    covariance = arguments.params_file and read_mount_covariance(
        arguments.params_file.with_name("site.yaml"), camera
    )
    return Site(camera, site_from_camera(camera, options.read_settings(arguments, FrameSettings)), covariance)
