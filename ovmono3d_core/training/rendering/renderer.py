"""Draws scenes with OpenGL and no window. The library is uploaded once, and a frame is read back once."""

from dataclasses import dataclass

import cv2
import moderngl
import numpy as np

from ovmono3d_core.errors import EngineError
from ovmono3d_core.geometry.boxes2d import box_areas
from ovmono3d_core.geometry.cuboid import EDGES, corners
from ovmono3d_core.geometry.ground import level_axes
from ovmono3d_core.training.rendering import shaders
from ovmono3d_core.training.rendering.library import Library
from ovmono3d_core.training.rendering.scene import Light, PlacedCamera, Scene

_SAMPLES = 4
_SHADOW_SIDES = {"sun": 1536, "sky": 1024}
_TILE = 40  # each object's whole silhouette is drawn this small, under the picture, to measure its area
_MOST_LABELS = 255
_FAR = 2000.0


@dataclass
class Rendering:
    """`mask` is n + 1 where the item `labelled[n]` shows. `projected` and `areas` ignore what hides it."""

    rgb: np.ndarray
    mask: np.ndarray
    depth: np.ndarray  # metres
    labelled: np.ndarray
    projected: np.ndarray  # the 2D box of each cuboid, not cut to the picture
    areas: np.ndarray  # pixels of each silhouette inside the picture


def _near(view: PlacedCamera) -> float:
    return 0.04 * view.eye[2]


def _projected(view: PlacedCamera, points: np.ndarray) -> np.ndarray:
    """The 2D boxes of Nx8 corners, cut where they pass the near plane. Inside out for those behind it."""
    near, points = _near(view), view.seen(points)
    start, end = points[:, EDGES[:, 0]], points[:, EDGES[:, 1]]
    rise = end[..., 2:] - start[..., 2:]
    shares = ((near - start[..., 2:]) / np.where(rise == 0, 1, rise)).clip(0, 1)
    points = np.concatenate([points, start + shares * (end - start)], axis=1)
    pixels, ahead = view.camera.project(points), points[..., 2:] > near * 0.999
    return np.hstack([pixels.min(1, where=ahead, initial=1e9), pixels.max(1, where=ahead, initial=-1e9)])


def _perspectives(view: PlacedCamera, windows: np.ndarray) -> np.ndarray:
    """Nx4x4 matrices that each fill the viewport with a window of the picture, its top row first."""
    to_pixels = view.camera.K @ np.column_stack([view.rotation, -view.rotation @ view.eye])
    depth, near = to_pixels[2], _near(view)
    low, high = windows[:, :2, None], windows[:, 2:, None]
    matrices = np.empty((len(windows), 4, 4))
    matrices[:, :2] = (2 * to_pixels[:2] - (low + high) * depth) / (high - low)
    matrices[:, 2] = ((_FAR + near) * depth - [0, 0, 0, 2 * _FAR * near]) / (_FAR - near)
    matrices[:, 3] = depth
    return matrices


def _orthographic(light: Light, towards: np.ndarray) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, :3] = level_axes(-towards).T / light.reach * [[1], [1], [0.4]]
    matrix[:3, 3] = -matrix[:3, :3] @ light.focus
    return matrix


def _columns(matrix: np.ndarray) -> bytes:
    return matrix.T.astype(np.float32).tobytes()


