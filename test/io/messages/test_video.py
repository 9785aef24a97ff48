from fractions import Fraction
from functools import cache

import av
import numpy as np
import pytest

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.messages.images import decode_image, image_message, image_size
from ovmono3d_core.io.messages.types import make_stored as make
from ovmono3d_core.io.messages.video import VIDEO_TYPES, VideoDecoder
from ovmono3d_core.samples import demo_frame

PHOTO = demo_frame()[0][::2, ::2]
PICTURES = [np.ascontiguousarray(PHOTO[60:156, 3 * number :][:, :128]) for number in range(24)]
KINDS = ("sensor_msgs/msg/CompressedImage", *VIDEO_TYPES)
X265 = "log-level=none:keyint=8:scenecut=0:open-gop=0:repeat-headers=1:pools=none:bframes="
# The format that a message names, the encoder, and its options. Every eighth picture is a key frame.
STREAMS = {
    "h264": ("h264", "libx264", {"x264-params": "keyint=8:scenecut=0:bframes=0"}),
    "h264 baseline": ("h264", "libx264", {"profile": "baseline", "x264-params": "keyint=8:scenecut=0"}),
    "h264 reordered": ("h264", "libx264", {"x264-params": "keyint=8:scenecut=0:b-adapt=0:cqm=jvt"}),
    "h265": ("h265", "libx265", {"x265-params": X265 + "0"}),
    "h265 reordered": ("h265", "libx265", {"x265-params": X265 + "3"}),
    "av1": ("av1", "libsvtav1", {"preset": "12", "svtav1-params": "keyint=8:pred-struct=1:lp=1"}),
    "av1 reordered": ("av1", "libsvtav1", {"preset": "12", "svtav1-params": "keyint=8:lp=1"}),
}


def encode(encoder, options, frames=(), **properties):
    """Each packet with its picture's number, in the order of sending."""
    codec = av.CodecContext.create(encoder, "w")
    codec.width, codec.height, codec.pix_fmt, codec.time_base = 128, 96, "yuv420p", Fraction(1, 10)
    codec.options, packets = {"crf": "18", **options}, []
    for name, value in properties.items():
        setattr(codec, name, value)
    for number, frame in enumerate(frames or [av.VideoFrame.from_ndarray(rgb, "rgb24") for rgb in PICTURES]):
        frame.pts = number
        packets += codec.encode(frame)
    return [(packet.pts, bytes(packet)) for packet in packets + codec.encode(None)]


@cache
def packets_of(stream):
    return encode(*STREAMS[stream][1:])


