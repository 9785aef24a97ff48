import numpy as np
import pytest

from ovmono3d_core import Camera
from ovmono3d_core.geometry.cuboid import corners, outlines, upright_rotations
from ovmono3d_core.geometry.ground import level_axes
from ovmono3d_core.lift.size_table import read_table
from ovmono3d_core.roadside.road_sizes import named_by_size

NAMES, TABLE = read_table()
PRIORS = TABLE.rows([NAMES.index(name) for name in ("car", "motorcyclist", "bus", "traffic light")])
CAR, RIDER, BUS, SIGNAL = range(4)
POLE = Camera([[2200, 0, 960], [0, 2200, 540], [0, 0, 1]], 1920, 1080).mounted(7, 12, 2)


def box(kind, ahead, left=0.0, yaw=0.0, scale=1.0):
    size = scale * np.exp(PRIORS.log_size[kind, None])
    center = level_axes(POLE.up) @ (ahead, left, size[0, 2] / 2 - 7)
    return outlines(POLE, corners(center[None], size, upright_rotations(POLE.up, np.array([yaw]))))[0][0]


def judged(boxes, queries, camera=POLE):
    scores, names = named_by_size(
        camera, np.array(boxes), np.full(len(boxes), 0.4), np.array(queries), PRIORS
    )
    return list(zip(names.tolist(), scores.tolist(), strict=True))


def test_anything_of_about_its_usual_size_is_left_alone():
    for kind, *place in np.random.default_rng(0).uniform((0, 25, -6, 0, 0.85), (3, 200, 6, 3, 1.1), (100, 5)):
        assert judged([box(int(kind), *place)], [int(kind)]) == [(int(kind), 0.4)]


@pytest.mark.parametrize("ahead", [30, 60, 100])
def test_a_car_the_size_of_a_motorcyclist_is_one(ahead):
    assert judged([box(RIDER, ahead)], [CAR]) == [(RIDER, 0.4)]


def test_a_car_the_size_of_a_house_loses_score():
    assert judged([box(CAR, 80, scale=4)], [CAR]) == [(CAR, 0.2)]


def test_nothing_is_concluded_of_what_is_hidden_hangs_or_has_no_known_road():
    assert judged([box(RIDER, 60), box(CAR, 57)], [CAR, CAR]) == [(CAR, 0.4)] * 2
    assert judged([box(CAR, 60)], [SIGNAL]) == [(SIGNAL, 0.4)]
    assert judged([box(RIDER, 60)], [CAR], POLE.mounted(None, 12, 2)) == [(CAR, 0.4)]