class Renderer:
    def __init__(self, library: Library) -> None:
        try:
            self._gl = gl = moderngl.create_context(standalone=True, backend="egl")  # type: ignore[arg-type]
        except Exception as error:  # glcontext raises nothing narrower
            raise EngineError(
                f"OpenGL cannot be started through EGL ({error}); install libegl1 and libgl1"
            ) from None
        self.device = gl.info["GL_RENDERER"]
        self._sizes = [asset.size for asset in library.assets]
        self._counts = [faces.size for faces in library.faces]
        self._firsts = np.cumsum([0, *self._counts]).tolist()
        starts = np.cumsum([0, *map(len, library.vertices)])[:-1].tolist()
        indices = gl.buffer(
            np.concatenate([f.astype(np.uint32) + n for f, n in zip(library.faces, starts, strict=True)])
        )
        vertices = gl.buffer(np.concatenate(library.vertices).view(np.uint8))
        self._surface, self._silhouette, self._develop = (
            gl.program(source["vertex_shader"], source["fragment_shader"])
            for source in (shaders.SURFACE, shaders.SILHOUETTE, shaders.DEVELOP)
        )
        names = "position", "layer", "uv", "normal", "group", "colour", "gloss"
        self._surfaces = gl.vertex_array(
            self._surface, [(vertices, "3i2 i2 2f2 3i1 i1 3f1 f1", *names)], indices
        )
        self._silhouettes = gl.vertex_array(self._silhouette, [(vertices, "3i2 14x", "position")], indices)
        self._screen = gl.vertex_array(self._develop, [])

        for unit, name in enumerate(("textures", "photos")):
            layers = library.decoded(photos=name == "photos")
            array = gl.texture_array(layers.shape[2::-1], 4, layers)
            array.build_mipmaps()
            array.filter = gl.LINEAR_MIPMAP_LINEAR, gl.LINEAR
            array.use(unit)
            self._surface[name] = unit
        self._shadows = {}
        for unit, (name, side) in enumerate(_SHADOW_SIDES.items(), 2):
            depths = gl.depth_texture((side, side))
            depths.use(unit)
            self._surface[f"{name}_depths"] = unit
            self._shadows[name] = gl.framebuffer(depth_attachment=depths)
        self._develop["colours"], self._develop["numbers"] = 4, 5
        self._targets: dict[tuple[int, int], tuple[moderngl.Framebuffer, moderngl.Framebuffer]] = {}

    def close(self) -> None:
        self._gl.release()

    def _targets_for(self, width: int, height: int) -> tuple[moderngl.Framebuffer, moderngl.Framebuffer]:
        gl, size = self._gl, (width, height)
        if size not in self._targets:
            layers = [
                gl.texture(size, 4, samples=_SAMPLES),
                gl.texture(size, 2, samples=_SAMPLES, dtype="f4"),
            ]
            tall = height + _TILE * (_MOST_LABELS // (width // _TILE) + 1)
            self._targets[size] = (
                gl.framebuffer(layers, gl.depth_renderbuffer(size, samples=_SAMPLES)),
                gl.framebuffer(
                    [gl.renderbuffer((width, tall)), gl.renderbuffer((width, tall), 1, dtype="f4")]
                ),
            )
        return self._targets[size]

    def _draw(self, array: moderngl.VertexArray, asset: int, rows: np.ndarray) -> None:
        uniform = array.program["item"]
        uniform.write(rows[: uniform.array_length])  # type: ignore[union-attr]
        array.render(vertices=self._counts[asset], first=self._firsts[asset])

    def _light(self, light: Light, casters: list[tuple[int, np.ndarray]]) -> None:
        for name, towards in (("sun", light.sun), ("sky", np.array([0.0, 0, 1]))):
            matrix = _columns(_orthographic(light, towards))
            _write(self._silhouette, "view", matrix)
            _write(self._surface, f"{name}_view", matrix)
            self._shadows[name].use()
            self._shadows[name].clear()
            for asset, rows in casters:
                self._draw(self._silhouettes, asset, rows)
        for name in ("sun", "sun_colour", "ambient", "lamp"):
            self._surface[name] = tuple(getattr(light, name))
        self._surface["softness"] = light.sun_blur, light.sky_blur, 0.5 / light.reach, light.haze
        self._surface["bounce"] = light.bounce
        self._surface["extras"] = *light.stains, light.reflected_photo

    def render(self, scene: Scene, vignetting: float = 0.0, noise: float = 0.0) -> Rendering:
        view, light, items = scene.view, scene.light, scene.items
        width, height = view.camera.width, view.camera.height
        centers, sizes, rotations = (
            np.array([getattr(i, key) for i in items]) for key in ("center", "size", "rotation")
        )
        projected = _projected(view, corners(centers, sizes, rotations))
        windows = projected.clip(0, [width, height] * 2)
        in_view = box_areas(windows) > 0
        labelled = np.flatnonzero(in_view & [bool(item.category) for item in items])[:_MOST_LABELS]
        numbers = np.zeros(len(items), int)
        numbers[labelled] = np.arange(len(labelled)) + 1
        calls = [
            (i.asset, i.rows(n, self._sizes[i.asset])) for i, n in zip(items, numbers.tolist(), strict=True)
        ]
        nearest_first = np.argsort(np.linalg.norm(centers - view.eye, axis=1) + 1e4 * (numbers == 0))

        self._gl.enable(moderngl.DEPTH_TEST)
        casts = [
            item.casts_shadow and (shown or not item.category)
            for item, shown in zip(items, in_view, strict=True)
        ]
        self._light(light, [calls[index] for index in np.flatnonzero(casts)])
        sampled, developed = self._targets_for(width, height)
        sampled.use()
        sampled.clear()
        self._surface["eye"] = tuple(view.eye)
        _write(self._surface, "view", _columns(_perspectives(view, np.array([[0, 0, width, height]]))[0]))
        for index in nearest_first[in_view[nearest_first]]:
            self._draw(self._surfaces, *calls[index])

        self._gl.disable(moderngl.DEPTH_TEST)
        developed.use()
        developed.clear()
        developed.viewport = 0, 0, width, height
        for unit, layer in enumerate(sampled.color_attachments, 4):
            layer.use(unit)  # type: ignore[union-attr]
        self._develop["lens"] = width, height, view.camera.K[0, 0] * light.corner_blur, light.corner_blur
        self._develop["flaws"] = vignetting, noise
        self._screen.render(vertices=3)
        across = width // _TILE
        for tile, (index, matrix) in enumerate(
            zip(labelled, _perspectives(view, windows[labelled]), strict=True)
        ):
            developed.viewport = tile % across * _TILE, height + tile // across * _TILE, _TILE, _TILE
            _write(self._silhouette, "view", _columns(matrix))
            self._draw(self._silhouettes, *calls[index])

        down = len(labelled) // across + 1
        data = developed.read((0, 0, width, height + down * _TILE), components=4)
        pixels = np.frombuffer(data, np.uint8).reshape(-1, width, 4)
        tiles = pixels[height:, : across * _TILE, 0].reshape(down, _TILE, across, _TILE)
        filled = np.count_nonzero(tiles, axis=(1, 3)).ravel()[: len(labelled)] / _TILE**2
        rgb, mask = cv2.cvtColor(pixels[:height], cv2.COLOR_RGBA2RGB), pixels[:height, :, 3].copy()
        data = developed.read((0, 0, width, height), components=1, attachment=1, dtype="f4")
        depth = np.frombuffer(data, np.float32).reshape(height, width)
        return Rendering(
            rgb, mask, depth, labelled, projected[labelled], filled * box_areas(windows[labelled])
        )


def _write(program: moderngl.Program, name: str, data: bytes) -> None:
    program[name].write(data)  # type: ignore[union-attr]
