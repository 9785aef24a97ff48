"""Roads, seen from a vehicle or a robot, and from a pole. The main road runs along x."""

import math
from dataclasses import dataclass

import numpy as np

from ovmono3d_core.training.rendering.scene import PLAIN, Item, PlacedCamera, Scene, about_z
from ovmono3d_core.training.rendering.stage import Space, Stage

_TRAFFIC = (
    ("car",) * 26 + ("van",) * 5 + ("truck",) * 3 + ("bus", "bus", "motorcyclist", "motorcyclist", "cyclist")
)
_PARKED = ("car",) * 16 + ("van",) * 3 + ("truck", "motorcycle")
_ON_FOOT = (
    ("person",) * 8
    + ("cyclist",) * 4
    + ("bicycle", "motorcyclist", "traffic cone", "traffic cone", None, None)
)
_PARKING, _PAVEMENT = 2.3, 3.5
_LENGTH = 600.0
_MOST_VEHICLES = 24


@dataclass
class Road:
    """Through `origin` at a heading, with `lanes` lanes each way and a parking strip on both sides."""

    origin: float
    heading: float
    lanes: int
    lane_width: float

    @property
    def kerb(self) -> float:
        return self.lanes * self.lane_width + _PARKING

    def at(self, along: float, across: float, up: float = 0) -> tuple[float, float, float]:
        cos, sin = math.cos(self.heading), math.sin(self.heading)
        return self.origin + cos * along - sin * across, sin * along + cos * across, up


