from io import BytesIO

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from ovmono3d_core.detections import Detections
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.io.images import read_depth, read_photo, read_rgb, write_rgb
from ovmono3d_core.io.orientation import Orientation
from ovmono3d_core.io.pixels import depth_warning, to_uint8

RGB = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pnm"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("grey", [False, True])
def test_any_bit_depth_gives_the_same_picture(tmp_path, suffix, bits, grey):
    rgb = RGB[..., :1].repeat(3, axis=2) if grey else RGB
    stored = (rgb[..., 0] if grey else rgb[..., ::-1]).astype(np.uint16) << bits - 8
    cv2.imwrite(str(path := tmp_path / f"deep{suffix}"), stored)
    np.testing.assert_allclose(read_rgb(path), rgb, atol=1)


@pytest.mark.parametrize("white", [1, 255, 4095])
@pytest.mark.parametrize("grey", [False, True])
def test_floats_give_the_same_picture(tmp_path, white, grey):
    rgb = RGB[..., :1].repeat(3, axis=2) if grey else RGB
    stored = (rgb[..., 0] if grey else rgb[..., ::-1]).astype(np.float32) * white / 255
    cv2.imwrite(str(path := tmp_path / "float.tif"), stored, [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    np.testing.assert_allclose(read_rgb(path), rgb, atol=1)


def test_a_stated_bit_depth_keeps_a_dark_picture_dark():
    assert to_uint8(np.full((2, 2), 1000, np.uint16), 12).max() == 62
    assert to_uint8(np.array([[np.nan, -1, 0.2, np.inf]])).tolist() == [[0, 0, 51, 0]]


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("tag", range(1, 9))
def test_a_photo_is_turned_as_a_viewer_shows_it(tmp_path, tag, suffix):
    (image := Image.fromarray(RGB)).getexif()[274] = tag
    image.save(path := tmp_path / f"photo{suffix}", exif=image.getexif())
    stored, orientation = read_photo(path)
    assert np.array_equal(stored, RGB)
    assert np.array_equal(orientation.turn(stored), ImageOps.exif_transpose(image))


@pytest.mark.parametrize("tag", range(1, 9))
def test_a_turned_camera_sees_each_pixel_along_the_same_ray(tag):
    lens = (-0.2, 0.05, 0.01, -0.02, 0, 0, 0, 0, 0.01, 0.002, -0.02, 0.003, 0.004, -0.007)
    camera = Camera([[40, 0, 14], [0, 44, 13], [0, 0, 1]], 32, 24, distortion=lens)
    orientation = Orientation.from_exif(tag)
    rays = orientation.turn(camera.rays(np.indices((32, 24)).T))
    rays[..., :2] = rays[..., [1, 0] if orientation.swap else [0, 1]] * np.where(orientation[1:], -1, 1)
    turned = orientation.turn_camera(camera)
    np.testing.assert_allclose(turned.project(rays), np.indices((turned.width, turned.height)).T, atol=0.01)


def test_depth_in_any_unit(tmp_path):
    cv2.imwrite(str(path := tmp_path / "depth.png"), np.full((4, 4), 10_000, np.uint16))
    assert (read_depth(path)[0, 0], read_depth(path, 0.00025)[0, 0]) == (10, 2.5)
    write_rgb(path, RGB)
    with pytest.raises(InputError, match="not a depth image"):
        read_depth(path)


@pytest.mark.parametrize(
    ("factor", "words"), [(1.3, None), (4, "4.0 times farther"), (0.001, "times nearer")]
)
def test_depth_in_another_unit_is_noticed(factor, words):
    camera, boxes = Camera([[40, 0, 16], [0, 40, 12], [0, 0, 1]], 32, 24), np.array([[0, 0, 10, 10.0]] * 3)
    shapes = np.tile([0, 0, 2.0], (3, 1)), np.ones((3, 3)), np.tile(np.eye(3), (3, 1, 1))
    found = Detections.without_covariance(["box"] * 3, np.ones(3), boxes, *shapes)
    warning = depth_warning(found, np.full((12, 16), 2.0 * factor), camera)
    assert words in warning if words else warning is None


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [".jpg", ".png", ".tif", ".webp", ".bmp", "16.png", "16.tif"])
def test_a_cut_or_corrupted_picture_is_read_or_refused(kind):
    whole = cv2.imencode(kind.removeprefix("16"), RGB.astype(np.uint16) if "16" in kind else RGB)[1]
    rng, refused = np.random.default_rng(1), 0
    for trial in range(60):
        data = whole[: rng.integers(1, len(whole))].copy() if trial % 2 else whole.copy()
        data.flat[rng.integers(-min(len(data), 150), min(len(data), 150), 3)] = rng.integers(0, 256, 3)
        try:
            rgb = read_rgb(BytesIO(data.tobytes()), "it")
            assert rgb.dtype == np.uint8 and rgb.shape[2] == 3
        except InputError as error:
            refused += 1
            assert "BytesIO" not in str(error)
    assert refused > 10
