import numpy as np

from ovmono3d_core.detect.views import View
from ovmono3d_core.roadside.changes import ViewCache

VIEWS = View(0, 0, 640, 320, 320, 160), View(0, 0, 320, 320, 320, 320), View(320, 0, 640, 320, 320, 320)


def test_the_network_runs_only_where_the_picture_has_changed():
    rng, cache, queries, runs = np.random.default_rng(0), ViewCache(), object(), []

    def find(rgb, views, queries):
        runs.append([VIEWS.index(view) for view in views])
        return [len(runs)] * len(views)

    def frame(level=100):
        return rng.normal(level, 5, (320, 640, 3)).astype(np.uint8)

    assert cache(find, frame(), VIEWS, queries) == cache(find, frame(), VIEWS, queries) == [1, 1, 1]
    (arrival := frame())[100:112, 500:512] = 160
    assert cache(find, arrival, VIEWS, queries)[1:] == [1, 2]
    new = object()
    assert cache(find, arrival, VIEWS, new) == [3, 3, 3]
    for level in range(100, 125, 5):  # dusk comes too slowly to show between two frames
        cache(find, frame(level), VIEWS, new)
    assert any(1 in run for run in runs[3:])
