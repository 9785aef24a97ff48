"""MonoUNI's Table 5 on synthetic poles: train at one focal length and pitch, and test at others.

python benchmarks/depth_encodings.py LIBRARY FOLDER [--frames 150] [--steps 300] [--workers 1]

LIBRARY is from `ovmono3d synth library`. FOLDER gets the frames and the runs, and a rerun carries on.
"""

import argparse
from pathlib import Path

from tabulate import tabulate

from ovmono3d_core.evaluation.process_group import ProcessGroup
from ovmono3d_core.synthetic import dataset
from ovmono3d_core.training.recipe import read_recipe
from ovmono3d_core.training.trainer import Trainer

RECIPE = Path(__file__).parents[1] / "training/lift_open.yaml"
CAMERAS = [(1000, 12), (700, 12), (1600, 12), (1000, 25), (1000, 40), (1600, 40)]  # it trains on the first


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("library", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--frames", type=int, default=150, help="to train on; each test has a fifteenth")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--workers", type=int, default=1, help="for rendering")
    arguments = parser.parse_args()

    def render(focal: int, pitch: int, frames: int, seed: int) -> dict:
        recipe = dataset.Recipe(seed, ("pole",), (focal, focal), (pitch, pitch))
        folder = arguments.folder / f"{focal}_{pitch}_{seed}"
        return {
            "path": str(dataset.render_dataset(arguments.library, folder, frames, recipe, arguments.workers))
        }

    recipe = read_recipe(RECIPE).replace(
        data=[render(*CAMERAS[0], arguments.frames, seed=5)],
        evaluate={"data": [render(*camera, arguments.frames // 15 + 1, seed=6) for camera in CAMERAS]},
        steps=arguments.steps,
        batch=8,
        warmup=50,
        learning_rate=1.5e-3,
        weight_decay=0.1,
        workers=0,
    )
    rows = []
    for encoding in ("plain", "virtual", "normalized"):
        options = recipe.options | {
            "layers": 3,
            "cells": 7,
            "rank": 1,
            "detected_frames": 0,
            "cached_views": 1,
            "depth_encoding": encoding,
        }
        trainer = Trainer(recipe.replace(options=options), arguments.folder / encoding, ProcessGroup())
        trainer.run()
        rows.append([encoding, *(figures["cube_depth_error"] for figures in trainer.figures.values())])
    print("Median error of the cube depth, in percent:\n")
    print(tabulate(rows, ["Depth", *(f"{focal} px, {pitch}°" for focal, pitch in CAMERAS)], "github", ".1f"))


if __name__ == "__main__":
    main()
