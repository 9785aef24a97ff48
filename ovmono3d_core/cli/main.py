"""Picks the subcommand. Each lives in a module with `add_arguments(parser)` and `run(arguments)`."""

import argparse
import logging
import sys
from collections.abc import Sequence
from importlib import import_module

from ovmono3d_core.errors import EngineError, InputError

_BAG_COMMANDS = {
    "detect": "run the detector over a bag, or over a folder of bags",
    "convert": "turn a dataset, a video or a folder of frames into a bag",
    "label": "turn a bag into a training set, with measured ranges",
    "correct": "carry corrections in a COCO file over to such a set",
}
COMMANDS = {
    "demo": "find objects in the bundled picture",
    "detect": "find objects in images, folders and videos",
    "eval": "score the detector, or anyone's predictions, on a dataset or on bags",
    "bag": "run the detector over bags, or convert a dataset or a video to one",
    "calibrate": "find a fixed camera's height, pitch and roll",
    "traffic": "count and time the road users in a fixed camera's recording",
    "train": "train a lifter from a recipe",
    "teach": "teach it objects from a COCO or YOLO data set",
    "synth": "render a synthetic training set",
    "build": "prepare the engines and compiled code ahead of time",
    "check": "check and time the GPU's backends, and write a report",
    "bench": "time the detector beside its peers",
    "doctor": "say what is installed and what is missing",
}


def _add_commands(
    parser: argparse.ArgumentParser, summaries: dict[str, str], words: list[str], prefix: str = ""
) -> None:
    """Only the command that `words` choose is imported, so that no other's imports are paid for."""
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in summaries.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name == "bag":
            _add_commands(command, _BAG_COMMANDS, words[1:] if words[:1] == [name] else [], "bag_")
        elif words[:1] == [name]:
            module = import_module(f"ovmono3d_core.cli.{prefix}{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="ovmono3d", description="Metric 3D boxes for anything you name.")
    _add_commands(parser, COMMANDS, words)
    arguments = parser.parse_args(words)

    logging.basicConfig(format="%(message)s")
    logging.getLogger("ovmono3d_core").setLevel(logging.INFO)
    try:
        return arguments.run(arguments) or 0
    except (InputError, EngineError, OSError) as error:
        print(f"ovmono3d: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
