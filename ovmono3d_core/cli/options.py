"""Command-line options made from the settings classes, and those that every command shares."""

import argparse
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from ovmono3d_core.errors import InputError
from ovmono3d_core.settings import Settings, SettingsT

NETWORK_SETTINGS = "max_tiles", "detector", "backend", "precision", "threads", "cache_dir"  # of the 2D one


def _named_value(text: str) -> tuple[str, Any]:
    name, separator, value = text.rpartition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, got {text!r}")
    numbers = _numbers(value)
    return name, list(numbers) if len(numbers) > 1 else value


def _named_path(text: str) -> tuple[str, str]:
    name, separator, path = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"expected NAME=FOLDER, got {text!r}")
    return name, path


def _numbers(text: str) -> tuple[str, ...]:
    """The numbers in a list such as "10,20 30,40" or "[(10, 20), (30, 40)]", as drawing tools print it."""
    return tuple(re.findall(r"[^\s,;()\[\]]+", text))


def add_settings(
    parser: argparse.ArgumentParser, kind: type[Settings], title: str, only: Collection[str] = ()
) -> None:
    group = parser.add_argument_group(title)
    for name in only or kind.model_fields:
        field = kind.model_fields[name]
        option: dict[str, Any] = {"help": (field.description or "").replace("%", "%%")}
        if field.default not in (None, "", (), {}):
            option["help"] += f" Default: {field.default}."
        origin = get_origin(field.annotation)
        if origin is Literal:
            option["choices"] = get_args(field.annotation)
        elif name == "examples":
            option |= {"action": "append", "type": _named_path, "metavar": "NAME=FOLDER"}
        elif origin is dict:
            option |= {"action": "append", "type": _named_value, "metavar": "NAME=VALUE"}
        elif origin is tuple and get_args(field.annotation)[0] is float:
            option |= {"type": _numbers, "metavar": "NUMBERS"}
        elif origin is tuple:
            option["metavar"] = '"A, B"'
        elif bool in (field.annotation, *get_args(field.annotation)):
            option["action"] = argparse.BooleanOptionalAction
        else:
            option["metavar"] = "VALUE"
        group.add_argument("--" + name.replace("_", "-"), default=argparse.SUPPRESS, **option)


def read_settings(arguments: argparse.Namespace, kind: type[SettingsT]) -> SettingsT:
    given = {name: value for name, value in vars(arguments).items() if name in kind.model_fields}
    for name, pairs in given.items():
        if isinstance(pairs, list) and len(dict(pairs)) < len(pairs):
            raise InputError(f"--{name.replace('_', '-')} gives one name twice")
    return kind(**{name: dict(value) if isinstance(value, list) else value for name, value in given.items()})


def _rate(text: str) -> float:
    if not 0.001 <= float(text) <= 10_000:
        raise argparse.ArgumentTypeError(f"expected frames a second, got {text!r}")
    return float(text)


def add_fps(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fps", type=_rate, help="the rate of a folder's frames, unless their names are Unix times"
    )


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace outputs that already exist")


def require_prompts(prompts: Collection[str]) -> None:
    if not prompts:
        raise InputError('say what to find, such as --prompts "chair, table"')


def claim_outputs(
    arguments: argparse.Namespace, *paths: Path | None, inputs: Iterable[Path | str | None] = ()
) -> None:
    """Refuses to replace an input, or anything else without --overwrite. Makes the outputs' folders."""
    taken = {Path(path).resolve() for path in inputs if path}
    for path in filter(None, paths):
        if (resolved := path.resolve()) in taken:
            raise InputError(f"{path} would be written over an input or an output; give it a name of its own")
        taken.add(resolved)
    for path in filter(None, paths):
        holds_something = path.exists() and (
            any(path.iterdir()) if path.is_dir() else path.is_file() and path.stat().st_size
        )
        if holds_something and not arguments.overwrite:
            raise InputError(f"{path} already exists; choose another name or pass --overwrite")
        path.parent.mkdir(parents=True, exist_ok=True)
