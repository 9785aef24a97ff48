"""The two networks of an OWL detector, in torch."""

import json
from typing import Any

import numpy as np

from ovmono3d_core import samples
from ovmono3d_core.detect.owl import MAX_FRAME_SIDE, TAPS, taps
from ovmono3d_core.detect.views import Layout, View
from ovmono3d_core.engines.spec import Model, Stage
from ovmono3d_core.engines.weights import model_folder
from ovmono3d_core.io.images import read_rgb
from ovmono3d_core.limits import MAX_PROMPTS
from ovmono3d_core.networks import owlvit
from ovmono3d_core.networks.resample import Resample

_PICTURES = ("motorcycle.jpg", "coffee.jpg", "astronaut.jpg")
_NAMES = ("motorcycle", "bench", "box", "cup", "spoon", "saucer", "human face", "flag", "rocket", "dog")
_SENTENCES = [f"a photo of a {name}." for name in _NAMES]
_USUAL_FRAMES = ((640, 480), (1280, 720))
_MOST_QUERIES = 2 * MAX_PROMPTS + 3  # with the negative prompts, and the parts of road users
_MOST_VIEWS = 5  # a frame and its four tiles
# Attention takes 48 bytes for each pair of patches: 16 MB a view for OWL-ViT B/32, and 620 MB for OWLv2.
_MOST_PAIRS = 4_000_000


def text_network(name: str) -> Model:
    model = owlvit.load(model_folder(name))
    context = _layout(model).context
    return Model(
        {Stage("text", ("ids",), ("embeddings",), exact=True): owlvit.TextSide(model)},
        {"ids": owlvit.token_ids(model, _SENTENCES).numpy()},
        shapes={"ids": [(2,), (context,), (context,)]},
        batches=(8, 64),
        compare="ovmono3d_core.detect.owl:compare_embeddings",
        files={"tokenizer.json": model.tokenizer.backend_tokenizer.to_str()},
    )


def image_network(name: str) -> Model:
    model = owlvit.load(model_folder(name))
    layout, queries = _layout(model), owlvit.TextSide(model)(owlvit.token_ids(model, _SENTENCES)).numpy()
    side, patch, width = layout.side, layout.patch, queries.shape[1]
    channels = 4 + model.config.vision_config.hidden_size
    sizes = [(patch, patch), *(layout.view_size(*frame) for frame in _USUAL_FRAMES), (side, side)]
    return Model(
        {
            Stage("resample", ("frame", "rows", "columns"), ("views",), True, gpu_only=True): Resample(),
            Stage("image", ("views",), ("patches",)): owlvit.ImageSide(model),
            Stage("decoder", ("patches", "queries"), ("found",), exact=True): owlvit.Decoder(model),
        },
        _example_views(layout) | {"queries": queries},
        shared=("frame", "queries"),
        shapes={
            "frame": [(1, 1, 3), (720, 1280, 3), (MAX_FRAME_SIDE, MAX_FRAME_SIDE, 3)],
            "rows": [(down, TAPS, 2) for _, down in sizes],
            "columns": [(across, TAPS, 2) for across, _ in sizes],
            "views": [(down, across, 3) for across, down in sizes],
            "patches": [(down // patch, across // patch, channels) for across, down in sizes],
            "queries": [(count, width) for count in (1, 8, _MOST_QUERIES)],
        },
        batches=batch_sizes(layout),
        calibration={"views": _calibration_views(layout)},
        compare="ovmono3d_core.detect.owl:compare_boxes",
        files={"layout.json": json.dumps(layout._asdict())},
    )


def batch_sizes(layout: Layout) -> list[int]:
    """TensorRT sets memory aside for the largest."""
    most = _MOST_PAIRS // (layout.side // layout.patch) ** 4
    return list(range(1, min(max(most, 1), _MOST_VIEWS) + 1))


def _layout(model: Any) -> Layout:
    vision, text = model.config.vision_config, model.config.text_config
    return Layout(vision.image_size, vision.patch_size, text.max_position_embeddings)


def _example_views(layout: Layout) -> dict[str, np.ndarray]:
    """A frame of three pictures, one under another, and a 4:3 view of each."""
    pictures = [read_rgb(samples.FOLDER / name) for name in _PICTURES]
    step, size = max(max(rgb.shape) for rgb in pictures), layout.view_size(4 * layout.side, 3 * layout.side)
    frame, views = np.zeros((len(pictures) * step, step, 3), np.uint8), []
    for top, rgb in zip(range(0, len(frame), step), pictures, strict=True):
        height, width = rgb.shape[:2]
        frame[top : top + height, :width] = rgb
        views.append(View(0, top, min(width, height * 4 // 3), top + min(height, width * 3 // 4), *size))
    return {"frame": frame, "views": np.stack([view.pixels(frame) for view in views]), **taps(tuple(views))}


def _calibration_views(layout: Layout) -> np.ndarray:
    """The bundled pictures, mirrored so that the check does not see the very same pixels."""
    size = layout.view_size(3 * layout.side, 2 * layout.side)
    pictures = [read_rgb(path)[:, ::-1] for path in sorted(samples.FOLDER.glob("*.jpg"))]
    return np.stack([View(0, 0, rgb.shape[1], rgb.shape[0], *size).pixels(rgb) for rgb in pictures])
