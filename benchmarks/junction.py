"""Renders a signalled junction with queues, from a pole, with the exact path of every vehicle.

Usage: junction.py ASSETS FOLDER [--seed N] [--seconds S]. ASSETS is from `ovmono3d synth library`.
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path

import cv2
import moderngl
import numpy as np

from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.cuboid import corners
from ovmono3d_core.io.outputs import write_file
from ovmono3d_core.io.video_writer import VideoWriter
from ovmono3d_core.training.rendering import shaders
from ovmono3d_core.training.rendering.library import Library, load_library
from ovmono3d_core.training.rendering.renderer import Renderer
from ovmono3d_core.training.rendering.roads import Road, Town
from ovmono3d_core.training.rendering.scene import Item, PlacedCamera, Scene, about_z
from ovmono3d_core.training.rendering.stage import Lens, Stage, Stock

RATE, SIZE = 10, (960, 544)
MIDDLE, LANE, STOP, ARM = 30.0, 3.4, 9.0, 70.0  # metres; STOP and ARM are from the middle
CYCLE, GREEN, HEADWAY = 36.0, 14.0, 6.0  # seconds; the last is the mean between arrivals on an arm
KINDS = ("car",) * 14 + ("van", "van", "truck", "bus")
PAINT = """#version 330
uniform sampler2DArray textures;
uniform vec3 eye, sun;
in vec3 world, facing;
in vec2 spot;
flat in vec4 paint, finish;
out vec4 pixel;

