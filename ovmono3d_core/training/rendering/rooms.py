"""Furnished rooms."""

import math
from dataclasses import replace

import numpy as np

from ovmono3d_core.training.rendering.library import TOP_CELLS
from ovmono3d_core.training.rendering.scene import PLAIN, Item, PlacedCamera, Scene, about_z
from ovmono3d_core.training.rendering.stage import Space, Stage, half_footprint

QUARTER = math.pi / 2

# The half-width of each kind of room, what stands along its walls, and what stands in the open.
_BEDROOM = (
    (1.9, 2.7),
    ("bed", "dresser", "bed", "desk", "dresser", "bookshelf", "night stand", "chair", "wardrobe"),
    (),
)
_LOUNGE = (
    (2, 3.2),
    ("sofa", "sofa", "bookshelf", "chair", "cabinet", "table", "dresser", "chair", "lamp"),
    ("coffee table", "sofa"),
)
_OFFICE = (
    (1.8, 3.3),
    ("desk", "desk", "bookshelf", "desk", "bookshelf", "cabinet", "sofa", "chair"),
    ("desk", "table"),
)
_DINING = (
    (2, 3),
    ("cabinet", "refrigerator", "stove", "cabinet", "sink", "bookshelf", "chair"),
    ("table", "table"),
)
_CLASSROOM = (3, 4.5), ("bookshelf", "desk", "cabinet", "chair", "sofa"), ("table",) * 4 + ("desk",) * 3
_BATHROOM = (1.4, 2), ("bathtub", "toilet", "sink", "toilet", "trash can", "cabinet"), ()
_ROOMS = (_BEDROOM,) * 4 + (_LOUNGE, _OFFICE, _BATHROOM) * 2 + (_DINING, _CLASSROOM)
_SUPPORTS = (
    "table",
    "desk",
    "coffee table",
    "dresser",
    "night stand",
    "cabinet",
    "bed",
    "bookshelf",
    "sofa",
    "sink",
)
_FAVOURITES = {
    "table": ("book", "cup", "bottle", "laptop"),
    "desk": ("monitor", "laptop", "phone", "lamp", "book"),
    "night stand": ("lamp",),
    "bed": ("clothes", "book"),
    "dresser": ("television", "lamp", "picture frame"),
}
_VISITORS = ("person",) * 4 + ("pallet", "pallet", "bicycle", "motorcycle", None)
_CLUTTER = ("box", "trash can", "backpack", "potted plant", "basket", "shoes", "stool", "chair", None, None)
_HEIGHTS = ((1.1, 1.65),) * 4 + ((0.2, 0.5), (0.5, 1.1), (1.65, 2.4))  # held, on a robot, or on a wall


