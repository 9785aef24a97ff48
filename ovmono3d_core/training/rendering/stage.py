"""What every kind of scene is set up with: random assets, paints, cameras and free space."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.training.rendering.library import Library
from ovmono3d_core.training.rendering.scene import (
    FIRST_PHOTO,
    PLAIN,
    TINTED,
    UNPAINTED,
    Item,
    Light,
    Paint,
    PlacedCamera,
    about_z,
)

T = TypeVar("T")
Range = tuple[float, float]

_OVERALL_JITTER, _SIDE_JITTER = 0.07, 0.08
_ANY_PAINT = 0.12  # the share of things that get a paint which their kind never has
_ANY_USES: tuple[str | int, ...] = ("photo", "fabric", PLAIN)
_UPHOLSTERED = ("sofa", "bed", "curtain", "towel")
_WOODEN = (
    "table",
    "coffee table",
    "desk",
    "dresser",
    "night stand",
    "bookshelf",
    "cabinet",
    "wardrobe",
    "door",
    "bench",
)
_STACKABLE = ("book", "box", "can", "pallet")
_EITHER = ("chair", "stool")
_VEHICLES = ("car", "van", "truck", "bus")
_PEOPLE = ("person", "cyclist", "motorcyclist")
_WHITE = ("toilet", "bathtub", "sink", "refrigerator", "washing machine")


class Stock:
    """A library's assets by category and by place, and its textures by use."""

    def __init__(self, library: Library, without: Collection[str] = ()) -> None:
        self.library = library
        known = {asset.category for asset in library.assets if asset.place != "scenery"}
        if unknown := set(without) - known:
            raise InputError(
                f"the library has no {', '.join(sorted(unknown))}; it has {', '.join(sorted(known))}"
            )
        # What was made from a mesh carries that mesh's path in its name, and goes with it.
        gone = [asset.name for asset in library.assets if asset.category in without and "/" in asset.name]
        self.assets: dict[tuple[str, str], list[int]] = defaultdict(list)
        for index, asset in enumerate(library.assets):
            if asset.category not in without and not any(name in asset.name for name in gone):
                self.assets[asset.place, asset.category].append(index)
        self.categories: dict[str, list[str]] = defaultdict(list)
        for (place, category), indices in self.assets.items():
            self.categories[place] += [category] * round(len(indices) ** 0.6)
        self.layers: dict[str, list[int]] = defaultdict(list)
        for layer, picture in enumerate(library.pictures):
            is_photo = picture.use == "photo"
            self.layers[picture.use].append(FIRST_PHOTO + len(self.layers["photo"]) if is_photo else layer)


@dataclass
class Lens:
    """The picture's size, and any ranges that replace a scene's own."""

    width: int
    height: int
    focal: Range | None = None
    pitch: Range | None = None


class Space:
    """Rectangles that are taken on a surface."""

    def __init__(self, half_x: float = math.inf, half_y: float = math.inf) -> None:
        self._half = half_x + 1e-6, half_y + 1e-6
        self._taken: list[tuple[float, ...]] = []

    def take(self, x: float, y: float, half_x: float, half_y: float) -> bool:
        if abs(x) + half_x > self._half[0] or abs(y) + half_y > self._half[1]:
            return False
        if any(abs(x - u) < half_x + du and abs(y - v) < half_y + dv for u, v, du, dv in self._taken):
            return False
        self._taken.append((float(x), float(y), float(half_x), float(half_y)))
        return True


