"""Renders a dataset. A frame depends only on the recipe and its number, so a run can be resumed."""

import logging
import math
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import cv2
import msgspec
import numpy as np
from tqdm import tqdm

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.outputs import write_file
from ovmono3d_core.training.rendering.labels import annotations, image_entry
from ovmono3d_core.training.rendering.library import fingerprint, load_library
from ovmono3d_core.training.rendering.renderer import Renderer
from ovmono3d_core.training.rendering.roads import pole_scene, street_scene
from ovmono3d_core.training.rendering.rooms import room_scene
from ovmono3d_core.training.rendering.scene import Scene
from ovmono3d_core.training.rendering.stage import Lens, Range, Stage, Stock
from ovmono3d_core.training.rendering.tables import table_scene

VERSION = 1
INDEX = "train.json"
_INDOOR_SHAPES = ((640, 480),) * 7 + ((736, 416), (480, 640))
# Each kind of scene's layout, its share of a mix, and its picture sizes.
SCENES = {
    "room": (room_scene, 42, _INDOOR_SHAPES),
    "table": (table_scene, 20, _INDOOR_SHAPES),
    "street": (street_scene, 26, ((640, 480), (736, 416), (1024, 320), (1024, 320))),
    "pole": (pole_scene, 12, ((640, 480), (736, 416), (736, 416))),
}
_FEWEST_IN_VIEW, _TRIES = 4, 3
_FRAMES_A_TASK = 10

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recipe:
    """What to render.

    Attributes:
        seed: Another seed gives other frames.
        scenes: The kinds of scene to mix: room, table, street and pole.
        focal: Least and most focal length in pixels, in place of each scene's own range.
        pitch: Least and most degrees below level, likewise.
        without: Categories to leave out.
        depth: Write a depth image of each frame too, at a fifth of its size.
    """

    seed: int = 0
    scenes: tuple[str, ...] = tuple(SCENES)
    focal: Range | None = None
    pitch: Range | None = None
    without: tuple[str, ...] = ()
    depth: bool = False

    def __post_init__(self) -> None:
        if self.seed < 0:
            raise InputError(f"the seed must not be negative, and is {self.seed}")
        if not self.scenes or set(self.scenes) - set(SCENES):
            raise InputError(f"scenes must be among {', '.join(SCENES)}, not {self.scenes}")
        for name, given, least, most in (("focal", self.focal, 100, 10_000), ("pitch", self.pitch, -30, 85)):
            if given and not least <= given[0] <= given[1] <= most:
                raise InputError(
                    f"{name} must be a minimum and a maximum from {least} to {most}, not {given}"
                )


def compose(stock: Stock, recipe: Recipe, rng: np.random.Generator) -> tuple[str, Scene]:
    """The kind of scene and its layout. One with little in view is laid out again."""
    shares = np.array([SCENES[kind][1] for kind in recipe.scenes])
    kind = recipe.scenes[rng.choice(len(shares), p=shares / shares.sum())]
    lay_out, _, shapes = SCENES[kind]
    lens = Lens(*shapes[rng.integers(len(shapes))], recipe.focal, recipe.pitch)
    for _ in range(_TRIES):
        scene = lay_out(Stage(stock, lens, rng))
        centers = np.reshape([item.center for item in scene.items if item.category], (-1, 3))
        if scene.view.shows(centers).sum() >= _FEWEST_IN_VIEW:
            break
    return kind, scene


def _as_photographed(rgb: np.ndarray, rng: np.random.Generator) -> bytes:
    """With a camera's automatic exposure, contrast, softness or sharpening, and compression."""
    gain = np.clip(rng.uniform(90, 145) / max(rgb[::16, ::16].mean(), 1), 0.7, 1.7) ** 0.8
    levels = (np.arange(256) / 255 * gain).clip(0, 1)
    levels += rng.uniform(0, 0.6) * (levels**2 * (3 - 2 * levels) - levels)
    bgr = cv2.LUT(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), (levels * 255).astype(np.uint8))
    softness = rng.uniform(-0.6, 1)
    bgr = cv2.addWeighted(bgr, 1 - softness, cv2.GaussianBlur(bgr, (3, 3), 0), softness, 0)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(60, 93))])[1].tobytes()


