"""Drawn textures: packaging, facades, tiles, stripes and stains."""

from collections.abc import Iterator
from string import ascii_uppercase

import cv2
import numpy as np

from ovmono3d_core.training.rendering.library import TEXTURE_SIDE as SIDE
from ovmono3d_core.training.rendering.library import Picture

_EACH = 14


def _opaque(rgb: np.ndarray) -> np.ndarray:
    return np.dstack([rgb.clip(0, 255), np.full((SIDE, SIDE), 255)]).astype(np.uint8)


def _clouds(rng: np.random.Generator, roughness: float) -> np.ndarray:
    """SxSx1 noise of unit standard deviation. A greater roughness has more of the fine scales."""
    octaves = (
        cv2.resize(rng.normal(size=(cells, cells)), (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)
        * cells**roughness
        for cells in (4, 8, 16, 32, 64, 128)
    )
    noise = np.sum(list(octaves), axis=0)
    return ((noise - noise.mean()) / noise.std())[..., None]


def packaging(rng: np.random.Generator, photos: list[np.ndarray]) -> np.ndarray:
    colours = rng.beta(0.5, 0.5, (5, 3)) * 235 + 10
    colours += rng.random((5, 1)) * 0.6 * (colours.mean(axis=1, keepdims=True) * [1.15, 1, 0.75] - colours)
    rgb = np.full((SIDE, SIDE, 3), colours[0], np.uint8)
    band = int(rng.integers(SIDE))
    rgb[band : band + rng.integers(20, 90)] = colours[1]
    cv2.ellipse(rgb, (SIDE // 2, int(rng.integers(40, 140))), (110, 40), 0, 0, 360, colours[2].tolist(), -1)
    photo, (x, y) = photos[rng.integers(len(photos))], rng.integers(0, 500, 2)
    left, top = rng.integers(10, 100), rng.integers(90, 150)
    rgb[top : top + 100, left : left + 150] = cv2.resize(photo[y : y + 400, x : x + 500, :3], (150, 100))
    for row, scale in zip(rng.integers(30, SIDE, 6), (1.6, 1.1, 0.6, 0.4, 0.4, 0.4), strict=True):
        word = "".join(rng.choice(list(ascii_uppercase), int(8 / scale**0.7)))
        ink = colours[rng.integers(3, 5)].tolist()
        cv2.putText(
            rgb,
            word,
            (int(rng.integers(5, 50)), int(row)),
            int(rng.integers(5)),
            scale,
            ink,
            round(3 * scale),
        )
    return _opaque(rgb)


def _facade(rng: np.random.Generator) -> np.ndarray:
    """Two storeys of two windows."""
    rgb = 215 + 8 * _clouds(rng, 0) * np.ones(3)
    rgb[:: SIDE // 2] = rgb[1 :: SIDE // 2] = 150
    across, tall, frame = rng.integers(16, 56), rng.integers(22, 44), rng.uniform(90, 255)
    for x in (64, 192):
        for y in (64, 192):
            rgb[y - tall - 4 : y + tall + 5, x - across - 4 : x + across + 4] = frame
            rgb[y - tall : y + tall, x - across : x + across] = rng.uniform(25, 110) * np.array(
                [0.85, 1, 1.15]
            )
            rgb[y - tall : y + tall, x - 1 : x + 1] = frame
    return _opaque(rgb)


def _tiles(rng: np.random.Generator) -> np.ndarray:
    count = int(rng.choice([2, 4, 8]))
    shades = rng.normal(215, rng.uniform(2, 16), (count, count))
    rgb = np.kron(shades, np.ones((SIDE // count,) * 2))[..., None] + 5 * _clouds(rng, 0) * np.ones(3)
    rgb[:: SIDE // count] = rgb[:, :: SIDE // count] = rng.uniform(70, 180)
    return _opaque(rgb)


def _stripes(rng: np.random.Generator) -> np.ndarray:
    """Stripes, checks or blotches, for cloth."""
    dark, light = rng.uniform(30, 170, 3), rng.uniform(170, 250) + rng.normal(0, 15, 3)
    wave = np.sin(np.arange(SIDE) / SIDE * 2 * np.pi * rng.integers(2, 9)) > rng.uniform(-0.5, 0.8)
    choices = np.tile(wave, (SIDE, 1)), np.add.outer(wave * 0.5, wave * 0.5), _clouds(rng, -0.2)[..., 0] > 0.5
    return _opaque(light + choices[rng.integers(3)][..., None] * (dark - light) + 5 * _clouds(rng, 1))


def drawn_surfaces(rng: np.random.Generator) -> Iterator[tuple[Picture, np.ndarray]]:
    for number in range(_EACH):
        drawn = {
            "facade": _facade(rng),
            "tiles": _tiles(rng),
            "fabric": _stripes(rng),
            "plaster": _opaque(225 + rng.uniform(2, 12) * _clouds(rng, 0.5) * np.ones(3)),
            "stains": _opaque(128 + 35 * _clouds(rng, -0.6) * np.ones(3)),
        }
        for use, rgba in drawn.items():
            yield Picture(f"{use} {number}", use, "ovmono3d", "CC0-1.0"), rgba
