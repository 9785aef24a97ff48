import numpy as np
import pytest

from ovmono3d_core.detections import Detections
from ovmono3d_core.errors import InputError
from ovmono3d_core.roadside.traffic.counting import CountSettings, LineCounter, on_the_road, zones_visited
from ovmono3d_core.tracking import Tracks

LINE = {"stop": np.array([[30.0, -4], [30, 4]])}


def path(xs, y=0.0):
    return np.column_stack([xs, np.full(len(xs), y), np.arange(len(xs)), np.full(len(xs), 5.0)])


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        (path([20, 28, 36]), [("forward", 1.25)]),
        (path([36, 28]), [("backward", 0.75)]),
        (path([20, 36], y=4.5), []),
        (path([20, 29.5, 30.5, 29.5, 30.5, 29.5]), []),
        (path([20, 29.5, 30.5, 29.5, 30.5, 40]), [("forward", 3.5)]),
        (path([29.5, 30.5, 40]), [("forward", 0.5)]),
        (path([25, 35, 25, 35]), [("forward", 0.5), ("backward", 1.5)]),
    ],
)
def test_a_crossing_counts_once_at_its_time(samples, expected):
    assert [(c.direction, c.seconds) for c in LineCounter(LINE).of_path(1, "car", samples)] == expected


def test_live_tracks_and_whole_paths_count_alike():
    rng, counter, count = np.random.default_rng(0), LineCounter(LINE), 40
    ways = rng.normal(0, 1, (60, count, 3)).cumsum(axis=0) + np.array([30, 0, 0])
    shapes, live = (np.ones((count, 3)), np.tile(np.eye(3), (count, 1, 1))), []
    for seconds, centers in enumerate(ways):
        found = Detections.without_covariance(
            ["car"] * count, np.ones(count), np.ones((count, 4)), centers, *shapes
        )
        live += counter.update(
            Tracks(found, list(range(count)), np.zeros((count, 3)), shapes[1], seconds=seconds)
        )
    samples = [np.column_stack([ways[:, n, :2], range(60), np.zeros(60)]) for n in range(count)]
    assert len(live) > 15
    assert sorted(live) == sorted(c for n in range(count) for c in counter.of_path(n, "car", samples[n]))


def test_zones_in_map_coordinates():
    square = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) + np.array([500_000.0, 4_410_000])
    places = square[0] + [(-1, 0.5), (0.1, 0.1), (1.1, 0.5), (0.9, 0.9), (2.1, 0.1)]
    assert zones_visited({"west": square, "east": square + np.array([2, 0])}, places) == [
        ("west", 1),
        ("east", 4),
    ]


@pytest.mark.parametrize(
    ("line", "in_metres", "cause"),
    [
        ((100, 10, 400, 400), False, "horizon"),
        ((0.1, 0.8, 0.9, 0.8), False, "not in the pixels"),
        ((100, 900, 1800, 900), False, "not in the pixels"),
        ((100, 400, 500, 400), True, "out of the camera's view"),
        ((100, 400, 100, 400), False, "two different points"),
    ],
)
def test_a_line_that_cannot_be_is_refused(site, line, in_metres, cause):
    with pytest.raises(InputError, match=cause):
        on_the_road(CountSettings(lines={"a": line}).lines, in_metres, site)
