"""Small things close up, on a table or on the floor."""

import math

import numpy as np
from scipy.spatial.transform import Rotation

from ovmono3d_core.training.rendering.library import POSITION_STEPS
from ovmono3d_core.training.rendering.rooms import QUARTER, Room, lit_scene
from ovmono3d_core.training.rendering.scene import Item, Scene, about_z
from ovmono3d_core.training.rendering.stage import Space, Stage

_GROCERIES, _ON_DESKS = ("can", "box", "bottle"), ("book", "book", "cup", None, None, None, None)


def _drop(stage: Stage, item: Item, x: float, y: float, top: float, space: Space) -> None:
    """Leaves an item on its side or at any rotation, with its lowest point on the surface."""
    if stage.chance(0.65):
        turn = Rotation.from_euler("zy", (stage.pick(range(4)) * QUARTER, QUARTER))
    else:
        turn = Rotation.from_quat(stage.rng.normal(size=4))
    item.rotation = about_z(stage.any_yaw()) @ turn.as_matrix()
    points = (
        stage.stock.library.vertices[item.asset]["position"] @ (item.rotation * item.size / POSITION_STEPS).T
    )
    if space.take(x, y, *np.abs(points[:, :2]).max(axis=0) * 0.85):
        item.center = np.array([x, y, top - points[:, 2].min()])
        stage.items.append(item)


def table_scene(stage: Stage) -> Scene:
    focal = stage.focal(stage.log_between(450, 1100) if stage.chance(0.8) else stage.log_between(300, 3000))
    pitch = stage.pitch(stage.between(8, 60) if stage.chance(0.82) else stage.between(60, 85))
    span = stage.log_between(0.5, 2)
    distance = max(span * focal / stage.lens.width, 0.45)
    back, rise = distance * math.cos(math.radians(pitch)), distance * math.sin(math.radians(pitch))
    room = Room(stage, back + stage.between(1.5, 2.5), back + stage.between(1.5, 2.5), max(2.6, rise + 1.5))
    room.floor.take(0, 0, back + 0.5, back + 0.5)
    for _ in range(10):
        room.against_wall(stage.new("floor"))
        room.hang()

    top, half = stage.pick((0, stage.between(0.4, 0.9), 0.75, 0.72)), stage.rng.uniform(0.55, 0.9, 2) * span
    if top:
        cloth = stage.paint(stage.pick(("wood", "wood", "wood", "fabric", "stone", "plaster", "photo")), 0.5)
        stage.block(
            (0, 0, top - 0.03), (*2 * half, 0.03), cloth, gloss=stage.between(0, 0.5), repeats=(1.5, 1.5, 0)
        )
        stage.block((0, 0, 0), (*half, top - 0.03), cloth)
    space, groceries = Space(*half), stage.pick((0.15, 0.4, 0.85))
    for _ in range(stage.pick(range(18, 48))):
        item = stage.new(
            "table", stage.pick(_GROCERIES) if stage.chance(groceries) else stage.pick(_ON_DESKS)
        )
        if item is None or item.size.max() > 0.5 * span or item.size[2] > rise + 0.2:
            continue
        if item.category in _GROCERIES:
            item.size *= stage.log_between(0.7, 1.1)
        x, y = stage.rng.normal(0, 0.26 * span, 2)
        if stage.chance(0.1 if item.category == "book" else 0.37):
            _drop(stage, item, x, y, top, space)
        elif stage.put(item, (x, y, top), stage.any_yaw(), space):
            stage.maybe_pile(item)
    heading = stage.any_yaw()
    eye = -back * math.cos(heading), -back * math.sin(heading), max(top + 0.06 + rise, top + 0.1, 0.2)
    return lit_scene(room, stage.view(eye, heading, focal, pitch, 3), [0, 0, top], 2.5, 0.2)
