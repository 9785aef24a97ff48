"""AP3D on DATASET/val.json, before and after training/finetune.yaml on some frames of DATASET/train.json.

python benchmarks/fine_tuning.py DATASET [--frames 8 30 200] [--init open] [--set KEY=VALUE ...]
"""

import argparse
import json
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file
from tabulate import tabulate

from ovmono3d_core.cli.main import main as ovmono3d
from ovmono3d_core.networks.crop_design import weights_path
from ovmono3d_core.training.data import training_frames
from ovmono3d_core.training.recipe import read_recipe

RECIPE = Path(__file__).parents[1] / "training/finetune.yaml"
FIGURES = {"ap3d": "AP3D", "ap3d_min10": "AP3D, 10+ truths", "center_error": "Centre error, %"}


def run(*words: object) -> None:
    if status := ovmono3d(list(map(str, words))):
        raise SystemExit(status)


def figures(dataset: Path, weights: Path | str, report: Path, limit: int) -> list[float]:
    run("eval", dataset / "val.json", "--weights", weights, "--json", report, "--limit", limit)
    return [json.loads(report.read_text())[key] for key in FIGURES]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--frames", type=int, nargs="+", default=[8, 30, 200])
    parser.add_argument("--init", default="open")
    parser.add_argument("--limit", type=int, default=10**6, help="score only this many frames")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    changes = [f"data.0.path={arguments.dataset / 'train.json'}", f"init={arguments.init}", *arguments.set]
    recipe, start = read_recipe(RECIPE, changes), load_file(weights_path(arguments.init))
    available = len(training_frames(recipe.data[0], recipe))

    with tempfile.TemporaryDirectory() as scratch:
        before = figures(arguments.dataset, arguments.init, Path(scratch, "start.json"), arguments.limit)
        rows = [[0, arguments.init, *before]]
        for count in arguments.frames:
            output, share = Path(scratch, str(count)), f"fraction={(count - 0.5) / available}"  # rounded up
            run("train", RECIPE, "--output", output, *(f"--set={change}" for change in (*changes, share)))
            weights = output / "weights.safetensors"
            if all(torch.equal(value, start[name]) for name, value in load_file(weights).items()):
                rows.append([count, "unchanged", *before])
            else:
                after = figures(arguments.dataset, weights, output / "after.json", arguments.limit)
                rows.append([count, "tuned", *after])
    print(tabulate(rows, ["Frames", "Weights", *FIGURES.values()], "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
