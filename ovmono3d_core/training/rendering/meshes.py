"""Meshes on their way into the library: simplified, shaded and quantised."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from ovmono3d_core.training.rendering.library import POSITION_STEPS, TOP_CELLS, VERTEX

_CREASE_COSINE = np.cos(np.radians(40))
_ERRORS = (0.001, 0.002, 0.0035, 0.006, 0.01, 0.02)  # as shares of the mesh's longest side
_TOP_SAMPLES = 30_000


@dataclass(frozen=True)
class Part:
    """The triangles of one material, in metres. `texture` is RGBA, and `colour` runs from 0 to 1."""

    points: np.ndarray
    faces: np.ndarray
    colour: tuple[float, ...] = (1, 1, 1)
    uv: np.ndarray | None = None
    texture: np.ndarray | None = None
    glass: bool = False
    group: int = 0

    def crosses(self) -> np.ndarray:
        """Each face's normal, twice as long as its area."""
        a, b, c = self.points[self.faces.T]
        return np.cross(b - a, c - a)


@dataclass(frozen=True)
class Model:
    name: str
    category: str
    place: str
    parts: list[Part]
    credit: str = "ovmono3d"
    licence: str = "CC0-1.0"
    elevation: float = 0.0

    def bounds(self) -> np.ndarray:
        points = np.concatenate([part.points for part in self.parts])
        return np.array([points.min(axis=0), points.max(axis=0)])

    def size(self) -> np.ndarray:
        return np.ptp(self.bounds(), axis=0)

    def moved(self, move: Callable[[np.ndarray], np.ndarray]) -> "Model":
        return replace(self, parts=[replace(part, points=move(part.points)) for part in self.parts])

    def standing(self, size: np.ndarray | tuple[float, ...] | None = None) -> "Model":
        """With the middle of its base at the origin, and stretched to any size given."""
        low, high = self.bounds()
        scale = 1 if size is None else np.divide(size, np.maximum(high - low, 1e-9))
        base = np.append((low + high)[:2] / 2, low[2])
        return self.moved(lambda points: (points - base) * scale)

    def surface_points(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Points spread evenly over the surface, and the part that each lies on."""
        rng = np.random.default_rng(0)
        triangles = np.concatenate([part.points[part.faces] for part in self.parts])
        areas = np.linalg.norm(np.concatenate([part.crosses() for part in self.parts]), axis=1)
        owners = np.repeat(np.arange(len(self.parts)), [len(part.faces) for part in self.parts])
        chosen = rng.choice(len(areas), count, p=areas / areas.sum())
        return np.einsum("nk,nkd->nd", rng.dirichlet((1, 1, 1), count), triangles[chosen]), owners[chosen]


def _distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each distinct row, in order of appearance, and which of them each row is."""
    rows = np.ascontiguousarray(rows).view(np.uint8).reshape(len(rows), -1)
    _, first, which = np.unique(
        rows.view(f"V{rows.shape[1]}").ravel(), return_index=True, return_inverse=True
    )
    order = np.argsort(first)
    return first[order], np.argsort(order)[which]


def _with_faces(part: Part, faces: np.ndarray) -> Part:
    """Keeps only the points that the faces use, and each of them once."""
    used = faces.ravel()
    keys = part.points * 1e5 if part.uv is None else np.hstack([part.points * 1e5, part.uv * 1e3])
    first, which = _distinct_rows(keys[used].round().astype(np.int64))
    uv = None if part.uv is None else part.uv[used[first]]
    return replace(part, points=part.points[used[first]], uv=uv, faces=which.reshape(-1, 3))


def simplified(model: Model, budget: int) -> Model:
    """With the smallest error that brings it under `budget` triangles, or with the largest allowed."""
    import meshoptimizer

    def within(part: Part, metres: float) -> np.ndarray:
        kept = np.zeros(part.faces.size, np.uint32)
        options = meshoptimizer.SIMPLIFY_ERROR_ABSOLUTE | meshoptimizer.SIMPLIFY_PRUNE
        points = np.ascontiguousarray(part.points, np.float32)
        count = meshoptimizer.simplify(
            kept, part.faces.ravel(), points, target_index_count=0, target_error=metres, options=options
        )
        return kept[:count].reshape(-1, 3)

    parts, longest = [_with_faces(part, part.faces) for part in model.parts], model.size().max()
    for error in _ERRORS:
        faces = [within(part, float(error * longest)) for part in parts]
        if sum(map(len, faces)) <= budget:
            break
    return replace(model, parts=[_with_faces(p, f) for p, f in zip(parts, faces, strict=True) if len(f)])


def with_groups(model: Model) -> Model:
    """Marks the two opaque materials that show most from above and from the sides."""
    points, owners = model.standing((1, 1, 1)).surface_points(_TOP_SAMPLES)
    cells = ((points + np.array([0.5, 0.5, 0])) * 23.99).astype(int)
    seen = np.zeros(len(model.parts))
    for axis, sign in ((2, 1), (1, 1), (1, -1), (0, 1)):
        order = np.argsort(-sign * points[:, axis])
        across = np.delete(cells, axis, axis=1) @ (32, 1)
        _, outermost = np.unique(across.astype(np.int16)[order], return_index=True)
        seen += np.bincount(owners[order[outermost]], minlength=len(seen))
    ranks = np.argsort(np.argsort(-seen * [not part.glass for part in model.parts]))
    groups = np.where(ranks < 2, ranks + 1, 0)
    return replace(model, parts=[replace(p, group=int(g)) for p, g in zip(model.parts, groups, strict=True)])


def top_heights(model: Model) -> np.ndarray:
    points, _ = model.standing((1, 1, 1)).surface_points(_TOP_SAMPLES)
    cells = ((points[:, :2] + 0.5) * TOP_CELLS).astype(int).clip(0, TOP_CELLS - 1)
    heights = np.zeros((TOP_CELLS, TOP_CELLS))
    np.maximum.at(heights, tuple(cells.T), points[:, 2])
    return (heights * 255).round().astype(np.uint8)


def _corner_normals(part: Part) -> np.ndarray:
    """Smooth across gentle edges and sharp across creases."""
    crosses = part.crosses()
    units = crosses / np.maximum(np.linalg.norm(crosses, axis=1, keepdims=True), 1e-20)
    spots = _distinct_rows((part.points * 1e5).round().astype(np.int64))[1][part.faces.ravel()]
    corners = np.arange(len(spots))
    at = sparse.csr_matrix((np.ones(len(spots)), (corners, spots)))
    own, other = (at @ at.T).nonzero()
    smooth = np.einsum("nd,nd->n", units[own // 3], units[other // 3]) > _CREASE_COSINE
    shape = (len(spots), len(crosses))
    sums = sparse.csr_matrix((smooth.astype(float), (own, other // 3)), shape=shape) @ crosses
    return sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-20)


def quantised(model: Model, layers: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Vertices and faces. The positions fill the cuboid exactly, so a label is its instance's size."""
    low, high = model.bounds()
    pieces = []
    for part, layer in zip(model.parts, layers, strict=True):
        used = part.faces.ravel()
        corners = np.zeros(len(used), VERTEX)
        corners["position"] = (((part.points[used] - low) / (high - low) - 0.5) * POSITION_STEPS).round()
        corners["normal"] = (_corner_normals(part) * 31).round()
        if part.uv is not None:
            corners["uv"] = (part.uv[used] - np.floor(np.median(part.uv, axis=0))).clip(-1000, 1000)
        corners["colour"] = np.clip(part.colour, 0, 1) * 255
        corners["layer"], corners["group"], corners["gloss"] = layer, part.group, 255 * part.glass
        pieces.append(corners)
    corners = np.concatenate(pieces)
    first, which = _distinct_rows(corners)
    return corners[first], which.astype(np.uint16).reshape(-1, 3)
