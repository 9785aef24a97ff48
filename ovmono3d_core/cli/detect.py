"""`ovmono3d detect`: images, folders and videos in; boxes and pictures out."""

import argparse
import logging
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from ovmono3d_core.cli import options
from ovmono3d_core.cli.detect_files import destinations, group_inputs, output_files, picture_writer
from ovmono3d_core.cli.intrinsics import Intrinsics
from ovmono3d_core.cli.params_file import add_params_file, apply_params_file
from ovmono3d_core.detections import Detections
from ovmono3d_core.detector import Detector
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.io import results
from ovmono3d_core.io.background import WriteBehind, read_ahead
from ovmono3d_core.io.drawing import draw_overlay, draw_top_down, track_captions
from ovmono3d_core.io.frames import Clip, clip_of, is_video
from ovmono3d_core.io.images import read_depth
from ovmono3d_core.io.messages.frame_settings import FrameSettings, require_pitch
from ovmono3d_core.io.messages.viewpoint import site_from_camera
from ovmono3d_core.io.outputs import atomic_output
from ovmono3d_core.io.progress import progress_bar
from ovmono3d_core.io.video import Frame, Video
from ovmono3d_core.modes import MODES
from ovmono3d_core.settings import CameraSettings, DetectorSettings
from ovmono3d_core.stream import StreamSettings
from ovmono3d_core.tracking import Tracks

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs", nargs="+", type=Path, metavar="PATH", help="images, videos or folders of them"
    )
    parser.add_argument("--depth", type=Path, help="a depth image registered to the one input image")
    parser.add_argument("--json", type=Path, help="write the boxes to this file")
    place = "in this file, or for several inputs in this folder"
    parser.add_argument("--overlay", type=Path, help=f"draw the boxes over the input, {place}")
    parser.add_argument("--top-down", type=Path, help=f"draw the boxes from above, {place}")
    add_params_file(parser)
    options.add_overwrite(parser)
    options.add_fps(parser)
    Intrinsics.add_arguments(parser)
    options.add_settings(parser, DetectorSettings, "detector")
    options.add_settings(parser, FrameSettings, "tracking", ["track"])
    options.add_settings(parser, StreamSettings, "with --track")


def run(arguments: argparse.Namespace) -> int:
    apply_params_file(arguments, DetectorSettings, CameraSettings, FrameSettings, StreamSettings)
    job = _Job(arguments)
    with ExitStack() as outputs:
        if arguments.json:
            scratch = outputs.enter_context(atomic_output(arguments.json))
            job.json = results.JsonList(outputs.enter_context(scratch.open("w")))
        status = job.run(Detector(**dict(job.settings)))
        if job.json:
            job.json.finish()
            if not job.frames and scratch.is_file():
                scratch.unlink()
    if job.json and job.frames:
        print(f"Wrote {job.json.count} objects to {arguments.json}")
    return status


class _Result(NamedTuple):
    frame: Frame
    camera: Camera
    found: Detections  # in the optical frame
    tracks: Tracks | None  # likewise
    site: np.ndarray | None  # site_from_camera


