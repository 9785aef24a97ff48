import re
import struct
from itertools import chain, islice

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.io.messages.camera_info import info_message
from ovmono3d_core.io.messages.depth import registered_depth, reproject
from ovmono3d_core.io.messages.images import decode_depth
from ovmono3d_core.io.messages.types import make_stored as make
from ovmono3d_core.io.messages.viewpoint import Viewpoint

SENSOR = Camera([[425, 0, 424], [0, 425, 240], [0, 0, 1]], 848, 480)


def scene_depth(camera, pose, shape):
    """A board 1 m away and 0.4 m wide, before a slanted wall. `pose` is scene_from_camera."""
    pixels = (np.indices(shape)[::-1].transpose(1, 2, 0) + 0.5) * camera.width / shape[1] - 0.5
    rays = camera.rays(pixels)
    rays, origin = (rays / rays[..., 2:]) @ pose[:3, :3].T, pose[:3, 3]
    board = (1 - origin[2]) / rays[..., 2]
    on_board = (np.abs(origin + rays * board[..., None])[..., :2] < 0.2).all(axis=-1)
    return np.where(on_board, board, (4 - origin @ (0.3, 0.1, 1)) / (rays @ (0.3, 0.1, 1))).astype(np.float32)


@pytest.mark.parametrize("distortion", [None, (-0.1, 0.02, 0, 0, 0)])
@pytest.mark.parametrize("seed", range(2))
def test_reprojected_depth_is_what_the_other_camera_would_measure(seed, distortion):
    rng, pose = np.random.default_rng(seed), np.eye(4)
    pose[:3, :3] = Rotation.from_rotvec(rng.normal(0, 0.02, 3)).as_matrix()
    pose[:3, 3] = rng.normal(0, 0.04, 3)
    camera = Camera([[910, 0, 650], [0, 910, 350], [0, 0, 1]], 1280, 720, distortion=distortion)
    depth = reproject(scene_depth(SENSOR, pose, (480, 848)), SENSOR, camera, pose)
    truth = scene_depth(camera, np.eye(4), depth.shape)
    assert depth.shape[1] / depth.shape[0] == pytest.approx(1280 / 720, rel=0.01)
    assert np.mean(np.abs(depth / truth - 1) < 0.01) > 0.96  # the rest is the board's shadow and rim
    assert np.mean(np.abs(depth[truth == 1] - 1) < 0.01) > 0.97


def test_holes_stay_holes():
    depth = np.full((480, 848), 2, np.float32)
    depth[:100], depth[100:200], depth[200:300], depth[300:400] = 0, np.nan, np.inf, -1
    pose = np.eye(4)
    pose[2, 3] = 0.5  # where a zero would land in view
    result = reproject(depth, SENSOR, SENSOR, pose)
    assert set(result[~np.isnan(result)]) == {2.5}


def rvl(pixels):
    """One value at a time, as Wilson's "Fast Lossless Depth Image Compression" describes it."""
    numbers, previous = [], 0
    for zeros, others in re.findall("(0*)(1*)", "".join(np.where(pixels.ravel(), "1", "0")))[:-1]:
        numbers.append([len(zeros), len(others)])
    values = iter(pixels[pixels > 0].tolist())
    for run in numbers:
        for value in islice(values, run[1]):
            run.append(2 * (value - previous) if value >= previous else 2 * (previous - value) - 1)
            previous = value
    digits = ""
    for number in chain(*numbers):
        *more, last = reversed(f"{number:o}")
        digits += "".join(f"{int(digit) + 8:x}" for digit in more) + last
    words = np.frombuffer(bytes.fromhex(digits + "0" * (-len(digits) % 8)), ">u4")
    return struct.pack("<II", *pixels.shape[::-1]) + words.astype("<u4").tobytes()


def packed(pixels, codec, encoding="16UC1", scale=0, offset=0):
    body = rvl(pixels) if codec == "rvl" else cv2.imencode(".png", pixels)[1].tobytes()
    data = np.frombuffer(struct.pack("<iff", 0, scale, offset) + body, np.uint8)
    return make("sensor_msgs/msg/CompressedImage", format=f"{encoding}; compressedDepth {codec}", data=data)


def random_counts(rng):
    shape = rng.integers(1, 40, 2)
    measured = rng.random(shape) < rng.random()
    return rng.integers(2 ** rng.integers(1, 17), size=shape, dtype=np.uint16) * measured


@pytest.mark.parametrize("codec", ["png", "rvl"])
def test_compressed_depth_is_lossless(codec):
    rng = np.random.default_rng(0)
    for counts in (np.zeros((3, 4), "u2"), *(random_counts(rng) for _ in range(40))):
        np.testing.assert_allclose(decode_depth(packed(counts, codec)), counts / 1000, rtol=1e-6)


@pytest.mark.parametrize("codec", ["png", "rvl", ""])
def test_compressed_floats_are_inverse_depth(codec):
    metres, scale, offset = np.array([[0.5, 2.0], [np.nan, 9.0]]), 10100, -1009  # the transport's defaults
    message = packed(np.nan_to_num(scale / metres + offset).astype("u2"), codec, "32FC1", scale, offset)
    np.testing.assert_allclose(decode_depth(message), metres, rtol=1e-3)


@pytest.mark.parametrize("codec", ["png", "rvl"])
def test_cut_or_corrupted_depth_is_refused_or_an_image(codec):
    rng, refused = np.random.default_rng(1), 0
    for trial in range(300):
        message = packed(random_counts(rng), codec)
        data, start = message.data.copy(), rng.integers(len(message.data))
        data[start : start + 4] = rng.integers(256)
        message.data = data if trial % 2 else data[:start]
        try:
            assert decode_depth(message).ndim == 2
        except InputError as error:
            assert "depth" in str(error) or "pixels" in str(error)
            refused += 1
    assert refused > 150


def test_depth_is_reprojected_by_its_own_camera_info_even_in_the_images_frame(header):
    camera = Camera([[910, 0, 650], [0, 910, 350], [0, 0, 1]], 1280, 720)
    view = Viewpoint(camera, header.frame_id, header.frame_id, None)

    def registered(sensor, shape):
        depth = scene_depth(sensor, np.eye(4), shape)
        size = {"height": shape[0], "width": shape[1], "data": depth.view(np.uint8).ravel()}
        message = make("sensor_msgs/msg/Image", header=header, encoding="32FC1", **size)
        info = info_message(make, header, sensor)
        return depth, registered_depth(message, "/depth/image", header.frame_id, view, lambda: info, None)

    _, depth = registered(SENSOR, (480, 848))
    assert np.mean(np.abs(depth / scene_depth(camera, np.eye(4), depth.shape) - 1) < 0.01) > 0.99
    assert np.array_equal(*registered(camera, (360, 640)))
