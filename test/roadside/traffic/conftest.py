import numpy as np
import pytest

from ovmono3d_core import Camera
from ovmono3d_core.io.messages.viewpoint import level_from_camera
from ovmono3d_core.roadside.traffic.observations import OBSERVATION
from ovmono3d_core.roadside.traffic.site import Site


@pytest.fixture
def site():
    camera = Camera([[800, 0, 480], [0, 800, 270], [0, 0, 1]], 960, 540).mounted(8, 15, 0)
    return Site(camera, level_from_camera(camera))


@pytest.fixture
def observed(site):
    """A car's noisy detections, twice a second. `place` gives its x and y at a time."""
    rng = np.random.default_rng(0)

    def rows(track, start, end, place, label=0, score=0.7):
        seconds = np.arange(start, end + 0.01, 0.5)
        centers = site.in_camera(np.array([place(t) for t in seconds]), 0.75)
        pixels = site.camera.project(centers) + rng.normal(0, 0.7, (len(seconds), 2))
        reach = 800 * 0.9 / centers[:, 2:]
        table = np.zeros(len(seconds), OBSERVATION)
        table["seconds"], table["track"], table["label"], table["score"] = seconds, track, label, score
        table["center"] = site.camera.rays(pixels) * rng.normal(30, 5, (len(seconds), 1))
        table["box"], table["size"] = np.hstack([pixels - reach, pixels + reach]), (4.4, 1.8, 1.5)
        table["followed"] = table["step"] = np.nan
        return table

    return rows
