"""`ovmono3d detect`: images, folders and videos in; boxes and pictures out."""

import argparse
import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ovmono3d_core.cli import options
from ovmono3d_core.cli.intrinsics import Intrinsics
from ovmono3d_core.cli.params_file import add_params_file, apply_params_file
from ovmono3d_core.detections import Detections
from ovmono3d_core.detector import Detector
from ovmono3d_core.errors import InputError
from ovmono3d_core.io import results
from ovmono3d_core.io.drawing import draw_overlay, draw_top_down
from ovmono3d_core.io.images import IMAGE_SUFFIXES, read_depth, read_rgb, write_rgb
from ovmono3d_core.io.messages.viewpoint import FrameSettings, require_pitch, site_from_camera
from ovmono3d_core.io.video import VIDEO_SUFFIXES, VideoWriter, read_video, video_length
from ovmono3d_core.settings import CameraSettings, DetectorSettings

_UNDECLARED_FRAME_RATE = 30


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
    Intrinsics.add_arguments(parser)
    options.add_settings(parser, DetectorSettings, "detector")


def run(arguments: argparse.Namespace) -> int:
    apply_params_file(arguments, DetectorSettings, CameraSettings, FrameSettings)
    site = options.read_settings(arguments, FrameSettings)
    settings, intrinsics = options.read_settings(arguments, DetectorSettings), Intrinsics(arguments)
    if not settings.prompts:
        raise InputError('name what to find, for example --prompts "chair, table"')
    require_pitch(settings, options.read_settings(arguments, CameraSettings), FrameSettings())
    sources = _sources(arguments.inputs)
    if arguments.depth and (len(sources) > 1 or _is_video(sources[0])):
        raise InputError("--depth goes with a single image")
    depth = read_depth(arguments.depth) if arguments.depth else None
    overlays, top_downs = (
        _destinations(sources, arguments.overlay),
        _destinations(sources, arguments.top_down),
    )
    _refuse_clashes(sources, [*overlays, *top_downs, arguments.json])
    options.claim_outputs(arguments, arguments.json, *overlays, *top_downs)

    detector = Detector(**dict(settings))
    records: list[dict[str, Any]] = []
    failures = 0
    progress = tqdm(total=len(sources), unit="frame", leave=False, disable=None)

    def process(source: Path, overlay: Path | None, top_down: Path | None) -> None:
        with ExitStack() as open_videos:
            write_overlay, write_top_down = (
                _writer(source, path, open_videos) for path in (overlay, top_down)
            )
            for place, rgb in _frames(source, progress):
                camera = intrinsics.camera(source, rgb)
                found = detector(rgb, camera, depth)
                rows = results.records(found, **place, intrinsics_guessed=intrinsics.guessed)
                if settings.mode == "roadside" or site.site_frame:
                    _add_site_poses(rows, found.transformed(site_from_camera(camera, site)))
                records.extend(rows)
                if not arguments.json:
                    progress.write(f"{' '.join(map(str, place.values()))}\n{results.describe(found)}")
                if write_overlay:
                    write_overlay(draw_overlay(rgb, camera, found))
                if write_top_down:
                    write_top_down(draw_top_down(camera, found))
                progress.update()

    try:
        for job in zip(sources, overlays, top_downs, strict=True):
            try:
                process(*job)
            except InputError as error:
                progress.write(f"ovmono3d: {error}", file=sys.stderr)
                failures += 1
    finally:  # what was found is kept, even on Ctrl-C
        progress.close()
        if arguments.json and (records or failures < len(sources)):
            arguments.json.write_text("[" + ",\n ".join(map(json.dumps, records)) + "]\n")
            print(f"Wrote {len(records)} objects to {arguments.json}")
    return 1 if failures else 0


def _add_site_poses(rows: list[dict[str, Any]], placed: Detections) -> None:
    for row, center, rotation in zip(rows, placed.centers, placed.rotations, strict=True):
        row["site_center"] = center.tolist()
        row["site_heading_deg"] = float(np.degrees(np.arctan2(rotation[1, 0], rotation[0, 0])))


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _sources(inputs: list[Path]) -> list[Path]:
    sources = []
    for path in inputs:
        if not path.exists():
            raise InputError(f"{path} does not exist")
        if not path.is_dir():
            sources.append(path)
            continue
        inside = [
            file
            for file in sorted(path.iterdir())
            if file.suffix.lower() in IMAGE_SUFFIXES + VIDEO_SUFFIXES and not file.name.startswith(".")
        ]
        if not inside:
            raise InputError(f"{path} holds no images or videos")
        sources += inside
    return sources


def _destinations(sources: list[Path], place: Path | None) -> list[Path | None]:
    if place is None:
        return [None] * len(sources)
    if place.is_dir() or place.suffix.lower() not in IMAGE_SUFFIXES + VIDEO_SUFFIXES:
        return [place / (f"{source.stem}.mp4" if _is_video(source) else source.name) for source in sources]
    if len(sources) > 1 or _is_video(place) != _is_video(sources[0]):
        raise InputError(f"{place} cannot hold the pictures of these inputs; name a folder")
    return [place]


def _refuse_clashes(sources: list[Path], outputs: list[Path | None]) -> None:
    taken = {source.resolve() for source in sources}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise InputError(f"{path} would be written over an input or another output")
        taken.add(path.resolve())


def _frames(source: Path, progress: tqdm) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    if not _is_video(source):
        yield {"image": str(source)}, read_rgb(source)
        return
    progress.total += video_length(source)[0] - 1
    for index, (seconds, rgb) in enumerate(read_video(source)):
        yield {"image": str(source), "frame": index, "seconds": round(seconds, 6)}, rgb


def _writer(source: Path, path: Path | None, open_videos: ExitStack) -> Any:
    if path is None:
        return None
    if not _is_video(source):
        return lambda rgb: write_rgb(path, rgb)
    return open_videos.enter_context(
        VideoWriter(path, video_length(source)[1] or _UNDECLARED_FRAME_RATE)
    ).write