class Room:
    """Centred on the origin. Wall n faces along the heading of n quarter turns."""

    def __init__(self, stage: Stage, half_x: float, half_y: float, height: float) -> None:
        self.stage, self.half, self.height = stage, (half_x, half_y), height
        self.floor = Space(half_x, half_y)
        self.walls = [Space(self.half[1 - wall % 2]) for wall in range(4)]
        self.furniture: list[Item] = []
        size, repeats = (2 * half_x + 1, 2 * half_y + 1, 0.1), stage.log_between(0.6, 2)
        flooring = stage.paint(
            stage.pick(("wood", "wood", "fabric", "plaster", "tiles", "stone", "photo")), 0.45, 1, 0.08
        )
        stage.block((0, 0, -0.1), size, flooring, repeats=(repeats, repeats, 0), gloss=stage.between(0, 0.5))
        stage.block((0, 0, height), size, stage.paint("plaster", 0.95), glow=0.15)
        plaster = stage.paint(
            stage.pick(("plaster",) * 8 + ("tiles", "brick", "wood", "photo", "photo", "photo")), 0.7, 1, 0.08
        )
        skirting, skirting_height = stage.paint(PLAIN, 0.25, 1), stage.pick((0.08, 0.1, 0.14, 0.14, 0.9))
        for wall in range(4):
            length, yaw = 2 * self.half[1 - wall % 2], wall * QUARTER
            coat = (
                plaster
                if stage.chance(0.85)
                else stage.paint(stage.pick(("plaster", "photo", "fabric")), 0.6, 1, 0.2)
            )
            stage.block(self.by_wall(wall, 0, -0.05), (0.1, length, height), coat, yaw, repeats=(0.7, 0.7, 0))
            stage.block(self.by_wall(wall, 0, 0), (0.02, length, skirting_height), skirting, yaw)
        if stage.chance(0.35):
            rug = stage.between(1, 1.4 * half_x), stage.between(1, 1.4 * half_y), 0.004
            stage.block((0, 0, 0), rug, stage.paint("fabric", 0.4, 1, 0.15))

    def by_wall(self, wall: int, along: float, out: float, up: float = 0) -> list[float]:
        return (about_z(wall * QUARTER) @ (out - self.half[wall % 2], along, up)).tolist()

    def anywhere(self, margin: float = 0.3) -> list[float]:
        return [*(self.stage.between(margin - half, half - margin) for half in self.half), 0]

    def stand(self, item: Item, base: list[float], yaw: float) -> bool:
        if not self.stage.put(item, base, yaw, self.floor):
            return False
        self.furniture.append(item)
        self.stage.maybe_pile(item)
        if item.category == "bed":
            self._flank(item, yaw)
        elif item.category in ("table", "desk"):
            self._seat(item, yaw)
        return True

    def _flank(self, bed: Item, yaw: float) -> None:
        if stand := self.stage.new("floor", "night stand"):
            for side in (-1, 1):
                offset = (
                    (stand.size[0] - bed.size[0]) / 2,
                    side * ((bed.size[1] + stand.size[1]) / 2 + 0.12),
                    -bed.size[2] / 2,
                )
                if self.stage.chance(0.8):
                    self.stand(replace(stand), (bed.center + bed.rotation @ offset).tolist(), yaw)

    def _seat(self, table: Item, yaw: float) -> None:
        stage = self.stage
        chairs = (stage.new("floor", "chair") for _ in range(4))
        if not (chair := next((c for c in chairs if c and c.size[:2].max() < 0.68), None)):
            return
        for side in range(1 if table.category == "desk" else stage.pick((3, 4))):
            depth, width = table.size[side % 2], table.size[1 - side % 2]
            count = 1 if table.category == "desk" else max(1, int(width / (chair.size[1] + 0.15)))
            outwards = about_z(yaw + side * QUARTER)
            for along in (np.arange(count) + 0.5) / count * width - width / 2:
                # Only the part of the chair that is clear of the table takes floor space.
                out = chair.size[0] * stage.between(0.25, 1.25)
                x, y, _ = table.center + outwards @ (depth / 2 + 0.06 + out / 2, along, 0)
                clear = np.abs(outwards[:2, :2]) @ (out / 2, chair.size[1] / 2)
                if stage.chance(0.85) and self.floor.take(x, y, *clear):
                    x, y, _ = table.center + outwards @ (depth / 2 + out - chair.size[0] / 2, along, 0)
                    swivel = stage.rng.normal(0, 0.6 if out > chair.size[0] else 0.1)
                    stage.put(seat := replace(chair), (x, y, 0), yaw + (side + 2) * QUARTER + swivel)
                    self.furniture.append(seat)

    def against_wall(self, item: Item | None) -> None:
        stage = self.stage
        for _ in range(6 if item else 0):
            assert item
            wall, askew = (
                stage.pick((0, 1, 2, 2, 3, 3)),
                stage.rng.normal(0, 0.4 if item.category == "chair" else 0.012),
            )
            out, side = half_footprint(item, askew)
            free = max(self.half[1 - wall % 2] - side - 0.02, 0)
            along = min(max(stage.between(-1.2, 1.2), -1), 1) * free
            if self.stand(
                item, self.by_wall(wall, along, out + stage.between(0.02, 0.1)), wall * QUARTER + askew
            ):
                self.walls[wall].take(along, item.size[2] / 2, side, item.size[2] / 2)
                return

    def in_open(self, item: Item | None, is_aligned: bool) -> None:
        for _ in range(4 if item else 0):
            assert item
            yaw = (
                self.stage.pick(range(4)) * QUARTER + self.stage.rng.normal(0, 0.03)
                if is_aligned
                else self.stage.any_yaw()
            )
            if self.stand(item, self.anywhere(1.1 if is_aligned else 0.3), yaw):
                return

    def hang(self) -> None:
        stage, wall = self.stage, self.stage.pick(range(4))
        along = stage.between(-1, 1) * self.half[1 - wall % 2]
        if stage.chance(0.35):  # a poster or a view
            width, height, up = stage.between(0.3, 1.4), stage.between(0.3, 1), stage.between(1, 1.5)
            if self.walls[wall].take(along, up + height / 2, width / 2, height / 2):
                looks = {"repeats": (1 / width, 1 / height, 0.5), "glow": stage.pick((0, 0, 1))}
                stage.block(
                    self.by_wall(wall, along, 0, up),
                    (0.03, width, height),
                    stage.paint("photo"),
                    wall * QUARTER,
                    **looks,
                )
        elif item := stage.new("wall"):
            up = 0 if item.category == "door" else stage.stock.library.assets[item.asset].elevation or 1.2
            if item.category in ("door", "window"):
                item.size[0] = min(item.size[0], 0.08)
            fits = up + item.size[2] < self.height
            if fits and self.walls[wall].take(along, up + item.size[2] / 2, *item.size[1:] / 2):
                item.glow = 0.5 * (item.category == "window" and stage.chance(0.7))
                stage.put(item, self.by_wall(wall, along, item.size[0] / 2, up), wall * QUARTER)

    def cover(self, support: Item, count: int) -> None:
        """Puts things on the level parts of a piece of furniture."""
        stage, space = self.stage, Space(*support.size[:2] / 2)
        tops = stage.stock.library.tops[support.asset] / 255 * support.size[2]
        facing = math.atan2(support.rotation[1, 0], support.rotation[0, 0])
        for _ in range(count):
            favourite = stage.pick(_FAVOURITES.get(support.category, (None,))) if stage.chance(0.4) else None
            if not (item := stage.new("table", favourite)):
                continue
            yaw = stage.rng.normal(0, 0.2) if favourite or item.size.max() > 0.35 else stage.any_yaw()
            half = np.array(half_footprint(item, yaw))
            spot = stage.rng.uniform(-1, 1, 2) * (support.size[:2] / 2 - half)
            low, high = (
                ((spot + sign * 0.7 * half) / support.size[:2] + 0.5) * TOP_CELLS for sign in (-1, 1)
            )
            under = tops[max(int(low[0]), 0) : int(high[0]) + 1, max(int(low[1]), 0) : int(high[1]) + 1]
            if under.size and under.min() > 0.2 and np.ptp(under) < 0.04 and space.take(*spot, *half):
                base = support.center + support.rotation @ (*spot, under.mean() - support.size[2] / 2)
                stage.put(item, base.tolist(), facing + yaw)
                stage.maybe_pile(item)


