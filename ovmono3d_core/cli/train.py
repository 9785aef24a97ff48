"""`ovmono3d train`: train a lifter from a recipe."""

import argparse
from pathlib import Path

from ovmono3d_core.cli.options import claim_outputs
from ovmono3d_core.errors import EngineError
from ovmono3d_core.evaluation.process_group import join_process_group
from ovmono3d_core.training.recipe import read_recipe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", type=Path, help="a YAML file, such as those in training/")
    parser.add_argument(
        "--output",
        type=Path,
        metavar="FOLDER",
        help="for the weights, the checkpoint and the curves; a run found there is resumed. "
        "Default: runs/ and the recipe's name.",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change the recipe, as in steps=100 or data.0.path=mine.json",
    )
    parser.add_argument("--overwrite", action="store_true", help="start again in place of resuming")


def run(arguments: argparse.Namespace) -> None:
    recipe = read_recipe(arguments.recipe, arguments.set)
    output = arguments.output or Path("runs", arguments.recipe.stem)
    with join_process_group() as group:
        try:
            from ovmono3d_core.training.trainer import CHECKPOINT, RECIPE, WEIGHTS, Trainer
        except ImportError as error:
            raise EngineError(f"{error}. Training needs: pip install 'ovmono3d[train]'") from None

        if not (output / CHECKPOINT).exists():
            claim_outputs(arguments, output / WEIGHTS)
            if not any(output.glob("events.out.tfevents.*")):  # or it is of a run that was killed early
                claim_outputs(arguments, output / RECIPE)
        Trainer(recipe, output, group, resume=not arguments.overwrite).run()
        if group.leads:
            print(f"The weights are in {output / WEIGHTS}")
