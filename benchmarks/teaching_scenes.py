"""Renders cluttered tables of packages and tools, on which prompts by example are fitted and tuned.

    python benchmarks/teaching_scenes.py DATA/meshes/index.csv DATA/coco/train.json OUTPUT

Each round has objects of its own, and is a COCO file with a category for each. A box is around all of its
object, hidden or not, as people draw them loosely.
"""

import argparse
import json
from pathlib import Path

import cv2
import numpy as np
from coco import photos
from fit_scores import COMMERCIAL

from ovmono3d_core.io.images import read_rgb, write_rgb
from ovmono3d_core.io.outputs import write_file
from ovmono3d_core.training.rendering.build import build_library
from ovmono3d_core.training.rendering.labels import annotations
from ovmono3d_core.training.rendering.library import PHOTO_SIDE, Library, Picture
from ovmono3d_core.training.rendering.made import made_models
from ovmono3d_core.training.rendering.renderer import Renderer
from ovmono3d_core.training.rendering.scene import UNPAINTED, Paint
from ovmono3d_core.training.rendering.sources import read_mesh_list
from ovmono3d_core.training.rendering.stage import Lens, Stage, Stock
from ovmono3d_core.training.rendering.tables import table_scene

ROUNDS, FRAMES, WIDTH, HEIGHT = 10, 20, 640, 480


class UnpaintedStage(Stage):
    def _paints(self, category: str) -> tuple[Paint, Paint]:
        return UNPAINTED, UNPAINTED


def library_of(meshes: Path, coco: Path) -> Library:
    square = PHOTO_SIDE, PHOTO_SIDE
    pictures = [
        cv2.cvtColor(cv2.resize(read_rgb(photo.path), square), cv2.COLOR_RGB2RGBA)
        for photo in photos(coco)
        if photo.licence in COMMERCIAL
    ]
    models = list(read_mesh_list(meshes))
    for seed in (1, 2):
        made = made_models(np.random.default_rng(seed), [], pictures, [])
        models += [model for model in made if model.place == "table"]
    return build_library(models, [(Picture("", "photo", "", ""), rgba) for rgba in pictures])


def render_round(renderer: Renderer, library: Library, assets: list[int], output: Path, number: int) -> None:
    stock, rng = Stock(library), np.random.default_rng(number)
    for (place, _), indices in stock.assets.items():
        if place == "table":
            indices[:] = assets
    images, rows = [], []
    for frame in range(FRAMES):
        scene = table_scene(UnpaintedStage(stock, Lens(WIDTH, HEIGHT, pitch=(20, 65)), rng))
        rendering = renderer.render(scene, vignetting=rng.uniform(0, 0.5), noise=rng.uniform(0, 0.04))
        gains = np.exp(rng.normal(0, 0.25) + rng.normal(0, 0.06, 3))  # exposure and white balance
        name = f"images/{number}_{frame}.jpg"
        write_rgb(output / name, (rendering.rgb * gains).clip(0, 255).astype(np.uint8))
        images.append({"id": frame, "file_name": name, "width": WIDTH, "height": HEIGHT, "license": 4})
        for row in annotations(frame, scene, rendering, {asset.category: 0 for asset in library.assets}):
            if row["asset"] in assets:
                x1, y1, x2, y2 = np.mean([row["bbox2D_tight"], row["bbox2D_trunc"]], axis=0).tolist()
                hidden = row["visibility"] < 0.4 or row["truncation"] > 0.4
                box = {"bbox": [x1, y1, x2 - x1, y2 - y1], "iscrowd": int(hidden)}
                rows.append({"id": row["id"], "image_id": frame, "category_id": row["asset"], **box})
    names = [{"id": asset, "name": f"{library.assets[asset].category} {asset}"} for asset in assets]
    document = {"categories": names, "images": images, "annotations": rows}
    write_file(output / f"{number}.json", json.dumps(document))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("meshes", "coco", "output"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    library = library_of(arguments.meshes, arguments.coco)
    small = [n for n, asset in enumerate(library.assets) if asset.place == "table" and max(asset.size) < 0.35]
    renderer, assets = Renderer(library), np.random.default_rng(0).permutation(small)
    for number, own in enumerate(np.array_split(assets, ROUNDS)):
        render_round(renderer, library, own.tolist(), arguments.output, number)


if __name__ == "__main__":
    main()