def message(kind, name, number, data):
    stamp = make("builtin_interfaces/msg/Time", sec=100 + number // 10, nanosec=number % 10 * 10**8)
    header, data = make("std_msgs/msg/Header", stamp=stamp, frame_id="eye"), np.frombuffer(data, np.uint8)
    if kind.startswith("foxglove"):
        return make(kind, timestamp=stamp, frame_id="eye", format=name, data=data)
    return make(kind, header=header, data=data, **{"encoding" if "FFMPEG" in kind else "format": name})


def play(name, packets, kind=KINDS[0]):
    """The pictures by the number that their stamps give, and the count of packets lost."""
    decoder = VideoDecoder()
    images = [image for packet in packets for image in decoder(message(kind, name, *packet))]
    images += decoder.flush()
    assert all(image.header.frame_id == "eye" for image in images)
    numbers = [(image.header.stamp.sec - 100) * 10 + image.header.stamp.nanosec // 10**8 for image in images]
    return dict(zip(numbers, map(decode_image, images), strict=True)), decoder.lost


@cache
def clean(stream):
    return play(STREAMS[stream][0], packets_of(stream))[0]


def error(rgb, number):
    return np.abs(rgb.astype(int) - PICTURES[number]).mean()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("stream", STREAMS)
def test_every_picture_comes_in_order_with_its_own_stamp(stream, kind):
    name, encoder, _ = STREAMS[stream]
    pictures, lost = play(encoder if "FFMPEG" in kind else name, packets_of(stream), kind)
    assert (list(pictures), lost) == (list(range(24)), 0)
    assert all(error(rgb, number) < 9 < error(rgb, number - 1) for number, rgb in pictures.items())


@pytest.mark.parametrize("stream", ["h264", "h264 baseline", "h265", "av1"])
def test_a_live_stream_is_not_delayed(stream, over_the_wire):
    decoder = VideoDecoder()
    for packet in packets_of(stream):
        (image,) = decoder(over_the_wire(message(KINDS[1], STREAMS[stream][0], *packet)))
        assert image_size(image) == (128, 96)


def test_the_streams_own_colour_space_and_range_are_used():
    colour = np.array([220, 40, 90])
    luma = colour @ [0.2126, 0.7152, 0.0722]  # BT.709, at full range
    yuv = luma, 128 + (colour[2] - luma) / 1.8556, 128 + (colour[0] - luma) / 1.5748
    planes = np.repeat(np.round(yuv).astype(np.uint8), [96 * 128, 24 * 128, 24 * 128]).reshape(-1, 128)
    frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
    pictures, _ = play("h264", encode("libx264", {"crf": "1"}, [frame], colorspace=1, color_range=2))
    assert np.abs(pictures[0] - colour).max() <= 3


@pytest.mark.parametrize("stream", STREAMS)
def test_a_stream_joined_late_starts_at_its_next_key_frame(stream):
    pictures, lost = play(STREAMS[stream][0], packets_of(stream)[3:])
    assert (list(pictures), lost) == (list(range(8, 24)), 5)


@pytest.mark.parametrize("stream", STREAMS)
def test_no_picture_is_smeared_whichever_packet_is_missing(stream):
    packets = packets_of(stream)
    for missing in range(16):
        pictures, lost = play(STREAMS[stream][0], packets[:missing] + packets[missing + 1 :])
        assert len(pictures) + lost == 23
        assert set(range(16, 24)) <= set(pictures)
        assert {number for number, _ in packets[:missing]} <= set(pictures)
        assert all(np.array_equal(rgb, clean(stream)[number]) for number, rgb in pictures.items()), missing


@pytest.mark.parametrize("stream", ["h264", "h265", "av1"])
def test_a_camera_that_skips_a_picture_before_its_encoder_loses_nothing(stream):
    packets = [(number + 2 * (number > 3), data) for number, data in packets_of(stream)]
    assert play(STREAMS[stream][0], packets)[1] == 0


def test_a_burst_of_losses_that_wraps_the_streams_numbers_shows_in_the_stamps():
    packets = encode("libx264", {"x264-params": "keyint=99:scenecut=0:bframes=0"})
    pictures, lost = play("h264", packets[:6] + packets[22:])
    assert (list(pictures), lost) == (list(range(6)), 2)


@pytest.mark.parametrize("stream", ["h264", "h264 reordered", "h265", "av1"])
def test_cut_and_corrupted_packets_cost_at_most_their_group_of_pictures(stream):
    rng = np.random.default_rng(0)
    for trial in range(30):
        packets, place = list(packets_of(stream)), rng.integers(16)
        number, data = packets[place]
        start = rng.integers(len(data))
        rest = rng.bytes(8) + data[start + 8 :] if trial % 2 else b""
        packets[place] = number, data[:start] + rest
        pictures, lost = play(STREAMS[stream][0], packets)
        assert 23 <= len(pictures) + lost <= 24
        assert all(np.array_equal(pictures[number], clean(stream)[number]) for number in range(16, 24))


def test_parameter_sets_may_come_in_a_message_of_their_own():
    (number, first), *rest = packets_of("h264")
    picture = first.index(b"\0\0\1\x65")
    pictures, lost = play("h264", [(number, first[:picture]), (number, first[picture:]), *rest])
    assert (len(pictures), lost) == (24, 0)


def test_a_stream_that_refreshes_without_key_frames_recovers():
    packets = encode("libx264", {"x264-params": "keyint=6:intra-refresh=1:bframes=0:ref=1"})
    pictures, _ = play("h264", packets[:3] + packets[4:])
    assert 23 in pictures and 4 not in pictures
    assert all(error(rgb, number) < 9 for number, rgb in pictures.items())


def test_whole_pictures_pass_through_and_other_codecs_are_named(header):
    for image in (image_message(make, header, PICTURES[0]), message(KINDS[0], "rgb8; jpeg", 0, b"")):
        assert VideoDecoder()(image)[0] is image
    with pytest.raises(InputError, match=r"'vp9' is not H\.264, H\.265 or AV1"):
        VideoDecoder()(message(KINDS[1], "vp9", 0, b"1"))
