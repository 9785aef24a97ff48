"""`ovmono3d eval`: score the detector, or anyone's predictions, on a dataset or on bags."""

import argparse
import json
import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

from ovmono3d_core.cli import many
from ovmono3d_core.cli.options import add_overwrite, add_settings, claim_outputs, read_settings
from ovmono3d_core.detector import Detector
from ovmono3d_core.errors import EngineError, InputError
from ovmono3d_core.evaluation.many_bags import Replayed, joined, store_boxes
from ovmono3d_core.evaluation.process_group import ProcessGroup, join_process_group
from ovmono3d_core.evaluation.run import Run, categories_to_score, for_average_precision
from ovmono3d_core.evaluation.shared_run import Pooled
from ovmono3d_core.evaluation.sources import EvalSettings, Live, Recorded, Source, Stored, TrueBoxes
from ovmono3d_core.evaluation.text import format_report
from ovmono3d_core.io.bags import TopicSettings, TruthSettings, find_bags, is_bag, open_bag_dataset
from ovmono3d_core.io.bags.reader import Bag
from ovmono3d_core.io.datasets import Dataset, open_dataset
from ovmono3d_core.io.datasets.frames import Mapped
from ovmono3d_core.io.datasets.predictions import kitti_writer, omni3d_writer
from ovmono3d_core.io.messages.frame_settings import FrameSettings
from ovmono3d_core.io.outputs import write_file
from ovmono3d_core.settings import CameraSettings, DetectorSettings, Settings

_BAG_SETTINGS: tuple[type[Settings], ...] = TruthSettings, TopicSettings, CameraSettings, FrameSettings
_MOUNT = "camera_height", "camera_pitch_deg", "camera_roll_deg"
_OUTPUTS = "json", "pictures", "save_predictions", "save_kitti"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path",
        type=Path,
        help="an Omni3D .json; a KITTI, Rope3D or DAIR-V2X-I folder or frame list; a bag or a folder of bags",
    )
    instead = parser.add_argument_group("in place of the whole detector").add_mutually_exclusive_group()
    instead.add_argument(
        "--predictions", type=Path, metavar="FILE", help="score Omni3D results, or a folder of KITTI results"
    )
    instead.add_argument(
        "--boxes", metavar="truth|FILE", help="lift the true 2D boxes, or those of such results"
    )
    instead.add_argument(
        "--overlay", type=Path, metavar="FOLDER", help="only draw the labels over the images"
    )
    outputs = parser.add_argument_group("outputs")
    outputs.add_argument("--json", type=Path, metavar="FILE", help="the whole report")
    outputs.add_argument(
        "--pictures", type=Path, metavar="FOLDER", help="curves, errors and the worst frames"
    )
    outputs.add_argument("--save-predictions", type=Path, metavar="FILE", help="in Omni3D's results format")
    outputs.add_argument("--save-kitti", type=Path, metavar="FOLDER", help="in KITTI's results format")
    outputs.add_argument(
        "--progress", type=Path, metavar="FOLDER", help="where many bags' boxes are kept. Default: NAME_eval"
    )
    add_overwrite(parser)
    add_settings(parser, EvalSettings, "scoring")
    add_settings(parser, DetectorSettings, "detector (--prompts limits the categories that are scored)")
    for kind, title in zip(
        _BAG_SETTINGS, ("bag: boxes", "bag: topics", "camera", "bag: frames"), strict=True
    ):
        add_settings(parser, kind, title)


def run(arguments: argparse.Namespace) -> int:
    bag = Bag(arguments.path) if is_bag(arguments.path) else None
    try:
        dataset = _open_bag(arguments, bag) if bag else open_dataset(arguments.path)
    except InputError:
        if bag or not (bags := arguments.path.is_dir() and find_bags(arguments.path)):
            raise
        return _run_many(arguments, bags)
    with join_process_group() as group:
        _run(arguments, dataset if bag else _mounted(arguments, dataset), group)
    if bag and bag.loss and group.leads:
        raise InputError(bag.loss)
    return 0


def _run(arguments: argparse.Namespace, dataset: Dataset, group: ProcessGroup) -> None:
    if group.leads:
        _claim(arguments)
    if not arguments.overlay:
        with ExitStack() as stack:
            source = _source(arguments, dataset, _detectors(stack))
            if group.size > 1 and isinstance(source, Live):
                source = Pooled(source, dataset, group)
            if group.leads:
                _score(arguments, dataset, source)
    elif group.leads:
        from ovmono3d_core.evaluation.pictures import write_label_overlays

        frames = islice(dataset.frames, read_settings(arguments, EvalSettings).limit)
        count = write_label_overlays(arguments.overlay, frames)
        print(f"Drew the labels of {count} frames in {arguments.overlay}: green are counted, grey ignored.")


def _run_many(arguments: argparse.Namespace, paths: list[Path]) -> int:
    """Each bag's boxes are stored, so that a rerun and other processes can use them. All are then scored."""
    if arguments.overlay or arguments.predictions or arguments.boxes not in (None, "truth"):
        raise InputError("--overlay, --predictions and --boxes FILE take one bag, and not a folder of them")
    folder = arguments.progress or Path(f"{arguments.path.resolve().stem}_eval")
    bags, limit = many.named(arguments.path, paths, folder), read_settings(arguments, EvalSettings).limit
    files = {name: folder / f"{name}.npz" for name in bags}
    kinds: list[type[Settings]] = [DetectorSettings, EvalSettings, *_BAG_SETTINGS]
    settings = [arguments.boxes, *(read_settings(arguments, kind).model_dump() for kind in kinds)]
    if os.environ.get("RANK", "0") == "0":
        _claim(arguments)
    with ExitStack() as stack:
        detectors = _detectors(stack)

        def work(name: str, path: Path) -> many.Result:
            with closing(Bag(path)) as bag:
                dataset = _open_bag(arguments, bag)
                result = store_boxes(dataset, _source(arguments, dataset, detectors), limit, files[name])
                return result | {"problem": bag.loss}

        results = many.share_out(
            bags, folder, work, lambda name: [files[name]], settings, arguments.overwrite
        )
    if not many.reports():
        return 0
    if done := {name: result for name, result in results.items() if "error" not in result}:
        dataset = joined(arguments.path, done, lambda name: _open_bag(arguments, Bag(bags[name])))
        failures = [f"Left out {name}: {results[name]['error']}." for name in results if name not in done]
        _score(arguments, replace(dataset, notes=(*dataset.notes, *failures)), Replayed(files, done))
    return many.conclude(results)