def _depth_png(depth: np.ndarray) -> bytes:
    """In millimetres, with 0 for what is too far for 16 bits."""
    millimetres = 1000 * cv2.resize(depth, None, fx=0.2, fy=0.2, interpolation=cv2.INTER_NEAREST_EXACT)
    return cv2.imencode(".png", np.where(millimetres < 2**16, millimetres, 0).astype(np.uint16))[1].tobytes()


def _category_ids(stock: Stock) -> dict[str, int]:
    names = {category for place, category in stock.assets if place != "scenery"}
    return {name: number for number, name in enumerate(sorted(names))}


@cache
def _studio(library: Path, without: tuple[str, ...]) -> tuple[Stock, Renderer]:
    cv2.setNumThreads(1)
    stock = Stock(load_library(library), without)
    return stock, Renderer(stock.library)


def _labels_path(folder: Path, number: int) -> Path:
    return folder / "labels" / f"{number:06}.json"


def _render_frame(library: Path, folder: Path, recipe: Recipe, number: int) -> str:
    """Returns the name of the device that drew it."""
    stock, renderer = _studio(library, recipe.without)
    rng, file = np.random.default_rng([recipe.seed, number]), f"images/{number:06}.jpg"
    kind, scene = compose(stock, recipe, rng)
    rendering = renderer.render(scene, vignetting=rng.uniform(0, 0.5), noise=rng.uniform(0, 0.04))
    write_file(folder / file, _as_photographed(rendering.rgb, rng))
    image = image_entry(number, file, kind, scene)
    if recipe.depth:
        image["depth_path"] = f"depth/{number:06}.png"
        write_file(folder / image["depth_path"], _depth_png(rendering.depth))
    entries = image, annotations(number, scene, rendering, _category_ids(stock))
    # Last, as it marks the frame as done.
    write_file(_labels_path(folder, number), msgspec.json.encode(entries))
    return renderer.device


def _claim(folder: Path, info: dict) -> None:
    path, text = folder / "recipe.json", msgspec.json.encode(info)
    if folder.exists() and any(folder.iterdir()) and not (path.is_file() and path.read_bytes() == text):
        raise InputError(
            f"{folder} holds something other than frames of this library and recipe; name another folder"
        )
    write_file(path, text)


def render_dataset(library: Path, folder: Path, frames: int, recipe: Recipe, workers: int = 1) -> Path:
    """Renders those of the first `frames` frames that the folder lacks.

    Args:
        library: The folder that `ovmono3d synth library` wrote.
        folder: The dataset's folder: new, or from the same library and recipe.
        frames: How many frames the dataset is to have.
        recipe: What to render.
        workers: Processes, which are spawned.

    Returns:
        The dataset's file, in Omni3D's format.
    """
    if frames < 1 or workers < 1:
        raise InputError(f"frames and workers must be at least 1, not {frames} and {workers}")
    categories = _category_ids(Stock(load_library(library), recipe.without))
    info = {
        "name": "ovmono3d synthetic",
        "version": VERSION,
        "library": fingerprint(library),
        **asdict(recipe),
    }
    _claim(folder, info)
    missing = [number for number in range(frames) if not _labels_path(folder, number).exists()]
    with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
        chunk = max(1, min(_FRAMES_A_TASK, math.ceil(len(missing) / workers)))
        done = pool.map(partial(_render_frame, library, folder, recipe), missing, chunksize=chunk)
        for device in set(tqdm(done, total=len(missing), unit="frame", disable=None)):
            _log.info("Rendered %d frames on %s", len(missing), device)

    decoder = msgspec.json.Decoder(tuple[msgspec.Raw, list[msgspec.Raw]])
    entries = [decoder.decode(_labels_path(folder, number).read_bytes()) for number in range(frames)]
    document = {
        "info": info,
        "categories": [{"id": number, "name": name} for name, number in categories.items()],
        "images": [image for image, _ in entries],
        "annotations": [annotation for _, rows in entries for annotation in rows],
    }
    write_file(folder / INDEX, msgspec.json.encode(document))
    return folder / INDEX