class _Job:
    """One run of the command. The constructor checks the arguments, before any model is loaded."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.settings = options.read_settings(arguments, DetectorSettings)
        self._site = options.read_settings(arguments, FrameSettings)
        self._tracking = options.read_settings(arguments, StreamSettings)
        self._intrinsics, self._fps = Intrinsics(arguments), arguments.fps
        options.require_prompts(self.settings.prompts)
        require_pitch(self.settings, self._intrinsics.settings, FrameSettings())
        self._groups = group_inputs(arguments.inputs)
        sources = [path for group in self._groups for path in group]
        if arguments.depth and (len(sources) > 1 or is_video(sources[0])):
            raise InputError("--depth goes with a single image")
        self._depth = arguments.depth and read_depth(arguments.depth, self._intrinsics.settings.depth_unit)
        self._overlays = destinations(self._groups, arguments.overlay)
        self._top_downs = destinations(self._groups, arguments.top_down)
        outputs = [*output_files(self._overlays), *output_files(self._top_downs), arguments.json]
        options.claim_outputs(arguments, *outputs, inputs=[*sources, arguments.depth, arguments.params_file])
        self.json: results.JsonList | None = None
        self.frames = self._failures = 0

    def run(self, detector: Detector) -> int:
        """The exit status. What was found is kept, even on Ctrl-C."""
        with progress_bar(total=sum(map(len, self._groups))) as progress:
            for paths in self._groups:
                try:
                    clip = clip_of(paths, self._intrinsics.settings, self._fps)
                    progress.total += clip.length - len(paths)
                    self._process(detector, clip, paths[0], progress)
                    self._report(*clip.problems)
                except InputError as error:
                    self._report(str(error))
                except KeyboardInterrupt:
                    return 130
        return 1 if self._failures else 0

    def _report(self, *problems: str) -> None:
        for problem in problems:
            tqdm.write(f"ovmono3d: {problem}", file=sys.stderr)
            self._failures += 1

    def _process(self, detector: Detector, clip: Clip, first: Path, progress: tqdm) -> None:
        stream = detector.stream(**dict(self._tracking)) if self._site.track else None
        if stream and not isinstance(clip, Video) and not clip.timed and clip.length > 1:
            log.warning("%s does not say when its frames were taken; for velocities give --fps", clip.path)
        with ExitStack() as stack:
            writers = [
                picture_writer(places, first, clip, stack) for places in (self._overlays, self._top_downs)
            ]
            write = stack.enter_context(WriteBehind())
            for frame in stack.enter_context(closing(read_ahead(clip.read()))):
                try:
                    camera = self._intrinsics.camera(frame)
                except InputError as error:
                    if isinstance(clip, Video):
                        raise
                    self._report(str(error))
                    continue
                fixed = MODES[self.settings.mode].fixed_camera or self._site.site_frame
                site = site_from_camera(camera, self._site) if fixed else None
                depth, tracks = self._depth_of(frame), None
                if stream:
                    seconds = frame.number / clip.rate if frame.seconds is None else frame.seconds
                    tracks = stream(frame.rgb, camera, seconds, site, depth)
                    tracks = tracks if site is None else tracks.transformed(np.linalg.inv(site))
                found = detector(frame.rgb, camera, depth) if tracks is None else tracks.detections
                write(self._write, _Result(frame, camera, found, tracks, site), *writers)
                self.frames += 1
                progress.update()

    def _depth_of(self, frame: Frame) -> np.ndarray | None:
        """The depth image, turned like the picture unless its shape shows that it is upright already."""
        if self._depth is None:
            return None
        upright = np.diff(self._depth.shape) * np.diff(frame.rgb.shape[:2]) > 0
        return self._depth if frame.orientation.swap and upright else frame.orientation.turn(self._depth)

    def _write(self, result: _Result, write_overlay: Any, write_top_down: Any) -> None:
        frame, camera, found, tracks, _ = result
        place: dict[str, Any] = {"image": str(frame.path)}
        if is_video(frame.path) or tracks is not None:
            place |= {"frame": frame.number, "seconds": frame.seconds and round(frame.seconds, 6)}
        captions = None if tracks is None else track_captions(tracks, frame.seconds is not None)
        if self.json:
            self.json.extend(_records(result, **place, intrinsics_guessed=self._intrinsics.guessed))
        else:
            heading = " ".join(str(value) for value in place.values() if value is not None)
            tqdm.write(f"{heading}\n{results.describe(found, captions)}")
        if write_overlay:
            write_overlay(frame, draw_overlay(frame.rgb, camera, found, captions=captions))
        if write_top_down:
            write_top_down(frame, draw_top_down(camera, found))


def _records(result: _Result, **source: Any) -> list[dict[str, Any]]:
    frame, _, found, tracks, site = result
    columns: dict[str, Any] = {}
    if site is not None:
        placed = found.transformed(site)
        columns["site_center"] = placed.centers
        columns["site_heading_deg"] = np.degrees(
            np.arctan2(placed.rotations[:, 1, 0], placed.rotations[:, 0, 0])
        )
    if tracks is not None:
        columns["id"] = tracks.ids
        if frame.seconds is not None:
            columns["velocity_known"] = tracks.velocity_known
            columns |= {"velocity": tracks.velocities, "velocity_covariance": tracks.velocity_covariances}
            if site is not None:
                columns["site_velocity"] = tracks.velocities @ site[:3, :3].T
    rows = results.records(found, **source)
    for name, values in columns.items():
        for row, value in zip(rows, np.asarray(values).tolist(), strict=True):
            row[name] = value
    return rows
