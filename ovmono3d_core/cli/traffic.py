"""`ovmono3d traffic`: a fixed camera's recording in; paths, counts and speeds out."""

import argparse
import logging
import sys
import zlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from tabulate import tabulate

from ovmono3d_core.cli import many, options
from ovmono3d_core.cli.intrinsics import Intrinsics
from ovmono3d_core.cli.params_file import add_params_file, apply_params_file
from ovmono3d_core.cli.recordings import open_recording
from ovmono3d_core.detector import Detector
from ovmono3d_core.errors import InputError
from ovmono3d_core.io.bags import TopicSettings, is_bag
from ovmono3d_core.io.bags.layout import find_bags
from ovmono3d_core.io.frames import is_video
from ovmono3d_core.io.messages.frame_settings import FrameSettings
from ovmono3d_core.roadside.calibration.files import ROAD_USERS
from ovmono3d_core.roadside.traffic import study
from ovmono3d_core.roadside.traffic.counting import StudySettings
from ovmono3d_core.roadside.traffic.observations import KEY_FRAME_INTERVAL, Observer, Store
from ovmono3d_core.roadside.traffic.tables import open_table
from ovmono3d_core.settings import CameraSettings, DetectorSettings, Settings
from ovmono3d_core.stream import StreamSettings

_KINDS = StudySettings, DetectorSettings, CameraSettings, FrameSettings, StreamSettings, TopicSettings
log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", type=Path, help="a video, a folder of frames, a bag, or a folder of videos and bags"
    )
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("study"), metavar="FOLDER", help="Default: study."
    )
    parser.add_argument(
        "--preview", action="store_true", help=f"only draw the lines and zones, in {study.PREVIEW}"
    )
    parser.add_argument("--video", action="store_true", help=f"also write the annotated {study.VIDEO}")
    parser.add_argument(
        "--key-frame-interval",
        default=argparse.SUPPRESS,
        metavar="SECONDS",
        help=f"the time between two runs of the networks. Default: {KEY_FRAME_INTERVAL}.",
    )
    add_params_file(parser)
    options.add_overwrite(parser)
    options.add_fps(parser)
    options.add_settings(parser, StudySettings, "counting")
    Intrinsics.add_arguments(parser, may_guess=False)
    options.add_settings(parser, TopicSettings, "bags", ("image_topic", "camera_info_topic"))
    options.add_settings(
        parser,
        DetectorSettings,
        "detector",
        [name for name in DetectorSettings.model_fields if name != "mode"],
    )


def run(arguments: argparse.Namespace) -> int:
    apply_params_file(arguments, *_KINDS)
    vars(arguments).update(mode="roadside", prompts=getattr(arguments, "prompts", ROAD_USERS))
    vars(arguments).setdefault("key_frame_interval", KEY_FRAME_INTERVAL)
    for kind in _KINDS:
        options.read_settings(arguments, kind)
    options.require_prompts(arguments.prompts)
    detector = cache(lambda: Detector(**dict(options.read_settings(arguments, DetectorSettings))))
    several = _recordings_in(arguments.path, arguments.output)
    if arguments.preview:
        _open(next(iter(several.values()), arguments.path), arguments.output, arguments)
        print(f"Drew {arguments.output / study.PREVIEW}. Each arrow points forward.")
        return 0
    if several:
        return _study_each(several, arguments, detector)
    options.claim_outputs(arguments, *(arguments.output / name for name in _files(arguments)))
    summary = _study(arguments.path, arguments.output, arguments, detector)
    print(f"{_described(summary)}\nWrote {arguments.output}")
    for problem in summary["problems"]:
        print(f"ovmono3d: {problem}", file=sys.stderr)
    return 1 if summary["problems"] else 0


def _files(arguments: argparse.Namespace) -> tuple[str, ...]:
    return (*study.FILES, study.VIDEO) if arguments.video else study.FILES


def _recordings_in(folder: Path, output: Path) -> dict[str, Path]:
    """The videos and bags in a folder, by name. Empty if the path is itself one recording."""
    if not folder.is_dir() or is_bag(folder):
        return {}
    videos = [
        path
        for path in sorted(filter(is_video, folder.rglob("*")))
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not path.resolve().is_relative_to(output.resolve())
    ]
    paths = [*videos, *find_bags(folder)]
    return many.named(folder, paths, output) if paths else {}


