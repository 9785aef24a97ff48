import numpy as np
import pytest

from ovmono3d_core import Camera
from ovmono3d_core.detect.region import check_region, stands_in
from ovmono3d_core.detect.tiling import plan_views
from ovmono3d_core.detect.views import Layout
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.ground import level_axes, quarter_turns
from ovmono3d_core.modes import RoadsideMode
from ovmono3d_core.settings import DetectorSettings

LAYOUT = Layout(768, 32, 16)


@pytest.mark.parametrize(
    ("size", "count"),
    [((640, 480), 1), ((1280, 720), 1), ((1242, 375), 3), ((375, 1242), 3), ((1920, 1080), 5), ((1, 1), 1)],
)
def test_only_wide_or_large_frames_are_tiled(size, count):
    assert len(plan_views(*size, LAYOUT, 5)) == count


def test_views_cover_any_frame_in_whole_patches_and_keep_its_shape():
    rng = np.random.default_rng(0)
    for width, height, most in rng.integers((1, 1, 1), (8000, 5000, 20), (300, 3)).tolist():
        whole, *tiles = views = plan_views(width, height, LAYOUT, most)
        assert whole[:4] == (0, 0, width, height)
        assert len(views) <= most
        for view in views:
            assert 0 <= view.left < view.right <= width and 0 <= view.top < view.bottom <= height
            region = np.array([view.right - view.left, view.bottom - view.top])
            assert view.width % 32 == view.height % 32 == 0
            side = 768 if region.max() > 672 else 672
            assert view[4:] == pytest.approx(np.maximum(side * region / region.max(), 32), abs=16.01)
        for x, y in rng.uniform(0, (width, height), (20 if tiles else 0, 2)):
            assert any(tile.left <= x <= tile.right and tile.top <= y <= tile.bottom for tile in tiles)


def pole(height, pitch, roll=0.0, focal=2200.0, size=(1920, 1080)):
    matrix = [[focal, 0, size[0] / 2], [0, focal, size[1] / 2], [0, 0, 1]]
    return Camera(matrix, *size).mounted(height, pitch, roll)


def road_views(camera, **settings):
    return RoadsideMode().views(camera, quarter_turns(camera.up), LAYOUT, DetectorSettings(**settings))


def magnification(views, x, y):
    return max(
        v.width / (v.right - v.left) for v in views if v.left <= x <= v.right and v.top <= y <= v.bottom
    )


def test_road_tiles_keep_to_the_frame_the_budget_and_four_sizes():
    rng = np.random.default_rng(0)
    for height, pitch, roll, zoom in rng.uniform((1, -30, -180, 0.4), (20, 90, 180, 3), (25, 4)):
        size, most = rng.integers(8, 4000, 2).tolist(), int(rng.integers(1, 9))
        whole, *tiles = views = road_views(pole(height, pitch, roll, zoom * max(size), size), max_tiles=most)
        assert whole[:2] == (0, 0) and sorted(whole[2:4]) == sorted(size)
        assert len({view[4:] for view in views}) <= 4
        assert sum(tile.width * tile.height for tile in tiles) <= (most - 1) * 768**2
        for tile in tiles:
            assert 0 <= tile.left < tile.right <= whole.right and 0 <= tile.top < tile.bottom <= whole.bottom
            assert tile.width % 32 == tile.height % 32 == 0 and max(tile[4:]) <= 768
            stretch = tile.width / (tile.right - tile.left) * (tile.bottom - tile.top) / tile.height
            assert stretch == pytest.approx(1, abs=0.15) or min(size) < 200


@pytest.mark.parametrize("roll", [0, 8, -8])
def test_the_far_road_is_magnified_most_and_the_sky_not_at_all(roll):
    camera = pole(7, 4, roll)
    views, (ahead, left, up) = road_views(camera), level_axes(camera.up).T
    for side in (-0.35, 0, 0.35):
        far, near, sky = (
            magnification(views, *camera.project(metres * (ahead + side * left) + rise * up))
            for metres, rise in ((120, -6), (35, -6), (100, 3))
        )
        assert far > 1 and far > near and sky == 0.4


def test_no_tile_is_spent_outside_the_region_or_past_max_range():
    assert (
        max(tile.right for tile in road_views(pole(7, 12), region=(0, 0, 700, 0, 700, 1080, 0, 1080))[1:])
        < 900
    )
    assert min(tile.top for tile in road_views(pole(7, 12), max_range=40)[1:]) > 350  # 40 m is at row 460
    assert len(road_views(pole(7, -30))) == 1


def test_a_camera_on_its_side_or_of_unknown_height_gets_the_same_tiles():
    upright = road_views(pole(7, 12))
    assert road_views(pole(None, 12)) == upright
    for roll in (90, -90):
        assert np.array(road_views(pole(7, 12, roll, size=(1080, 1920)))) == pytest.approx(
            np.array(upright), abs=8
        )


@pytest.mark.parametrize("region", [(0.1, 0.9, 0.9, 0.9, 0.5, 0.2), (2000, 0, 3000, 0, 3000, 900)])
def test_a_region_that_misses_the_picture_is_refused(region):
    with pytest.raises(InputError, match="region covers nothing"):
        check_region(region, 1920, 1080)


def test_a_box_is_in_a_region_if_its_foot_is_even_on_the_border():
    boxes = np.array([[10, 0, 30, 60], [10, 0, 30, 40], [10, 60, 30, 100], [90, 60, 130, 80]], float)
    assert stands_in((0, 50, 99, 50, 99, 99, 0, 99), boxes).tolist() == [True, False, True, False]
    assert stands_in((0, 0, 9, 0, 9, 9), boxes[:0]).tolist() == []
