import zlib
from io import BytesIO

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from rosbags.image.image import ENCODINGMAP

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.messages.images import decode_depth, decode_image, image_message
from ovmono3d_core.io.messages.types import make_stored
from ovmono3d_core.samples import demo_frame

RGB = np.ascontiguousarray(demo_frame()[0][150:350, 200:520])
LOSSLESS = [f"{order}{bits}" for order in ("rgb", "bgr", "rgba", "bgra") for bits in (8, 16)]
BAYER = [f"bayer_{order}{bits}" for order in ("rggb", "bggr", "gbrg", "grbg") for bits in (8, 16)]
PACKED_YUV = {"yuv422": "uyvy", "uyvy": "uyvy", "yuv422_yuy2": "yuyv", "yuyv": "yuyv"}


def samples_of(encoding):
    """The picture as a camera with this encoding would store it."""
    planes = dict(zip("rgb", np.moveaxis(RGB, 2, 0), strict=True), a=np.full_like(RGB[..., 0], 255))
    luma = RGB @ [0.299, 0.587, 0.114]
    y = 16 + luma * 219 / 255
    u, v = 128 + (planes["b"] - luma) / 1.772 * 224 / 255, 128 + (planes["r"] - luma) / 1.402 * 224 / 255
    name = encoding.removesuffix("8").removesuffix("16")
    if name in PACKED_YUV:
        pairs = (y[:, ::2], u[:, ::2], y[:, 1::2], v[:, ::2])
        pixels = np.dstack([pairs[i] for i in ((1, 0, 3, 2) if PACKED_YUV[name] == "uyvy" else range(4))])
    elif name in ("nv12", "nv21"):
        chroma = np.dstack((u, v) if name == "nv12" else (v, u))[::2, ::2]
        pixels = np.vstack([y, chroma.reshape(-1, y.shape[1])])
    elif name.startswith("bayer"):
        pixels = np.zeros_like(luma)
        for cell, colour in enumerate(name[-4:]):
            pixels[cell // 2 :: 2, cell % 2 :: 2] = planes[colour][cell // 2 :: 2, cell % 2 :: 2]
    else:
        pixels = luma if name == "mono" else np.dstack([planes[colour] for colour in name])
    pixels = pixels.round().astype(np.uint8)
    return pixels.astype(np.uint16) * 257 if encoding.endswith("16") else pixels


def raw(pixels, encoding, padding=0, shape=RGB.shape):
    rows = np.pad(
        np.ascontiguousarray(pixels).reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, padding))
    )
    return make_stored(
        "sensor_msgs/msg/Image",
        height=shape[0],
        width=shape[1],
        encoding=encoding,
        is_bigendian=int(pixels.dtype.byteorder == ">"),
        step=rows.shape[1],
        data=rows.ravel(),
    )


def compressed(data, name):
    return make_stored("sensor_msgs/msg/CompressedImage", format=name, data=np.frombuffer(data, np.uint8))


@pytest.mark.parametrize("padding", [0, 13])
@pytest.mark.parametrize("encoding", LOSSLESS)
def test_lossless_forms_are_identical(encoding, padding):
    assert np.array_equal(decode_image(raw(samples_of(encoding), encoding, padding)), RGB)


@pytest.mark.parametrize("encoding", [*BAYER, *PACKED_YUV, "nv12", "nv21"])
def test_subsampled_forms_are_close(encoding):
    error = np.abs(decode_image(raw(samples_of(encoding), encoding, 6)) - RGB.astype(int)).mean()
    assert (
        error < 6 < np.abs(RGB[..., ::-1] - RGB.astype(int)).mean() / 2
    )  # well under that of swapped channels


@pytest.mark.parametrize("encoding", ["mono8", "mono16"])
def test_grey(encoding):
    assert np.array_equal(
        decode_image(raw(samples_of(encoding), encoding)), np.dstack([samples_of("mono8")] * 3)
    )


def test_byte_order_and_rounding_of_16_bits():
    pixels = np.array([[0x0100, 0x8000, 0xFF7F]], ">u2")
    assert decode_image(raw(pixels, "mono16", shape=(1, 3)))[0, :, 0].tolist() == [1, 128, 255]


@pytest.mark.parametrize("bits", [10, 12, 14])
@pytest.mark.parametrize("encoding", ["mono16", "bgr16", "bayer_rggb16"])
def test_fewer_bits_in_16_give_the_same_picture(encoding, bits):
    full = decode_image(raw(samples_of(encoding), encoding)).astype(int)
    assert np.abs(decode_image(raw(samples_of(encoding) >> 16 - bits, encoding)) - full).max() <= 1
    dim = raw(samples_of(encoding) >> 18 - bits, encoding)
    assert np.abs(decode_image(dim, bits) - full / 4).max() <= 1.5


