"""Shows that the paper's model and loss learn: it overfits a few frames from cached features.

python benchmarks/overfit.py TRAIN.json [--full] [--frames 32] [--set KEY=VALUE] [--output FOLDER]

It is scored on the same frames, with their true 2D boxes, and fails under an AP3D of 80.
"""

import argparse
import logging
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch

from ovmono3d_core.evaluation.process_group import ProcessGroup
from ovmono3d_core.training.data import open_data, training_frames
from ovmono3d_core.training.recipe import read_recipe
from ovmono3d_core.training.trainer import Trainer

RECIPE = Path(__file__).with_suffix(".yaml")
FULL = [
    f"options.{option}"
    for option in ("backbone=facebook/dinov2-base", "size=896", "short_side=532", "channels=256")
]
TARGET = 80


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("path", help="a labelled dataset")
    parser.add_argument("--full", action="store_true", help="the paper's own sizes, for a GPU")
    parser.add_argument("--frames", type=int, default=32)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="change the recipe")
    parser.add_argument("--output", type=Path, metavar="FOLDER", help="keep the run here")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("ovmono3d_core").setLevel(logging.INFO)

    recipe = read_recipe(RECIPE, FULL * arguments.full + arguments.set)
    source = recipe.data[0].replace(path=arguments.path)
    share = (arguments.frames - 0.5) / len(training_frames(source, recipe))
    recipe = recipe.replace(data=[source.replace(fraction=min(share, 1))])

    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        trainer = Trainer(recipe, arguments.output or Path(scratch), ProcessGroup())
        trainer.run()
    frames = trainer.batches.frames[0]
    with torch.no_grad():
        figures = trainer.task.evaluate(replace(open_data(source), frames=frames, length=len(frames)))
    print(
        f"{recipe.options['backbone']} at {recipe.options['size']}, {len(frames)} frames, "
        f"{recipe.steps} steps of {recipe.batch} on {trainer.device}: AP3D {figures['ap3d']:.1f}, "
        f"centre error {figures['center_error']:.2f}%, {time.perf_counter() - started:.0f} s"
    )
    return int(figures["ap3d"] < TARGET)


if __name__ == "__main__":
    sys.exit(main())
