"""`ovmono3d synth`: build a library of meshes, and render labelled frames from it."""

import argparse
from pathlib import Path

from ovmono3d_core.errors import EngineError, InputError
from ovmono3d_core.prompts import prompt_key


def add_arguments(parser: argparse.ArgumentParser) -> None:
    steps = parser.add_subparsers(required=True, metavar="STEP")
    library = steps.add_parser("library", help="build an asset library from meshes and pictures")
    library.add_argument("library", type=Path, help="the folder to write")
    for name, file, summary, is_required in (
        ("--pictures", "CSV", "lists of photos and textures: file, use, source, licence", True),
        ("--furniture", "SH3F", "Sweet Home 3D furniture libraries", False),
        (
            "--meshes",
            "CSV",
            "lists of meshes: file, source, licence, and optionally category and place",
            False,
        ),
    ):
        library.add_argument(
            name, type=Path, nargs="+", default=[], metavar=file, help=summary, required=is_required
        )
    library.set_defaults(step=_build)

    render = steps.add_parser("render", help="render a dataset in Omni3D's format, or finish one")
    render.add_argument("library", type=Path, help="the library's folder")
    render.add_argument("output", type=Path, help="the dataset's folder")
    render.add_argument("--frames", type=int, default=1000, help="how many (default: 1000)")
    render.add_argument("--workers", type=int, default=1, help="processes (default: 1)")
    render.add_argument("--seed", type=int, default=0, help="another seed gives other frames (default: 0)")
    render.add_argument(
        "--scenes", nargs="+", metavar="KIND", help="room, table, street or pole (default: all)"
    )
    render.add_argument(
        "--focal", type=float, nargs=2, metavar=("MIN", "MAX"), help="focal lengths, in pixels"
    )
    render.add_argument("--pitch", type=float, nargs=2, metavar=("MIN", "MAX"), help="degrees below level")
    render.add_argument(
        "--without", type=prompt_key, nargs="+", metavar="CATEGORY", help="categories to leave out"
    )
    render.add_argument("--depth", action="store_true", help="write a small depth image of each frame too")
    render.set_defaults(step=_render)


def _build(arguments: argparse.Namespace) -> None:
    from ovmono3d_core.training.rendering import sources
    from ovmono3d_core.training.rendering.build import build_library
    from ovmono3d_core.training.rendering.library import FILE

    if (arguments.library / FILE).exists():
        raise InputError(f"{arguments.library} already holds a library; name another folder")
    pictures = [picture for path in arguments.pictures for picture in sources.read_picture_list(path)]
    pictures += [picture for path in arguments.furniture for picture in sources.read_furniture_surfaces(path)]
    models = [model for path in arguments.meshes for model in sources.read_mesh_list(path)]
    models += [model for path in arguments.furniture for model in sources.read_furniture(path)]
    library = build_library(models, pictures)
    library.save(arguments.library)
    print(f"{len(library.assets)} assets and {len(library.pictures)} pictures are in {arguments.library}")


def _render(arguments: argparse.Namespace) -> None:
    from ovmono3d_core.synthetic.dataset import Recipe, render_dataset

    given = {name: getattr(arguments, name) for name in ("scenes", "focal", "pitch", "without")}
    choices = {name: tuple(values) for name, values in given.items() if values}
    recipe = Recipe(arguments.seed, depth=arguments.depth, **choices)
    path = render_dataset(arguments.library, arguments.output, arguments.frames, recipe, arguments.workers)
    print(f"{arguments.frames} frames are in {path}")


def run(arguments: argparse.Namespace) -> None:
    try:
        arguments.step(arguments)
    except ModuleNotFoundError as error:
        raise EngineError(f"this needs {error.name}: pip install 'ovmono3d[synth]'") from None