def lit_scene(room: Room, view: PlacedCamera, focus: list[float], reach: float, scale: float) -> Scene:
    stage = room.stage
    lamp = np.array([*room.anywhere()[:2], room.height - 0.4])
    blur = scale * stage.log_between(0.02, 0.15)
    return Scene(
        view,
        stage.light(
            focus,
            reach,
            stage.between(0.1, 0.55),
            scale,
            lamp=lamp,
            sun_blur=blur,
            haze=0,
            bounce=stage.between(0.12, 0.35),
        ),
        stage.items,
    )


def room_scene(stage: Stage) -> Scene:
    usual = max(stage.lens.width, stage.lens.height) * stage.log_between(0.65, 1.05)
    focal = stage.focal(
        usual
        if stage.chance(0.8)
        else stage.pick((stage.log_between(300, 450), stage.log_between(600, 1500)))
    )
    halves, along_walls, in_open = stage.pick(_ROOMS)
    zoom = max(1, focal / usual) ** 0.7
    room = Room(stage, stage.between(*halves) * zoom, stage.between(*halves) * zoom, stage.between(2.5, 3.2))
    x, y = (0.35 - half * stage.between(0.6, 1) for half in room.half)
    room.floor.take(x + 0.1, y + 0.1, 0.44, 0.44)
    for category in in_open:
        if stage.chance(0.75):
            room.in_open(stage.new("floor", category), stage.chance(0.85))
    for category in along_walls * round(zoom):
        if stage.chance(0.88):
            room.against_wall(stage.new("floor", category))
    for _ in range(stage.pick(range(2, 8))):
        place, kinds = ("road", _VISITORS) if stage.chance(0.15) else ("floor", _CLUTTER)
        item = stage.new(place, stage.pick(kinds))
        room.against_wall(item) if item and item.size[:2].max() > 0.6 else room.in_open(item, False)
    for _ in range(stage.pick(range(5, 14))):
        room.hang()

    height = stage.between(*stage.pick(_HEIGHTS))
    centers = np.array([item.center for item in room.furniture] or [np.array([0, 0, 0.5])])
    views = []
    for _ in range(3):
        dx, dy, _ = stage.pick(list(centers)) - (x, y, 0)
        pitch = math.degrees(math.atan2(height - 0.75, max(math.hypot(dx, dy), 1.8))) + stage.rng.normal(
            0, 4.5 / zoom
        )
        views.append(
            stage.view(
                (x, y, height),
                math.atan2(dy, dx) + stage.rng.normal(0, 0.2 / zoom),
                focal,
                stage.pitch(pitch),
                1.8,
            )
        )
    view = max(views, key=lambda view: view.shows(centers).sum())
    for item, is_shown in zip(room.furniture, view.shows(centers), strict=False):
        if is_shown and item.category in _SUPPORTS:
            room.cover(item, stage.pick(range(1, 3 if item.category in ("sofa", "bed") else 9)))
    return lit_scene(room, view, [0, 0, 1], math.hypot(*room.half) + 0.5, 1)