@pytest.mark.parametrize("white", [1, 255])
@pytest.mark.parametrize("encoding, like", [("32FC1", "mono8"), ("32FC3", "bgr8"), ("64FC4", "bgra8")])
def test_floats_give_the_same_picture(encoding, like, white):
    pixels = (samples_of(like) / 255 * white).astype(f"float{encoding[:2]}")
    assert np.array_equal(decode_image(raw(pixels, encoding)), decode_image(raw(samples_of(like), like)))


def test_a_plain_opencv_picture_is_bgr():
    assert np.array_equal(decode_image(raw(samples_of("bgr8"), "8UC3")), RGB)


def test_compressed_forms():
    png, jpeg = (cv2.imencode(suffix, samples_of("bgr8"))[1] for suffix in (".png", ".jpg"))
    assert np.array_equal(decode_image(compressed(png, "rgb8; png compressed bgr8")), RGB)
    assert np.abs(decode_image(compressed(jpeg, "jpeg")) - RGB.astype(int)).mean() < 4
    assert np.array_equal(decode_image(compressed(jpeg, "jpeg")), Image.open(BytesIO(jpeg)))
    mosaic = samples_of("bayer_grbg8")
    assert np.array_equal(
        decode_image(compressed(cv2.imencode(".png", mosaic)[1], "bayer_grbg8; png compressed ")),
        decode_image(raw(mosaic, "bayer_grbg8")),
    )
    for broken in (jpeg[: len(jpeg) // 2], b"", b"not a picture", b"\xff\xd8\xff\xd9"):
        with pytest.raises(InputError, match="cannot read the compressed image"):
            decode_image(compressed(broken, "jpeg"))


def test_a_decompression_bomb_is_refused_from_its_header():
    file = BytesIO()
    Image.new("L", (1, 1)).save(file, "PNG")
    png = bytearray(file.getvalue())
    png[16:24] = (9000).to_bytes(4, "big") * 2
    png[29:33] = zlib.crc32(png[12:29]).to_bytes(4, "big")
    with pytest.raises(InputError, match="9000x9000"):
        decode_image(compressed(png, "png"))
    jpeg = bytearray(cv2.imencode(".jpg", RGB)[1])
    sides = jpeg.index(b"\xff\xc0") + 5
    jpeg[sides : sides + 4] = (9000).to_bytes(2, "big") * 2
    with pytest.raises(InputError, match="9000x9000"):
        decode_image(compressed(jpeg, "jpeg"))


def test_depth_units_come_from_the_encoding():
    millimetres = np.array([[0, 1500], [250, 65535]], np.uint16)
    metres = (millimetres / 1000).astype(np.float32)
    np.testing.assert_allclose(decode_depth(raw(millimetres, "16UC1", 2, (2, 2))), metres)
    np.testing.assert_allclose(decode_depth(raw(metres, "32FC1", 0, (2, 2))), metres)
    np.testing.assert_allclose(decode_depth(raw(millimetres, "16UC1", 2, (2, 2)), 0.00025), metres / 4)
    with pytest.raises(InputError, match="depth encoding 'rgb8'"):
        decode_depth(raw(RGB, "rgb8"))


def test_written_images_read_back(header, over_the_wire):
    assert np.array_equal(decode_image(over_the_wire(image_message(make_stored, header, RGB[::2]))), RGB[::2])


def test_packed_yuv_of_an_odd_width_is_refused():
    with pytest.raises(InputError, match="needs an even width"):
        decode_image(
            make_stored("sensor_msgs/msg/Image", encoding="yuv422", width=5, height=4, data=np.zeros(40))
        )


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.sampled_from([*ENCODINGMAP, "", "h264", "32FC1"]),
    *[st.integers(0, 6) | st.just(2**32 - 1)] * 2,
    st.integers(0, 50),
    st.integers(0, 400),
)
def test_any_message_gives_a_picture_of_its_size_or_an_input_error(encoding, width, height, step, length):
    fields = {"encoding": encoding, "width": width, "height": height, "step": step, "data": np.zeros(length)}
    try:
        rgb = decode_image(make_stored("sensor_msgs/msg/Image", **fields))
    except InputError:
        return
    assert (rgb.shape, rgb.dtype) == ((height, width, 3), np.uint8)


@pytest.mark.parametrize("encoding", [*LOSSLESS, *BAYER, "mono8", "mono16", "yuv422"])
def test_pixels_equal_cv_bridges(encoding):
    bridge = pytest.importorskip("cv_bridge.boost.cv_bridge_boost", exc_type=ImportError)
    pixels = samples_of(encoding)
    if pixels.dtype == np.uint16:
        pixels ^= np.random.default_rng(0).integers(0, 256, pixels.shape, np.uint16)
    if encoding in PACKED_YUV:
        pixels = pixels.reshape(*RGB.shape[:2], 2)
    assert np.array_equal(decode_image(raw(pixels, encoding)), bridge.cvtColor2(pixels, encoding, "rgb8"))
