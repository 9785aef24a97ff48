"""Meshes of kinds that the sources are short of: packaging, case furniture, riders, trucks and trees."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise, product

import numpy as np
from scipy.spatial.transform import Rotation

from ovmono3d_core.geometry.cuboid import CORNER_SIGNS
from ovmono3d_core.training.rendering.meshes import Model, Part
from ovmono3d_core.training.rendering.patterns import packaging

_QUADS = np.array([[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]])
_HALVES = [0, 1, 2, 0, 2, 3]
_SEGMENTS = 20
_METAL = (0.72, 0.72, 0.74)
_WOOD = (0.55, 0.38, 0.22)
_BOARD = 0.025

Block = tuple[Sequence[float], Sequence[float]]  # opposite corners


def _blocks(blocks: Sequence[Block], colour: Iterable[float], texture: np.ndarray | None = None) -> Part:
    unit = (CORNER_SIGNS[_QUADS].reshape(-1, 3) + 1) / 2
    points = np.concatenate([np.add(low, unit * np.subtract(high, low)) for low, high in blocks])
    faces = np.arange(len(points)).reshape(-1, 4)[:, _HALVES].reshape(-1, 3)
    if texture is None:
        return Part(points, faces, tuple(colour))
    uv = np.concatenate([unit[:8, [1, 2]], unit[8:16, [0, 2]], unit[16:, [1, 0]]]) * [0.99, -0.99]
    return Part(points, faces, tuple(colour), np.tile(uv, (len(blocks), 1)), texture)


def _lathe(
    profile: Sequence[tuple[float, float]], colour: Iterable[float], texture: np.ndarray | None = None
) -> Part:
    """A profile of (radius, height), turned about z."""
    radii, heights = np.array(profile).T[..., None]
    turns = np.linspace(0, 1, _SEGMENTS + 1)
    around = np.broadcast_arrays(
        radii * np.cos(2 * np.pi * turns), radii * np.sin(2 * np.pi * turns), heights
    )
    grid = np.arange(around[0].size).reshape(len(profile), -1)
    faces = np.stack([grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]], -1)[..., _HALVES].reshape(
        -1, 3
    )
    uv = np.stack(np.broadcast_arrays(2 * turns, (heights.max() - heights) / np.ptp(heights)), -1).reshape(
        -1, 2
    )
    return Part(
        np.stack(around, -1).reshape(-1, 3), faces, tuple(colour), None if texture is None else uv, texture
    )


def block() -> Model:
    """A plain box, of which walls, floors, roads and buildings are made."""
    return Model("block", "block", "scenery", [_blocks([((0, 0, 0), (1, 1, 1))], (1, 1, 1))])


def _can(rng: np.random.Generator, label: np.ndarray) -> list[Part]:
    radius = rng.uniform(0.028, 0.045)
    height = radius * rng.uniform(0.9, 3.8)
    rim = [(0, 0.003), (radius * 0.92, 0.003), (radius * 0.93, 0), (radius, 0), (radius, 0.004)]
    ends = [_lathe(rim, _METAL), _lathe([(r, height - z) for r, z in rim], _METAL)]
    return [_lathe([(radius, 0.004), (radius, height - 0.004)], (1, 1, 1), label), *ends]


def _bottle(rng: np.random.Generator, label: np.ndarray) -> list[Part]:
    radius, height = rng.uniform(0.027, 0.045), rng.uniform(0.14, 0.28)
    neck, shoulder = radius * rng.uniform(0.35, 0.7), height * rng.uniform(0.5, 0.75)
    taper = [
        (neck + (radius - neck) * (1 + np.cos(np.pi * t)) / 2, shoulder + (0.88 * height - shoulder) * t)
        for t in np.linspace(0, 1, 6)
    ]
    parts = [
        _lathe([(0, 0), (radius * 0.85, 0), (radius, 0.008), *taper], rng.beta(0.6, 0.6, 3)),
        _lathe([(radius * 1.02, 0.1 * height), (radius * 1.02, shoulder * 0.95)], (1, 1, 1), label),
        _lathe(
            [(neck, 0.88 * height), (neck * 1.1, 0.88 * height), (neck * 1.1, height), (0, height)],
            rng.beta(0.4, 0.4, 3),
        ),
    ]
    squash = np.array([rng.choice([1, rng.uniform(0.55, 0.8)]), 1, 1])
    return [replace(part, points=part.points * squash) for part in parts]


def _carton(rng: np.random.Generator, label: np.ndarray) -> list[Part]:
    size = rng.uniform((0.02, 0.06, 0.06), (0.08, 0.18, 0.24))
    return [_blocks([((0, 0, 0), size.tolist())], (1, 1, 1), label)]


def _book(rng: np.random.Generator, cover: np.ndarray) -> list[Part]:
    """Lying flat, from a magazine's thickness to a dictionary's."""
    length, thickness = rng.uniform(0.18, 0.3), 0.004 * 12 ** rng.random()
    width, board = length * rng.uniform(0.64, 0.8), 0.08 * thickness
    boards: list[Block] = [((0, 0, z), (length, width, z + board)) for z in (0, thickness - board)]
    pages: Block = (0.002, board, board), (length - 0.002, width - 0.002, thickness - board)
    spine: Block = (0, 0, 0), (length, board, thickness)
    return [_blocks([*boards, spine], (1, 1, 1), cover), _blocks([pages], (0.9, 0.88, 0.8))]


def _mug(rng: np.random.Generator, label: np.ndarray) -> list[Part]:
    radius, height = rng.uniform((0.036, 0.08), (0.046, 0.115))
    glaze, foot, inner = (
        rng.beta(0.7, 0.4) * rng.uniform(0.8, 1, 3),
        radius * rng.uniform(0.75, 1),
        radius - 0.004,
    )
    wall = _lathe([(foot, 0), (radius, height)], glaze, label if rng.random() < 0.5 else None)
    inside = _lathe([(radius, height), (inner, height), (foot - 0.004, 0.006), (0, 0.006)], glaze)
    ring = _lathe(
        [(0.026 + 0.005 * np.cos(a), 0.006 * np.sin(a)) for a in np.linspace(0, 2 * np.pi, 7)], glaze
    )
    points = ring.points[:, [0, 2, 1]] + (radius + 0.002, 0, 0.55 * height)
    return [wall, inside, replace(ring, points=np.maximum(points, (inner, -1, 0)))]


def _drawers(
    rng: np.random.Generator, low: Sequence[float], high: Sequence[float], columns: int
) -> list[Part]:
    """A carcass between two corners, with drawers and handles on its front."""
    ys = np.linspace(low[1] + 0.015, high[1] - 0.015, columns + 1)
    zs = np.linspace(
        low[2] + 0.03, high[2] - 0.01, max(2, round((high[2] - low[2]) / rng.uniform(0.17, 0.27))) + 1
    )
    x, grip = high[0], rng.uniform(0.015, 0.08)
    fronts: list[Block] = []
    handles: list[Block] = []
    for (left, right), (bottom, top) in product(pairwise(ys), pairwise(zs)):
        fronts.append(((x, left + 0.006, bottom + 0.006), (x + 0.014, right - 0.006, top - 0.006)))
        y, z = (left + right) / 2, (bottom + top) / 2
        handles.append(((x, y - grip, z - 0.01), (x + 0.032, y + grip, z + 0.01)))
    gaps = ((x, ys[0], zs[0]), (x + 0.002, ys[-1], zs[-1]))
    return [
        _blocks([(low, high), *fronts], _WOOD),
        _blocks(handles, [rng.uniform(0.1, 0.8)] * 3),
        _blocks([gaps], (0.08,) * 3),
    ]


def _legs_and_top(depth: float, width: float, height: float, leg: float) -> Part:
    legs = [
        ((x, y, 0), (x + leg, y + leg, height))
        for x, y in product((0.002, depth - leg - 0.002), (0.002, width - leg - 0.002))
    ]
    return _blocks([*legs, ((0, -0.015, height), (depth + 0.025, width + 0.015, height + _BOARD))], _WOOD)


def _joined(frame: Part, parts: list[Part]) -> list[Part]:
    """With the frame made part of the first material, so that both are repainted alike."""
    points, faces = np.vstack([parts[0].points, frame.points]), frame.faces + len(parts[0].points)
    return [replace(parts[0], points=points, faces=np.vstack([parts[0].faces, faces])), *parts[1:]]


def _chest(
    least: Sequence[float], most: Sequence[float], clearance: float, rng: np.random.Generator
) -> list[Part]:
    depth, width, height = rng.uniform(least, most)
    body = _drawers(rng, (0, 0, rng.uniform(0, clearance)), (depth, width, height), 1 + int(width / 1.0))
    return _joined(_legs_and_top(depth, width, height, 0.045), body)


def _desk(rng: np.random.Generator) -> list[Part]:
    depth, width, height = rng.uniform((0.55, 1.0, 0.7), (0.78, 1.7, 0.76))
    left = float(rng.choice([0, width - 0.42]))
    pedestal = _drawers(
        rng, (0, left, float(rng.choice([0.02, 0.1, 0.4]))), (depth - 0.02, left + 0.42, height), 1
    )
    back = _blocks([((0, 0, rng.uniform(0.2, 0.62)), (_BOARD, width, height))], _WOOD)
    return _joined(back, _joined(_legs_and_top(depth, width, height, rng.uniform(0.03, 0.06)), pedestal))


def _bookshelf(books: list[np.ndarray], rng: np.random.Generator) -> list[Part]:
    depth, width, height = rng.uniform((0.26, 0.6, 0.9), (0.38, 1.5, 2.1))
    levels = np.linspace(0.04, height - _BOARD, round(height / 0.35) + 1)
    boards: list[Block] = [((0, 0, z), (depth - 0.002, width, z + _BOARD)) for z in levels]
    boards += [((0, y, 0), (depth, y + _BOARD, height)) for y in (-_BOARD, width)]
    parts = [_blocks([*boards, ((0, 0, 0), (0.01, width, height))], _WOOD)]
    for z, (left, right) in product(levels[:-1] + _BOARD, pairwise(np.linspace(0, width, 4))):
        if rng.random() < 0.8:
            row = (
                (0.02, left, z),
                (depth * rng.uniform(0.7, 0.95), right - rng.uniform(0, 0.06), z + rng.uniform(0.15, 0.28)),
            )
            parts.append(
                _blocks([row], rng.uniform(0.8, 1, 3), books[rng.integers(len(books))] if books else None)
            )
    return parts


def _tree(rng: np.random.Generator) -> list[Part]:
    """A trunk, and clumps of leaves in three shades."""
    parts = [_lathe([(0.2, 0), (0.14, 2), (0.03, 5.5)], (0.3, 0.25, 0.2))]
    clumps = rng.normal((0, 0, 5), (1.0, 1.0, 1.1), (14, 1, 3))
    for shade in (0.6, 0.85, 1.15):
        leaves = clumps[rng.integers(len(clumps), size=800)] + rng.normal(0, 0.42, (800, 1, 3))
        points = (leaves + rng.normal(0, 0.16, (800, 3, 3))).reshape(-1, 3)
        parts.append(
            Part(points, np.arange(len(points)).reshape(-1, 3), (0.3 * shade, 0.42 * shade, 0.19 * shade))
        )
    return parts


def _credited(model: Model, credits: Sequence[Model], name: str) -> Model:
    credit, licence = (
        "; ".join(dict.fromkeys(getattr(m, key) for m in credits)) for key in ("credit", "licence")
    )
    return replace(model, name=name, credit=credit, licence=licence)


def _rider(person: Model, mount: Model) -> Model:
    """A seated person, leant forward over the saddle."""
    leant = person.moved(Rotation.from_euler("y", 24, degrees=True).apply).standing()
    is_bicycle = mount.category == "bicycle"
    shift = np.array([-0.05, 0, (1.72 if is_bicycle else 1.6) - leant.size()[2]])
    parts = mount.parts + leant.moved(lambda points: points + shift).parts
    model = Model("", "cyclist" if is_bicycle else "motorcyclist", "road", parts)
    return _credited(model, [person, mount], f"{person.name} on {mount.name}")


def _walking(person: Model, stride: float) -> Model:
    def swing(points: np.ndarray) -> np.ndarray:
        below_hip = (0.5 * person.size()[2] - points[:, 2]).clip(min=0)
        return points + np.outer(stride * np.tanh(points[:, 1] / 0.02) * below_hip, (1, 0, 0))

    return replace(person.moved(swing), name=f"{person.name}, stride {stride}")


def _box_truck(rng: np.random.Generator, van: Model) -> Model:
    length, width, height = rng.uniform((5.5, 2.05, 2.7), (7.5, 2.35, 3.4))
    cab = van.standing((length - 0.2, width - 0.1, 2.3))
    cargo = _blocks([((-length / 2, -width / 2, 0.8), (length * 0.17, width / 2, height))], (0.9, 0.9, 0.9))
    return replace(
        cab, name=f"{van.name} as a {length:.2f} m truck", category="truck", parts=[*cab.parts, cargo]
    )


def made_models(
    rng: np.random.Generator, given: list[Model], photos: list[np.ndarray], books: list[np.ndarray]
) -> Iterator[Model]:
    for number in range(24):
        for category, shape in (
            ("can", _can),
            ("bottle", _bottle),
            ("box", _carton),
            ("book", _book),
            ("cup", _mug),
        ):
            parts = shape(rng, packaging(rng, photos))
            yield Model(
                f"{category} {number}", category, "table", parts, licence="that of the photo on its label"
            )
    furniture = {
        "dresser": partial(_chest, (0.4, 0.7, 0.72), (0.53, 1.6, 1.3), 0.15),
        "night stand": partial(_chest, (0.35, 0.4, 0.5), (0.48, 0.62, 0.72), 0.3),
        "desk": _desk,
        "bookshelf": partial(_bookshelf, books),
    }
    for number, (category, make) in product(range(10), furniture.items()):
        yield Model(f"{category} {number}", category, "floor", make(rng))  # type: ignore[operator]
    yield from (Model(f"tree {number}", "tree", "scenery", _tree(rng)) for number in range(5))
    seated = [model for model in given if model.place == "seat" and model.size()[2] > 1.2]
    for model in given:
        if model.category in ("bicycle", "motorcycle") and seated:
            yield from (_rider(seated[index], model) for index in rng.permutation(len(seated))[:3])
        elif (model.category, model.place) == ("person", "road"):
            yield _walking(model, round(rng.choice([-1, 1]) * rng.uniform(0.2, 0.4), 2))
        elif model.category == "van":
            yield from (_box_truck(rng, model) for _ in range(3))
            for size in ((4.4, 1.75, 1.85), (4.9, 1.9, 1.97), (5.1, 1.9, 2.1)):
                yield replace(model.standing(size), name=f"{model.name} at {size[0]} m")