class Stage:
    def __init__(self, stock: Stock, lens: Lens, rng: np.random.Generator) -> None:
        self.stock, self.lens, self.rng = stock, lens, rng
        self.items: list[Item] = []

    def between(self, low: float, high: float) -> float:
        return low + (high - low) * self.rng.random()

    def log_between(self, low: float, high: float) -> float:
        return low * (high / low) ** self.rng.random()

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def pick(self, choices: Sequence[T]) -> T:
        return choices[int(self.rng.random() * len(choices))]

    def any_yaw(self) -> float:
        return self.between(-math.pi, math.pi)

    def focal(self, usual: float) -> float:
        return self.log_between(*self.lens.focal) if self.lens.focal else min(max(usual, 300), 3000)

    def pitch(self, usual: float) -> float:
        return self.between(*self.lens.pitch) if self.lens.pitch else usual

    def view(
        self, eye: Sequence[float], heading: float, focal: float, pitch: float, roll_std: float
    ) -> PlacedCamera:
        width, height = self.lens.width, self.lens.height
        x, y = self.rng.normal(0.5, 0.015, 2) * (width, height)
        camera = Camera(np.array([[focal, 0, x], [0, focal, y], [0, 0, 1]]), width, height)
        roll = self.rng.normal(0, roll_std * (3 if self.chance(0.1) else 1))
        return PlacedCamera(camera.mounted(eye[2], pitch, roll), np.array(eye), heading)

    def paint(self, use: str | int, low: float = 0.7, high: float = 1.0, hue: float = 0.05) -> Paint:
        """A texture with that use, or PLAIN or TINTED, times a colour of a brightness between the two."""
        layer = self.pick(self.stock.layers.get(use) or [PLAIN]) if isinstance(use, str) else use
        warmth, green = self.rng.normal(0, hue, 2).tolist()
        brightness = self.between(low, high)
        return *(min(brightness * math.exp(shift), 1) for shift in (warmth, 0.4 * green, -warmth)), layer

    def _paints(self, category: str) -> tuple[Paint, Paint]:
        if category in _VEHICLES:
            white, black, grey = (0.85, 1, 0.01), (0.05, 0.2, 0.1), (0.3, 0.8, 0.04)
            shades = [
                white,
                white,
                grey,
                (0.25, 0.75, 0.55),
                *([black, black, grey] if category == "car" else [white]),
            ]
            return self.paint(TINTED, *self.pick(shades)), UNPAINTED
        if self.chance(_ANY_PAINT):
            return self.paint(self.pick(_ANY_USES), 0.2, 1, 0.3), UNPAINTED
        if category in _PEOPLE:
            return self.paint(TINTED, 0.4, 1, 0.15), self.paint(TINTED, 0.4, 1, 0.1)
        if category in _EITHER:
            category = self.pick(("sofa", "table"))
        if category in _UPHOLSTERED and self.chance(0.8):
            return self.paint("fabric", 0.35, 1, 0.15), self.pick(
                (UNPAINTED, self.paint("fabric", 0.4, 1, 0.1))
            )
        if category in _WOODEN and self.chance(0.9):
            coat = (
                self.paint("wood", 0.5)
                if self.chance(0.7)
                else self.paint(PLAIN, *self.pick(((0.1, 0.35), (0.6, 0.95))))
            )
            return coat, self.pick((coat, UNPAINTED, UNPAINTED))
        if category in (*_WHITE, "tree", "bush", "traffic cone") or self.chance(0.6):
            return UNPAINTED, UNPAINTED
        return self.paint(TINTED, 0.3, 1, 0.3), UNPAINTED

    def new(self, place: str, category: str | None = None) -> Item | None:
        """A random asset, resized and repainted, and not yet put anywhere. None if the stock has none."""
        category = category or self.pick(self.stock.categories.get(place) or [""])
        if not (choices := self.stock.assets.get((place, category))):
            return None
        asset = self.pick(choices)
        overall, *sides = self.rng.normal(size=4).clip(-2.2, 2.2)
        steadiness = 0.6 if category in (*_VEHICLES, *_PEOPLE) else 1  # real ones vary less than furniture
        size = self.stock.library.assets[asset].size * np.exp(
            steadiness * (_OVERALL_JITTER * overall + _SIDE_JITTER * np.array(sides))
        )
        if category in ("can", "ball"):
            size[1] = size[0]
        matt = category in (*_UPHOLSTERED, *_PEOPLE) or place == "scenery"
        gloss = (
            self.between(0.6, 1) if category in _VEHICLES + _WHITE else 0 if matt else self.between(0, 0.5)
        )
        repeats = self.log_between(0.8, 4)
        label = "" if place == "scenery" else category
        looks = self._paints(category), gloss, (repeats, repeats, 0.3)
        # Small things may be dropped, which needs their true surface.
        warp = self.rng.uniform(-1, 1, 3) * (0 if place == "table" else 0.4 * steadiness)
        return Item(asset, label, size, np.zeros(3), np.eye(3), *looks, warp=tuple(warp))

    def pile(self, item: Item, count: int) -> None:
        """Stacks more of the item's kind on it. It must have been put, and have a flat top."""
        below, yaw = item, math.atan2(item.rotation[1, 0], item.rotation[0, 0])
        for _ in range(count):
            above = self.new(self.stock.library.assets[item.asset].place, item.category)
            assert above
            above.size *= min(1, 1.15 * (below.size[:2] / above.size[:2]).min())
            x, y = below.center[:2] + self.rng.normal(0, 0.06, 2) * below.size[:2].min()
            self.put(above, (x, y, below.center[2] + below.size[2] / 2), yaw + self.rng.normal(0, 0.2))
            below = above

    def maybe_pile(self, item: Item) -> None:
        if item.category in _STACKABLE and item.size[2] < 1.2 * item.size[:2].max() and self.chance(0.4):
            self.pile(item, self.pick((1, 1, 2, 3)))

    def put(self, item: Item | None, base: Sequence[float], yaw: float, space: Space | None = None) -> bool:
        """Stands the item with the middle of its base there, unless that space is taken."""
        if item is None or (
            space is not None and not space.take(base[0], base[1], *half_footprint(item, yaw))
        ):
            return False
        item.center, item.rotation = np.array([base[0], base[1], base[2] + item.size[2] / 2]), about_z(yaw)
        self.items.append(item)
        return True

    def block(
        self, base: Sequence[float], size: Sequence[float], paint: Paint, yaw: float = 0, **looks: Any
    ) -> None:
        """Scenery, which casts no shadow unless told to."""
        asset = self.stock.assets["scenery", "block"][0]
        looks = {"casts_shadow": False, **looks}
        self.put(
            Item(asset, "", np.array(size, float), np.zeros(3), np.eye(3), (paint, paint), **looks), base, yaw
        )

    def light(self, focus: Sequence[float], reach: float, sun: float, scale: float, **rest: Any) -> Light:
        """`sun` is the share of the light that has one direction, and `scale` a usual object's size."""
        rise, bearing = math.radians(self.between(22, 80)), self.any_yaw()
        warmth = np.exp(self.rng.normal(0.04, 0.07) * np.array([1, 0, -1]))
        return Light(
            sun=about_z(bearing) @ (math.cos(rise), 0, math.sin(rise)),
            sun_colour=1.7 * sun * warmth,
            ambient=(1 - sun) * warmth ** self.between(-1, 1),
            focus=np.array(focus),
            reach=reach,
            sky_blur=0.17 * scale,
            corner_blur=0.2 * scale,
            stains=(
                self.pick(self.stock.layers["stains"]),
                self.log_between(0.03, 0.2) / scale,
                self.between(0.2, 1.1),
            ),
            reflected_photo=self.pick(self.stock.layers["photo"]) - FIRST_PHOTO,
            **rest,
        )


def half_footprint(item: Item, yaw: float) -> tuple[float, float]:
    cos, sin = abs(math.cos(yaw)), abs(math.sin(yaw))
    length, width, _ = item.size.tolist()
    return (cos * length + sin * width) / 2, (sin * length + cos * width) / 2