class Town:
    def __init__(self, stage: Stage, view: PlacedCamera, roads: list[Road], reach: float) -> None:
        self.stage, self.view, self.roads, self.reach = stage, view, roads, reach
        self.space = Space()
        self.space.take(view.eye[0], view.eye[1], 2.2, 1.1)
        if view.eye[2] < 3:  # drivers keep their distance
            self.space.take(view.eye[0] + 6, view.eye[1], 3.7, 0.3)
        self._half_view = math.atan(view.camera.width / 2 / view.camera.K[0, 0]) * (
            1.5 if view.eye[2] > 3 else 1.05
        )

    def is_ahead(self, spot: tuple[float, ...], radius: float, reach: float) -> bool:
        x, y = spot[0] - self.view.eye[0], spot[1] - self.view.eye[1]
        distance, off_axis = math.hypot(x, y), math.remainder(math.atan2(y, x) - self.view.heading, math.tau)
        return distance < reach and abs(off_axis) < self._half_view + radius / max(distance, 0.1)

    def is_on_other_road(self, road: Road, along: float, margin: float) -> bool:
        crossing = self.roads[-1].origin - road.origin
        return any(abs(along - crossing) < other.kerb + margin for other in self.roads if other is not road)

    def pave(self) -> None:
        stage, grain = self.stage, self.stage.log_between(0.3, 1.5)
        verge = stage.pick(
            (
                (0.5, 0.62, 0.32, stage.paint("grass")[3]),
                stage.paint("gravel", 0.7),
                stage.paint("plaster", 0.4, 0.7),
            )
        )
        stage.block((0, 0, -1.04), (_LENGTH, _LENGTH, 1), verge, repeats=(0.4, 0.4, 0))
        asphalt = (
            stage.paint("plaster", 0.33, 0.66, 0.025)
            if stage.chance(0.8)
            else stage.paint("gravel", 0.65, 1, 0.02)
        )
        paving, white = (
            stage.paint(stage.pick(("tiles", "plaster", "brick")), 0.5, 0.85),
            stage.paint(PLAIN, 0.7, 0.95, 0.01),
        )
        for road in self.roads:
            stage.block(
                road.at(0, 0, -1.02),
                (_LENGTH, 2 * (road.kerb + _PAVEMENT), 1),
                paving,
                road.heading,
                repeats=(0.6, 0.6, 0),
            )
            stage.block(
                road.at(0, 0, -1),
                (_LENGTH, 2 * road.kerb, 1),
                asphalt,
                road.heading,
                repeats=(grain, grain, 0),
                gloss=0.1,
            )
            if stage.chance(0.2):
                continue
            dash = stage.between(1.5, 4)
            for along in np.arange(-60, 130, 2.5 * dash).tolist():
                for line in range(-road.lanes, road.lanes + 1):
                    spot = road.at(along, line * road.lane_width)
                    if self.is_ahead(spot, 5, 90) and not self.is_on_other_road(road, along, 4):
                        length = 2.5 * dash if abs(line) == road.lanes else dash
                        stage.block(spot, (length, 0.14, 0.006), white, road.heading)
            if len(self.roads) > 1:
                crossing = self.roads[-1].origin - road.origin - max(other.kerb for other in self.roads) - 2
                for across in np.arange(0.5 - road.kerb, road.kerb, 1.0).tolist():
                    stage.block(road.at(crossing, across), (3.2, 0.45, 0.006), white, road.heading)

    def surround(self) -> None:
        stage, built, planted = (
            self.stage,
            self.stage.pick((0.1, 0.7, 0.95)),
            self.stage.pick((0.15, 0.5, 0.9)),
        )
        stage.block(
            (0, 0, -50),
            (1600, 1600, 800),
            (*stage.pick(((0.55, 0.68, 0.9), (0.9, 0.9, 0.92))), PLAIN),
            glow=1,
        )
        far = self.view.eye * (1, 1, 0) + about_z(self.view.heading) @ (230, 0, -stage.between(20, 50))
        stage.block(
            far.tolist(),
            (1, 900, 150),
            stage.paint("photo"),
            self.view.heading,
            repeats=(1 / 240, 1 / 150, 0.5),
            glow=0.7,
        )
        for road in self.roads:
            for side in (-1, 1):
                along, setback = -60.0, road.kerb + _PAVEMENT + stage.pick((0, 0, 3, 8))
                while along < 170:
                    length, height = stage.between(8, 24), stage.between(5, 18)
                    spot = road.at(along + length / 2, side * (setback + 5 + stage.between(0, 1.5)), -0.04)
                    is_free = not self.is_on_other_road(road, along + length / 2, length / 2 + _PAVEMENT)
                    if is_free and stage.chance(built) and self.is_ahead(spot, 25, 200):
                        looks = {"repeats": (stage.between(0.13, 0.22), 0.165, 0), "casts_shadow": True}
                        stage.block(
                            spot,
                            (length, 10, height),
                            stage.paint(stage.pick(("facade", "facade", "photo")), 0.5, 1, 0.1),
                            road.heading,
                            **looks,
                        )
                    along += length + stage.pick((0, 0, 4))
                for along in np.arange(-40, 110, stage.between(7, 13)).tolist():
                    spot = road.at(along, side * (road.kerb + stage.between(2.2, 4.5)), -0.02)
                    kind = stage.pick(("tree", "tree", "tree", "bush", "street light"))
                    is_clear = math.dist(spot[:2], self.view.eye[:2]) > 2 * self.view.eye[2] + 2
                    if (
                        is_clear
                        and stage.chance(planted)
                        and self.is_ahead(spot, 6, 110)
                        and not self.is_on_other_road(road, along, 2)
                    ):
                        self.space.take(*spot[:2], 0.4, 0.4)
                        stage.put(stage.new("scenery", kind), spot, road.heading - side * math.pi / 2)

    def _rows(self, road: Road) -> list[tuple[tuple[float, ...], float, tuple[str, ...]]]:
        """Spots for vehicles along the lanes and kerbs, each with a yaw and the kinds that may be there."""
        stage, keeps_right = self.stage, self.stage.chance(0.5)
        spots: list[tuple[tuple[float, ...], float, tuple[str, ...]]] = []
        for side in (-1, 1):
            for lane in range(road.lanes + 1):
                is_parked, along = lane == road.lanes, stage.between(-70, -60)
                across = side * (road.kerb - 1.1 if is_parked else (lane + 0.5) * road.lane_width)
                gap = stage.pick((0.5, 1.5, 6, 60) if is_parked else (4, 15, 30, 60))
                is_nose_in = is_parked and stage.chance(0.2)
                while (along := along + (2.7 if is_nose_in else 5.2) + stage.rng.exponential(gap)) < 130:
                    yaw = (
                        road.heading
                        + ((side > 0) == keeps_right) * math.pi
                        + is_nose_in * math.pi / 2
                        + stage.rng.normal(0, 0.03)
                    )
                    if self.is_on_other_road(road, along, 1):
                        if is_parked or stage.chance(0.4):
                            continue
                        yaw += stage.rng.normal(0, 0.6)
                    spot = road.at(
                        along,
                        across + 1.4 * side * is_nose_in + stage.rng.normal(0, 0.1 if is_parked else 0.25),
                    )
                    if self.is_ahead(spot, 3, self.reach):
                        spots.append((spot, yaw, _PARKED if is_parked else _TRAFFIC))
        return spots

    def _shown(self, spots: list[tuple[float, ...]]) -> np.ndarray:
        points = np.reshape(spots, (-1, 1, 3)) + np.array([(2, 1, 0.3), (-2, -1, 1.2), (0, 0, 1)])
        return self.view.shows(points).max(axis=1)

    def populate(self) -> None:
        stage = self.stage
        spots = [spot for road in self.roads for spot in self._rows(road)]
        spots = [
            spot for spot, is_shown in zip(spots, self._shown([s[0] for s in spots]), strict=True) if is_shown
        ]
        spots.sort(key=lambda spot: math.dist(spot[0], self.view.eye) * stage.between(0.4, 1.6))
        for spot, yaw, kinds in spots[:_MOST_VEHICLES]:
            stage.put(
                stage.new("road", stage.pick(kinds)),
                spot,
                stage.any_yaw() if stage.chance(0.04) else yaw,
                self.space,
            )

        # People and small things go where rays meet the ground, so that they are in the picture.
        count, camera = stage.pick(range(3, 16)), self.view.camera
        pixels = stage.rng.random((count, 2)) * (camera.width, camera.height)
        for ray in camera.rays(pixels) @ self.view.rotation:
            level = math.hypot(*ray[:2])
            distance = self.view.eye[2] * level / -ray[2] if ray[2] < 0 else math.inf
            if not 4 < distance < 0.7 * self.reach:
                distance = stage.between(0.12, 0.6) * self.reach
            x, y = self.view.eye[:2] + ray[:2] / level * distance
            main = self.roads[0]
            if abs(y) < main.kerb + _PAVEMENT - 0.5 or self.is_on_other_road(main, x, _PAVEMENT - 0.5):
                item: Item | None = stage.new("road", stage.pick(_ON_FOOT))
                yaw = (
                    stage.pick((0, math.pi)) + stage.rng.normal(0, 0.15)
                    if stage.chance(0.5)
                    else stage.any_yaw()
                )
                stage.put(item, (x, y, 0), yaw, self.space)

    def scene(self) -> Scene:
        stage, reach = self.stage, self.reach / 2 + 8
        self.pave()
        self.surround()
        self.populate()
        focus = self.view.eye * (1, 1, 0) + about_z(self.view.heading) @ (self.reach / 2, 0, 0)
        sun = stage.between(0.45, 0.75) if stage.chance(0.55) else stage.between(0, 0.2)
        looks = {
            "lamp": np.array([0, 0, 1e3]),
            "sun_blur": 0.06 if sun > 0.3 else 0.4,
            "haze": stage.log_between(3e-5, 8e-4),
            "bounce": stage.between(0.02, 0.1),
        }
        return Scene(self.view, stage.light(focus.tolist(), reach, sun, 1.8, **looks), stage.items)