def _score(arguments: argparse.Namespace, dataset: Dataset, source: Source) -> None:
    """After bad input or Ctrl-C, the frames so far are still reported and saved."""
    settings, options = read_settings(arguments, DetectorSettings), read_settings(arguments, EvalSettings)
    evaluation, stopped = Run(dataset, source, settings, options), None
    with ExitStack() as stack:
        writers = [kitti_writer(arguments.save_kitti)] if arguments.save_kitti else []
        if arguments.save_predictions:
            writers.append(stack.enter_context(omni3d_writer(arguments.save_predictions, dataset)))
        try:
            evaluation.go(writers)
        except (InputError, EngineError, KeyboardInterrupt) as error:
            if not evaluation.outcomes:
                raise
            stopped = error
    _report(arguments, evaluation)
    if stopped:
        raise stopped


def _claim(arguments: argparse.Namespace) -> None:
    outputs = [path for name in _OUTPUTS if (path := getattr(arguments, name))]
    if arguments.overlay and outputs:
        raise InputError("--overlay scores nothing, so it has no other output")
    for path, is_folder in (arguments.json, False), (arguments.pictures, True):  # these are written last
        if path and path.exists() and path.is_dir() != is_folder:
            raise InputError(f"{path} is {'not ' * is_folder}a folder")
    inputs = arguments.path, arguments.predictions, arguments.boxes
    claim_outputs(arguments, *outputs, arguments.overlay, inputs=inputs)


def _open_bag(arguments: argparse.Namespace, bag: Bag) -> Dataset:
    return open_bag_dataset(
        bag,
        read_settings(arguments, TruthSettings),
        read_settings(arguments, TopicSettings),
        read_settings(arguments, CameraSettings),
        read_settings(arguments, FrameSettings),
    )


def _mounted(arguments: argparse.Namespace, dataset: Dataset) -> Dataset:
    for name in (name for kind in _BAG_SETTINGS for name in kind.model_fields):
        if name in arguments and name not in _MOUNT:
            raise InputError(f"--{name.replace('_', '-')} is for bags, and {arguments.path} is not one")
    mount = [getattr(read_settings(arguments, CameraSettings), name) for name in _MOUNT]
    frames = Mapped(lambda frame: replace(frame, camera=frame.camera.mounted(*mount)), dataset.frames)
    return replace(dataset, frames=frames)


def _detectors(stack: ExitStack) -> Callable[[DetectorSettings], Detector]:
    """Gives one detector, made when it is first needed, with the settings asked for."""
    made: list[Detector] = []

    def detector(settings: DetectorSettings) -> Detector:
        if made:
            made[0].configure(**dict(settings))
        else:
            made.append(stack.enter_context(closing(Detector(**dict(settings)))))
        return made[0]

    return detector


def _source(
    arguments: argparse.Namespace, dataset: Dataset, detector: Callable[[DetectorSettings], Detector]
) -> Source:
    settings, options = read_settings(arguments, DetectorSettings), read_settings(arguments, EvalSettings)
    if topic := read_settings(arguments, TruthSettings).prediction_topic:
        if arguments.predictions or arguments.boxes:
            raise InputError("--prediction-topic cannot go with --predictions or --boxes")
        return Recorded(topic)
    if arguments.predictions:
        return Stored(arguments.predictions, dataset)
    categories = categories_to_score(dataset, settings)
    boxes2d: Stored | TrueBoxes | None = None
    if arguments.boxes and arguments.boxes != "truth":
        boxes2d = Stored(Path(arguments.boxes), dataset, only_2d=True)
    elif not (dataset.categories if arguments.boxes else categories):
        hint = "" if arguments.boxes else ', or say what to find, such as --prompts "chair, table"'
        raise InputError(f"{dataset.name} has no labels; for a bag, name them with --truth-topic{hint}")
    elif arguments.boxes:
        boxes2d = TrueBoxes()
    # With no truth there is no AP, and the timing should be that of normal use.
    used = for_average_precision(settings) if dataset.categories else settings
    return Live(detector(used), categories, options, boxes2d)


def _report(arguments: argparse.Namespace, evaluation: Run) -> None:
    report = evaluation.report()
    for kind in _BAG_SETTINGS:
        report["settings"] |= read_settings(arguments, kind).model_dump(exclude_unset=True)
    if arguments.json:
        write_file(arguments.json, json.dumps(report, indent=1, allow_nan=False) + "\n")
    print(format_report(report))
    if arguments.pictures and evaluation.scores is None:
        print(f"\nNote: with no truth, there is nothing to draw in {arguments.pictures}.")
    elif arguments.pictures and evaluation.scores is not None:
        from ovmono3d_core.evaluation.pictures import write_pictures  # Matplotlib takes a second to load

        write_pictures(arguments.pictures, evaluation, evaluation.scores)