void main() {
    vec3 base = paint.rgb * (paint.w >= 0.0 ? texture(textures, vec3(spot, paint.w)).rgb : vec3(1));
    vec3 to_eye = normalize(eye - world), n = normalize(facing + 1e-6);
    n *= sign(dot(n, to_eye) + 0.02);
    float light = (0.45 + 0.2 * n.z + 0.7 * max(dot(n, sun), 0.0)) * min(0.4 + world.z, 1.0);
    float sky = smoothstep(0.05, 0.3, reflect(-to_eye, n).z) * (0.04 + 0.4 * pow(1.0 - dot(n, to_eye), 4.0));
    pixel = vec4(sqrt(1.0 - exp(-1.3 * (base * base * light + finish.x * sky))), 1);
}
"""


@dataclass
class Vehicle:
    """It drives on the right, and goes straight on or turns right. `at` is metres along its route."""

    number: int
    item: Item
    arm: int
    turns: bool
    cruise: float
    speed: float
    at: float = 0.0

    def pose(self) -> tuple[complex, float]:
        radius, past = STOP - LANE / 2, self.at - (ARM - STOP)
        place, yaw = complex(self.at - ARM, -LANE / 2), 0.0
        if self.turns and past > 0:
            yaw = -min(past / radius, np.pi / 2)
            place = complex(-STOP, -STOP) + np.exp(1j * yaw) * (1j * radius + past + yaw * radius)
        return MIDDLE + place * 1j**self.arm, yaw + self.arm * np.pi / 2

    def acceleration(self, others: list["Vehicle"], seconds: float) -> float:
        """The intelligent driver model (Treiber, Hennecke and Helbing), where a red light is a car."""
        (place, yaw), half = self.pose(), self.item.size[0] / 2
        gaps = [(1e3, self.speed)]
        for other in others:
            other_place, other_yaw = other.pose()
            offset = (other_place - place) * np.exp(-1j * yaw)
            if (
                other is not self
                and offset.real > 0
                and abs(offset.imag) < 2.2
                and np.cos(other_yaw - yaw) > 0.3
            ):
                gaps.append((offset.real - half - other.item.size[0] / 2, other.speed))
        to_stop = ARM - STOP - self.at - half
        if (seconds + self.arm % 2 * CYCLE / 2) % CYCLE > GREEN and to_stop > self.speed**2 / 8:
            gaps.append((to_stop + 1, 0.0))
        gap, ahead = min(gaps)
        wanted = 2 + max(self.speed * (1.1 + (self.speed - ahead) / 4), 0)
        cruise = min(self.cruise, 6 + max(to_stop, 0) / 4) if self.turns and to_stop > -14 else self.cruise
        return max(2 * (1 - (self.speed / cruise) ** 4 - (wanted / max(gap, 0.1)) ** 2), -6)


def drive(stage: Stage, seconds: float):
    """The vehicles of each frame, after a start that fills the roads."""
    vehicles, count = [], 0
    for step in range(-30 * RATE, round(seconds * RATE)):
        for arm in range(4):
            if stage.chance(1 / HEADWAY / RATE) and all(v.at > 28 for v in vehicles if v.arm == arm):
                count += 1
                item, cruise = stage.new("road", stage.pick(KINDS)), stage.between(9, 15)
                vehicles.append(Vehicle(count, item, arm, item.size[0] < 7 and stage.chance(0.3), cruise, 8))
        for vehicle, change in [(v, v.acceleration(vehicles, step / RATE)) for v in vehicles]:
            vehicle.speed = max(vehicle.speed + change / RATE, 0)
            vehicle.at += vehicle.speed / RATE
        vehicles = [vehicle for vehicle in vehicles if vehicle.at < 2 * ARM]
        if step >= 0:
            yield vehicles


class Traffic:
    """Draws vehicles over the empty junction, with flat shadows. `Renderer` takes ten times as long."""

    def __init__(self, library: Library, empty: Scene, background: np.ndarray) -> None:
        self._library = library
        self._view = empty.view
        self._sun = empty.light.sun
        self._background = background
        gl = moderngl.create_context(standalone=True, backend="egl")
        self._program = program = gl.program(shaders.SURFACE["vertex_shader"], PAINT)
        names = "position", "layer", "uv", "normal", "group", "colour", "gloss"
        self._meshes = [
            gl.vertex_array(
                program,
                [(gl.buffer(vertices.view(np.uint8)), "3i2 i2 2f2 3i1 i1 3f1 f1", *names)],
                gl.buffer(faces.astype(np.uint32)),
            )
            for vertices, faces in zip(library.vertices, library.faces, strict=True)
        ]
        layers = library.decoded(photos=False)
        gl.texture_array(layers.shape[2::-1], 4, layers).use(0)
        self._target = gl.simple_framebuffer(SIZE)
        self._target.use()
        gl.enable(moderngl.DEPTH_TEST)
        view = empty.view
        x, y, depth = view.camera.K @ np.column_stack([view.rotation, -view.rotation @ view.position])
        matrix = np.array([2 * x / SIZE[0] - depth, 2 * y / SIZE[1] - depth, depth - (0, 0, 0, 2), depth])
        program["view"].write(matrix.T.astype(np.float32).tobytes())
        program["eye"], program["sun"] = tuple(view.position), tuple(self._sun)

    def picture(self, items: list[Item]) -> np.ndarray:
        view, sun, shade = self._view, self._sun, np.full(self._background.shape, 255, np.uint8)
        self._target.clear()
        for item in items:
            points = corners(item.center[None], item.size[None] * (0.95, 0.95, 1), item.rotation[None])[0]
            pixels = view.camera.project(view.seen(points - points[:, 2:] * sun / sun[2] * (0.7, 0.7, 1)))
            if np.isfinite(pixels).all():
                hull = cv2.convexHull((16 * pixels.clip(-1e4, 1e4)).astype(np.int32))
                cv2.fillConvexPoly(shade, hull, (140, 140, 150), cv2.LINE_AA, 4)
            self._program["item"].write(item.rows(1, self._library.assets[item.asset].size))
            self._meshes[item.asset].render()
        rgb = cv2.multiply(self._background, cv2.blur(shade, (5, 5)), scale=1 / 255)
        drawn = np.frombuffer(self._target.read(components=4), np.uint8).reshape(*SIZE[::-1], 4)
        cv2.copyTo(cv2.cvtColor(drawn, cv2.COLOR_RGBA2RGB), cv2.extractChannel(drawn, 3), rgb)
        return cv2.GaussianBlur(rgb, (3, 3), 0.7)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("assets", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=120)
    arguments = parser.parse_args()
    library = load_library(arguments.assets)
    stage = Stage(Stock(library), Lens(*SIZE), np.random.default_rng(arguments.seed))
    eye = np.array([0, stage.pick((-1, 1)) * stage.between(5, 8), stage.between(7, 10)])
    pitch, focal = np.degrees(np.arctan(eye[2] / MIDDLE)), stage.between(750, 900)
    camera = Camera([[focal, 0, SIZE[0] / 2], [0, focal, SIZE[1] / 2], [0, 0, 1]], *SIZE).mounted(
        eye[2], pitch, 0
    )
    view = PlacedCamera(camera, eye, np.arctan2(-eye[1], MIDDLE))
    town = Town(stage, view, [Road(0, 0, 1, LANE), Road(MIDDLE, np.pi / 2, 1, LANE)], 90)
    town.populate = lambda: None
    empty, renderer = town.scene(), Renderer(library)
    # Vehicles are drawn over the scenery, so none of it may stand in front of them.
    empty.items = [item for item in empty.items if not item.casts_shadow or item.center[0] > MIDDLE + STOP]
    traffic, rows = Traffic(library, empty, renderer.render(empty).rgb), []

    with VideoWriter(arguments.folder / "junction.mp4", RATE) as video:
        for number, vehicles in enumerate(drive(stage, arguments.seconds)):
            shown = []
            for vehicle in vehicles:
                (place, yaw), item = vehicle.pose(), vehicle.item
                item.center = np.array([place.real, place.imag, item.size[2] / 2])
                item.rotation = about_z(yaw)
                rows.append(
                    [
                        vehicle.number,
                        item.category,
                        number / RATE,
                        *item.center[:2],
                        vehicle.speed,
                        yaw,
                        *item.size,
                    ]
                )
                if view.shows(corners(item.center[None], item.size[None], item.rotation[None])).any():
                    shown.append(item)
            video.write(traffic.picture(shown))
    site_from_camera = np.vstack([np.column_stack([view.rotation.T, eye]), [0, 0, 0, 1]])
    truth = {"K": camera.K.tolist(), "pitch_deg": pitch, "site_from_camera": site_from_camera.tolist()}
    write_file(arguments.folder / "truth.json", json.dumps(truth | {"rows": rows}))


if __name__ == "__main__":
    main()