def _study_each(
    recordings: dict[str, Path], arguments: argparse.Namespace, detector: Callable[[], Detector]
) -> int:
    output = arguments.output

    def work(name: str, path: Path) -> dict[str, Any]:
        summary = _study(path, output / name, arguments, detector)
        return summary | {"problem": "; ".join(summary["problems"])}

    def outputs(name: str) -> list[Path]:
        return [output / name / file for file in _files(arguments)]

    given = [str(getattr(arguments, name)) for name in ("intrinsics", "fov_deg", "fps", "video")]
    results = many.share_out(
        recordings, output, work, outputs, [*given, *_settings(arguments, _KINDS)], arguments.overwrite
    )
    if not many.reports():
        return 0
    with ExitStack() as stack:
        write = open_table(output / "summary.csv", stack)
        write(["recording", "duration_s", "road_users", "line", "direction", "count", "p85_kmh", "problem"])
        for name, result in results.items():
            start = name, result.get("seconds"), sum(result.get("road_users", {}).values())
            for line in result.get("lines") or [dict.fromkeys(range(4))]:
                write([*start, *line.values(), result.get("error") or result["problem"]])
    print(f"Wrote {output}")
    return many.conclude(results)


def _open(path: Path, folder: Path, arguments: argparse.Namespace) -> tuple[study.Recording, study.Study]:
    """Opens a recording for a study, and draws the preview."""
    if path.resolve() in [(folder / name).resolve() for name in (".", *_files(arguments))]:
        raise InputError(f"{path} would be written over or into; choose another --output")
    recording = open_recording(path, arguments)
    job = study.Study(recording, options.read_settings(arguments, StudySettings), folder)
    job.preview()
    return recording, job


def _study(
    path: Path, folder: Path, arguments: argparse.Namespace, detector: Callable[[], Detector]
) -> dict[str, Any]:
    recording, job = _open(path, folder, arguments)
    store = Store(folder / study.OBSERVATIONS, _identity(path, recording, arguments))
    if store.finished:
        log.info("Using the observations of an earlier run over %s", path)
    else:
        if store.parts:
            log.info("Going on from %.0f s of %s", store.seconds, path)
        interval = options.read_settings(arguments, StreamSettings).key_frame_interval
        observer = Observer(detector(), recording.site, interval, store.first_id)
        store.fill(observer, recording.frames(store.seconds), recording.problems)
    return job.write(store, options.read_settings(arguments, DetectorSettings), arguments.video)


def _settings(arguments: argparse.Namespace, kinds: Sequence[type[Settings]]) -> list[Any]:
    return [
        options.read_settings(arguments, kind).model_dump(mode="json", exclude={"threads", "cache_dir"})
        for kind in kinds
    ]


def _identity(path: Path, recording: study.Recording, arguments: argparse.Namespace) -> list[Any]:
    """All that the observations depend on. Lines, zones and periods can change without another pass."""
    files = [
        (file.name, file.stat().st_size, file.stat().st_mtime_ns)
        for file in (sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path])
    ]
    camera, settings = recording.site.camera, _settings(arguments, _KINDS[1:])
    lens = camera.K.tolist(), repr(camera.distortion), recording.site.pose.tolist()
    return [zlib.crc32(repr(files).encode()), arguments.fps, *lens, *settings]


def _described(summary: dict[str, Any]) -> str:
    kinds = ", ".join(f"{count} {label}" for label, count in summary["road_users"].items()) or "no road users"
    text = [f"In {summary['seconds']:.0f} s: {kinds}; and {summary['never_moved']} that never moved."]
    if summary["lines"]:
        rows = [list(line.values()) for line in summary["lines"]]
        text.append(
            tabulate(rows, ("Line", "Direction", "Count", "85th percentile, km/h"), disable_numparse=True)
        )
    if not summary["calibration_error_included"]:
        text.append("Errors leave out the calibration's: no site.yaml of this mount is beside --params-file.")
    return "\n".join(text)
