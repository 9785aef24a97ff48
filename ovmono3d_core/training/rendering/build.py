"""Puts meshes and pictures together as a library."""

import cv2
import numpy as np

from ovmono3d_core.errors import InputError
from ovmono3d_core.training.rendering.library import NO_TEXTURE, Asset, Library, Picture
from ovmono3d_core.training.rendering.made import block, made_models
from ovmono3d_core.training.rendering.meshes import Model, quantised, top_heights, with_groups
from ovmono3d_core.training.rendering.patterns import drawn_surfaces

_MOST_LAYERS = 2048  # of an OpenGL 4.5 texture array


def _encoded(rgba: np.ndarray) -> np.ndarray:
    return cv2.imencode(".webp", cv2.cvtColor(rgba, cv2.COLOR_RGBA2BGRA), [cv2.IMWRITE_WEBP_QUALITY, 85])[
        1
    ].ravel()


def build_library(models: list[Model], pictures: list[tuple[Picture, np.ndarray]]) -> Library:
    """The models and pictures given, and those that are made from them or from nothing."""
    rng = np.random.default_rng(0)
    photos = [(picture, rgba) for picture, rgba in pictures if picture.use == "photo"]
    if not photos:
        raise InputError('a library needs at least one picture whose use is "photo"')
    surfaces = [*drawn_surfaces(rng), *(entry for entry in pictures if entry[0].use != "photo")]
    textures = list({rgba.tobytes(): (picture, rgba) for picture, rgba in surfaces}.values())
    layers = {rgba.tobytes(): layer for layer, (_, rgba) in enumerate(textures)}
    books = [rgba for picture, rgba in textures if picture.use == "books"]

    def layer_of(model: Model, texture: np.ndarray | None) -> int:
        if texture is None:
            return NO_TEXTURE
        if texture.tobytes() not in layers:
            layers[texture.tobytes()] = len(textures)
            textures.append((Picture(model.name, "mesh", model.credit, model.licence), texture))
        return layers[texture.tobytes()]

    models = [block(), *models, *made_models(rng, models, [rgba for _, rgba in photos], books)]
    meshes = [quantised(with_groups(m), [layer_of(m, part.texture) for part in m.parts]) for m in models]
    if len(textures) > _MOST_LAYERS:
        raise InputError(f"the meshes have {len(textures)} textures; a library holds at most {_MOST_LAYERS}")
    return Library(
        [
            Asset(m.name, m.category, m.place, tuple(m.size().tolist()), m.elevation, m.credit, m.licence)
            for m in models
        ],
        [vertices for vertices, _ in meshes],
        [faces for _, faces in meshes],
        np.stack([top_heights(model) for model in models]),
        [picture for picture, _ in textures + photos],
        [_encoded(rgba) for _, rgba in textures + photos],
    )
