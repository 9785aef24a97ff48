"""Check the size priors against the models in Debian's sweethome3d-furniture package.

Usage: python benchmarks/size_table.py [FOLDER]

FOLDER holds the package's .sh3f catalogues. A model counts when its English name equals a name or
alias in the table, case aside. The std of one side is hypot(scale_std, shape_std), so
honest Gaussian stds would put 68% of sides within one std and 95% within two.
"""

from __future__ import annotations

import argparse
import csv
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

TABLE = Path(__file__).resolve().parents[1] / "ovmono3d_core" / "lift" / "sizes.csv"
DEBIAN_FOLDER = Path("/usr/share/sweethome3d/furniture")
PROPERTY = re.compile(r"^(name|width|depth|height)#(\d+)[ \t]*=(.*)$", re.MULTILINE)
WORST_SHOWN = 15

Size = tuple[float, float, float]  # length >= width, height; metres


class Prior(NamedTuple):
    name: str
    size: Size
    std: float


def read_priors(path: Path) -> dict[str, Prior]:
    """Map every name and alias in the table to its prior."""
    lines = path.read_text(encoding="utf-8").splitlines()
    priors = {}
    for row in csv.DictReader(line for line in lines if not line.startswith("#")):
        size = (float(row["length"]), float(row["width"]), float(row["height"]))
        std = float(np.hypot(float(row["scale_std"]), float(row["shape_std"])))
        for word in filter(None, [row["name"], *row["aliases"].split("|")]):
            priors[word] = Prior(row["name"], size, std)
    return priors


def read_models(path: Path) -> Iterator[tuple[str, Size]]:
    """Yield the lower-case name and the size of each model in one .sh3f catalogue."""
    with zipfile.ZipFile(path) as archive:
        text = archive.read("PluginFurnitureCatalog.properties").decode("latin-1")
    models: dict[str, dict[str, str]] = defaultdict(dict)
    for key, index, value in PROPERTY.findall(text):
        models[index][key] = value.strip()
    for model in models.values():
        width, depth, height = (float(model[key]) / 100 for key in ("width", "depth", "height"))
        yield model["name"].lower(), (max(width, depth), min(width, depth), height)


def report(matches: dict[Prior, list[Size]]) -> None:
    """Print the agreement over all matched models, then the entries that disagree most."""
    errors = {prior: np.abs(np.log(np.divide(real, prior.size))) for prior, real in matches.items()}
    error = np.concatenate(list(errors.values()))
    in_stds = np.concatenate([value / prior.std for prior, value in errors.items()])

    print(f"{len(error)} models matched to {len(matches)} entries\n")
    print(f"{'side':8}{'median |log ratio|':>20}{'within 1 std':>18}{'within 2':>11}")
    for side, axes in {"length": [0], "width": [1], "height": [2], "all": [0, 1, 2]}.items():
        one, two = (np.mean(in_stds[:, axes] <= limit) for limit in (1, 2))
        print(f"{side:8}{np.median(error[:, axes]):20.3f}{one:18.1%}{two:11.1%}")

    print("\nWorst entries (median error of the worst side, in stds; sizes in metres)")
    print(f"{'entry':20}{'models':>6}{'error':>7}  {'table':22}catalogue median")
    worst = {prior: np.median(e, axis=0).max() / prior.std for prior, e in errors.items()}
    for prior in sorted(worst, key=lambda prior: -worst[prior])[:WORST_SHOWN]:
        stated = " ".join(f"{side:.3f}" for side in prior.size)
        real = " ".join(f"{side:.3f}" for side in np.median(matches[prior], axis=0))
        print(f"{prior.name:20}{len(matches[prior]):6}{worst[prior]:7.1f}  {stated:22}{real}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Check the size priors against Sweet Home 3D.")
    parser.add_argument("folder", nargs="?", type=Path, default=DEBIAN_FOLDER, help="default: %(default)s")
    folder = parser.parse_args().folder
    catalogues = sorted(folder.glob("*.sh3f"))
    if not catalogues:
        parser.error(f"no .sh3f files in {folder}; install Debian's sweethome3d-furniture")

    priors = read_priors(TABLE)
    matches: dict[Prior, list[Size]] = defaultdict(list)
    for catalogue in catalogues:
        try:
            models = list(read_models(catalogue))
        except (OSError, zipfile.BadZipFile, KeyError, ValueError) as error:
            parser.error(f"cannot read {catalogue}: {error}")
        for name, size in models:
            if name in priors:
                matches[priors[name]].append(size)
    if not matches:
        parser.error(f"no model in {folder} has a name that is in the table")
    report(matches)


if __name__ == "__main__":
    main()
