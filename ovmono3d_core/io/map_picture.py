"""A picture of an object map from above."""

from pathlib import Path

import numpy as np
from scipy.spatial import ConvexHull

from ovmono3d_core.io.outputs import atomic_output
from ovmono3d_core.object_map import MapObjects

_MOST_NUMBERED, _MOST_IN_LEGEND = 200, 20


def write_map_picture(path: Path, objects: MapObjects, frame: str) -> None:
    """Draw each object's footprint and id on the frame's x and y axes, with a colour for each label."""
    from matplotlib import colormaps  # Matplotlib takes a second to load
    from matplotlib.collections import PolyCollection
    from matplotlib.figure import Figure

    figure, found = Figure((9, 8), layout="constrained"), objects.detections
    axes = figure.subplots()
    footprints = [
        points[ConvexHull(points, qhull_options="QJ").vertices] for points in found.corners[..., :2]
    ]
    labels, places, counts = np.unique(found.labels, return_inverse=True, return_counts=True)
    for rank, index in enumerate(np.argsort(-counts, kind="stable")):
        colour = np.array(colormaps["tab20"]((2 * rank + rank // 10) % 20)[:3])  # the ten strong ones first
        name = f" {_plain(labels[index]):.40} ({counts[index]})" if rank < _MOST_IN_LEGEND else None
        shapes = [footprints[row] for row in np.flatnonzero(places == index)]
        axes.add_collection(
            PolyCollection(shapes, facecolor=(*colour, 0.6), edgecolor=colour / 2, label=name)
        )
    for number, (x, y, _) in zip(objects.ids, found.centers, strict=True):
        if len(objects) <= _MOST_NUMBERED:
            axes.annotate(str(number), (x, y), ha="center", va="center", fontsize=8)
    axes.set(xlabel="x (m)", ylabel="y (m)", title=f"{len(objects)} objects in {_plain(frame)}")
    axes.set_aspect("equal", "datalim")
    axes.autoscale()
    axes.grid(alpha=0.3)
    if len(objects):
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    with atomic_output(path) as partial:
        figure.savefig(partial, dpi=120)


def _plain(text: str) -> str:
    return text.replace("$", r"\$")  # which would start a formula
