"""`ovmono3d bag detect`: the node's results for a bag, or for every bag in a folder."""

import argparse
import json
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

from ovmono3d_core.cli import many
from ovmono3d_core.cli.options import (
    add_overwrite,
    add_settings,
    claim_outputs,
    read_settings,
    require_prompts,
)
from ovmono3d_core.cli.params_file import add_params_file, apply_params_file
from ovmono3d_core.compiled import keep_code_in
from ovmono3d_core.detector import Detector
from ovmono3d_core.errors import InputError
from ovmono3d_core.io.bags import TopicSettings, find_bags, is_bag
from ovmono3d_core.io.bags.detect import BagCamera, detect_bag
from ovmono3d_core.io.bags.frames import BagFrame, BagFrames
from ovmono3d_core.io.bags.layout import layout
from ovmono3d_core.io.bags.reader import DETECTIONS_2D, Bag
from ovmono3d_core.io.bags.writer import BagWriter
from ovmono3d_core.io.map_file import save_map
from ovmono3d_core.io.map_picture import write_map_picture
from ovmono3d_core.io.messages.frame_settings import FrameSettings, require_pitch
from ovmono3d_core.io.messages.lifting import BoxSettings
from ovmono3d_core.io.messages.mapping import FramedMap, MapSettings
from ovmono3d_core.io.messages.pipeline import CameraPipeline, FrameResult
from ovmono3d_core.io.messages.topics import camera_topics
from ovmono3d_core.io.outputs import write_file
from ovmono3d_core.io.parameters import own_settings, read_parameter_file
from ovmono3d_core.io.progress import progress_bar
from ovmono3d_core.io.video_writer import VideoWriter
from ovmono3d_core.settings import CameraSettings, DetectorSettings, Settings
from ovmono3d_core.stream import StreamSettings

SETTINGS: dict[type[Settings], str] = {
    TopicSettings: "topics",
    BoxSettings: "another detector",
    DetectorSettings: "detector",
    CameraSettings: "camera",
    FrameSettings: "frames and tracking",
    StreamSettings: "with --track",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "bag", type=Path, help="a ROS 2 bag's folder; an .mcap, .db3 or .bag file; or a folder of bags"
    )
    parser.add_argument(
        "-o", "--output", type=Path, help="the bag or folder to write. Default: NAME_detections"
    )
    parser.add_argument("--video", type=Path, help="also write an annotated .mp4")
    parser.add_argument(
        "--map-file", type=Path, help="track, and write the map of still objects as .json, with a .png of it"
    )
    parser.add_argument(
        "--results-only", action="store_true", help="do not copy the images, CameraInfo, TF and truth"
    )
    add_params_file(parser)
    add_overwrite(parser)
    for kind, title in SETTINGS.items():
        add_settings(parser, kind, title)
    add_settings(parser, MapSettings, "map", ["map_frame"])


def run(arguments: argparse.Namespace) -> int:
    output = arguments.output or Path(f"{_name(arguments.bag)}_detections")
    with closing(_Job(arguments)) as job:
        if arguments.bag.is_dir() and not is_bag(arguments.bag) and (bags := find_bags(arguments.bag)):
            return _run_many(job, many.named(arguments.bag, bags, output), output, arguments.overwrite)
        outputs = job.outputs(output)
        if any(path.resolve().is_relative_to(output.resolve()) for path in outputs[1:]):
            raise InputError(f"{output} will hold only the bag; write the video and the map outside it")
        claim_outputs(arguments, *outputs, inputs=[arguments.bag, *layout(arguments.bag).files])
        result = job(arguments.bag, output)
    _report(result)
    if result["problem"]:
        raise InputError(result["problem"])
    return 0


def _name(bag: Path) -> str:
    return (bag.parent if bag.name == "metadata.yaml" else bag).resolve().stem


def _run_many(job: "_Job", bags: dict[str, Path], folder: Path, overwrite: bool) -> int:
    results = many.share_out(
        bags,
        folder,
        lambda name, path: job(path, folder / name, beside=True),
        lambda name: job.outputs(folder / name, beside=True),
        job.settings,
        overwrite,
    )
    if not many.reports():
        return 0
    done = [result for result in results.values() if "error" not in result]
    total = {key: sum(result[key] for result in done) for key in ("frames", "seconds", "detector_seconds")}
    total["labels"] = dict(sum((Counter(result["labels"]) for result in done), Counter()).most_common())
    summary = {"version": many.VERSION, **total, "recordings": results}
    write_file(folder / "summary.json", json.dumps(summary, indent=1) + "\n")
    _report(total)
    return many.conclude(results)


def _report(result: many.Result) -> None:
    for label, count in result["labels"].items():
        print(f"{count:8} {label}")
    if frames := result["frames"]:
        rate, each = frames / result["seconds"], 1000 * result["detector_seconds"] / frames
        print(f"{rate:.1f} frames a second, {each:.0f} ms each in the detector")


@contextmanager
def written(output: Path, source: Path) -> Iterator[BagWriter]:
    """A `BagWriter` that prints how many frames it wrote, also after an error or Ctrl-C."""
    writer = BagWriter(output, source)
    try:
        with writer:
            yield writer
    finally:
        if writer.is_written:
            print(f"Wrote {writer.frames} frame{'s' * (writer.frames > 1)} to {output}")