def _roads(stage: Stage, lanes: int, crossing_chance: float) -> list[Road]:
    roads = [Road(0, 0, lanes, stage.between(3, 3.7))]
    if stage.chance(crossing_chance):
        roads.append(Road(stage.between(16, 50), math.pi / 2, stage.pick((1, 2)), 3.4))
    return roads


def street_scene(stage: Stage) -> Scene:
    roads = _roads(stage, stage.pick((1, 1, 2)), 0.4)
    focal = stage.focal(stage.log_between(500, 900) if stage.chance(0.65) else stage.log_between(300, 3000))
    height = stage.between(*stage.pick(((1.3, 2.0),) * 4 + ((0.2, 0.5), (0.5, 2.6))))
    narrow = min(1, 700 / focal)
    heading = stage.rng.normal(0, narrow * (0.1 if stage.chance(0.5) else 0.8))
    eye = 0, stage.between(-0.8, 0.5) * roads[0].lanes * roads[0].lane_width, height
    view = stage.view(eye, heading, focal, stage.pitch(narrow * stage.rng.normal(1.5, 3)), 1)
    return Town(stage, view, roads, min(70, 25 + 0.05 * focal)).scene()


def pole_scene(stage: Stage) -> Scene:
    roads = _roads(stage, stage.pick((2, 2, 3, 4)), 0.65)
    height, pitch = (
        stage.between(5, 12),
        stage.pitch(stage.between(8, 18) if stage.chance(0.5) else stage.between(5, 45)),
    )
    ahead = min(height / math.tan(math.radians(max(pitch, 1))), 80)
    focal = stage.focal(stage.lens.width * math.hypot(ahead, height) / stage.log_between(14, 36))
    across = stage.between(-1, 1) * (roads[0].kerb + 1)
    heading = math.atan2(stage.between(-0.6, 0.6) * roads[0].kerb - across, ahead)
    view = stage.view((0, across, height), heading, focal, pitch, 1.2)
    return Town(stage, view, roads, min(120, max(45 + 0.06 * focal, 1.5 * ahead))).scene()