class _Job:
    """The command's settings, checked, and its work on one bag. The models are loaded when first needed."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._video = arguments.video
        self._map_file = arguments.map_file
        self._copies = not arguments.results_only
        if self._map_file:
            if self._map_file.suffix.lower() != ".json":
                raise InputError(f"cannot write a map to {self._map_file}; use a name that ends in .json")
            arguments.track = True
        apply_params_file(arguments, *SETTINGS, MapSettings)
        shared: dict[Any, Any] = {kind: read_settings(arguments, kind) for kind in SETTINGS}
        self._map = MapSettings(map_frame=vars(arguments).get("map_frame", ""))
        self._detecting, self._tracking, topics = (
            shared[kind] for kind in (DetectorSettings, StreamSettings, TopicSettings)
        )
        keep_code_in(self._detecting.cache_dir)  # the map compiles its code before there is a detector
        values = read_parameter_file(arguments.params_file) if arguments.params_file else {}
        self._cameras: dict[str, list[Any]] = {}
        for name, image, info, depth in camera_topics(
            topics.image_topic, topics.camera_info_topic, topics.depth_topic
        ):
            camera, frames, boxes = (
                own_settings(shared[kind], name, values)
                for kind in (CameraSettings, FrameSettings, BoxSettings)
            )
            require_pitch(self._detecting, camera, frames)
            if not boxes.boxes_topic:
                require_prompts(self._detecting.prompts)
            own_topics = topics.replace(image_topic=image, camera_info_topic=info, depth_topic=depth)
            self._cameras[name] = [own_topics, camera, frames, boxes]
        if self._video:
            VideoWriter(self._video, 1)  # refuses a wrong suffix before any work
        sections = [self._detecting, self._tracking, self._map, *chain(*self._cameras.values())]
        self.settings = [self._copies, self._video, self._map_file, *map(Settings.model_dump, sections)]

    @cached_property
    def _detector(self) -> Detector:
        return Detector(**dict(self._detecting))

    def close(self) -> None:
        if "_detector" in vars(self):
            self._detector.close()

    def outputs(self, bag: Path, beside: bool = False) -> list[Path]:
        """The bag, each camera's video, and the map with its picture. `beside` names them after the bag."""
        videos, map_file = self._others(bag, beside)
        return [bag, *videos.values(), *([map_file, map_file.with_suffix(".png")] if map_file else [])]

    def _others(self, bag: Path, beside: bool) -> tuple[dict[str, Path], Path | None]:
        video, map_file = (
            bag.with_name(f"{bag.name}_{path.name}") if path and beside else path
            for path in (self._video, self._map_file)
        )
        names = self._cameras if video else ()
        return {name: video.with_stem(f"{video.stem}_{name}") if name else video for name in names}, map_file

    def __call__(self, path: Path, output: Path, beside: bool = False) -> many.Result:
        (video_paths, map_file), objects_map = self._others(output, beside), FramedMap(self._map)
        with closing(Bag(path)) as bag, ExitStack() as stack:
            cameras = self._open_cameras(bag, objects_map)
            writer, videos, starts = stack.enter_context(written(output, bag.path)), {}, dict[str, int]()
            for camera in cameras if video_paths else ():
                rate = min(max(round((camera.frames.length - 1) / max(bag.seconds, 1e-3), 2), 1), 120)
                videos[camera.name] = stack.enter_context(VideoWriter(video_paths[camera.name], rate))

            def on_result(camera: BagCamera, frame: BagFrame, result: FrameResult) -> None:
                if videos:
                    start = starts.setdefault(camera.name, frame.moment.logged)
                    videos[camera.name].write(result.overlay(), (frame.moment.logged - start) / 1e9)

            length, started = sum(camera.frames.length for camera in cameras), time.perf_counter()
            progress = partial(progress_bar, total=length)
            detect_bag(cameras, writer, self._copies, objects_map, on_result, progress)
            seconds, problems = time.perf_counter() - started, [*map(_problem, cameras), bag.loss]
        if map_file and objects_map.frame:
            save_map(objects_map.remembered, map_file, objects_map.frame)
            write_map_picture(
                map_file.with_suffix(".png"), objects := objects_map.remembered.objects, objects_map.frame
            )
            print(f"Wrote {len(objects)} objects in {objects_map.frame!r} to {map_file}")
        elif map_file:
            problems.append("there is no map, since the camera has no poses: set --fixed-frame")
        problem = "; ".join(filter(None, problems))
        if not writer.frames:
            raise InputError(problem or f"{bag.path} has no frame that can be used")
        return {
            "frames": writer.frames,
            "labels": dict(sum((camera.labels for camera in cameras), Counter()).most_common()),
            "seconds": seconds,
            "detector_seconds": sum(camera.seconds for camera in cameras),
            "problem": problem,
        }

    def _open_cameras(self, bag: Bag, objects_map: FramedMap) -> list[BagCamera]:
        inputs = {
            name: (
                BagFrames(bag, *settings),
                boxes.boxes_topic and bag.named(boxes.boxes_topic, DETECTIONS_2D),
            )
            for name, (*settings, boxes) in self._cameras.items()
        }
        cameras = []
        for name, (frames, boxes_topic) in inputs.items():
            tracking = self._tracking if self._cameras[name][2].track else None
            pipeline = CameraPipeline(self._detector, tracking, objects_map=objects_map)
            cameras.append(BagCamera(name, frames, pipeline, boxes_topic))
        return cameras


def _problem(camera: BagCamera) -> str:
    count = f"{camera.bad_frames} of {camera.frames.length} frames could not be used. The first: "
    return count * bool(camera.bad_frames) + camera.problem
