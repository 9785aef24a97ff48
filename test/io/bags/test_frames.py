"""Pairing a bag's images with their CameraInfo, depth and TF."""

import tracemalloc
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from rosbags.rosbag2 import StoragePlugin

from ovmono3d_core import Camera
from ovmono3d_core.errors import InputError
from ovmono3d_core.io.bags.reader import COMPRESSED_IMAGE
from ovmono3d_core.io.bags.timeline import Entry, Moment, Timeline
from ovmono3d_core.io.messages.types import make_stored as make
from ovmono3d_core.io.messages.video import VIDEO_TYPES


def depth_message(recording, stamp, millimetres):
    data = np.full(48 * 64, millimetres, "<u2").view(np.uint8)
    shape = {"height": 48, "width": 64, "step": 128}
    return make("sensor_msgs/msg/Image", header=recording.header(stamp), encoding="16UC1", data=data, **shape)


def test_depth_debug_and_compressed_copies_are_not_other_cameras(recording, opened):
    recording.drive().image(100, topic="/camera/image/compressed")
    recording.image(100, topic="/ovmono3d/debug_image")
    for stamp, millimetres in ((99.97, 1000), (100.002, 2000), (100.09, 3000)):
        recording.add("/aligned", stamp + 0.1, depth_message(recording, stamp, millimetres))
    path = recording.save()
    assert [frame.load_depth for frame in opened(path).frames] == [None] * 3
    depths = [frame.load_depth for frame in opened(path, depth_topic="aligned").frames]
    assert [load and load()[0, 0] for load in depths] == [2, 3, None]


def test_depth_in_another_frame_is_reprojected_or_refused(recording, opened, caplog):
    depth = recording.drive().add("/depth/image", 100, depth_message(recording, 100, 3000))
    depth.header.frame_id = "depth_optical"

    def load(name):
        first, _, _ = opened(recording.save(name), depth_topic="depth/image").frames
        return first.load_depth()

    with pytest.raises(InputError, match="cannot be reprojected: the bag has no /depth/camera_info"):
        load("bare")
    assert "2 of 3 frames had no depth within 0.05 s" in caplog.text
    recording.info(100, topic="/depth/camera_info", frame="depth_optical")
    with pytest.raises(InputError, match="cannot be reprojected: TF does not join"):
        load("with_info")
    behind = np.eye(4)
    behind[2, 3] = -1
    recording.tf(0, "camera_optical", "depth_optical", behind, 100, "/tf_static")
    assert np.nanmin(load("with_tf")) == np.nanmax(load("again")) == 2


def test_compressed_depth_in_another_unit_and_ten_bit_images(recording, opened):
    recording.info(100)
    pixels = {"height": 48, "width": 64, "data": np.full(48 * 64, 200, "<u2").view(np.uint8)}
    image = make("sensor_msgs/msg/Image", header=recording.header(100), encoding="mono16", **pixels)
    png = np.frombuffer(bytes(12) + cv2.imencode(".png", np.full((48, 64), 8000, "u2"))[1].tobytes(), "u1")
    depth = make(COMPRESSED_IMAGE, header=image.header, format="16UC1; compressedDepth png", data=png)
    recording.add("/camera/image", 100, image)
    recording.add("/camera/depth/compressedDepth", 100, depth)
    options = {"depth_topic": "/camera/depth/compressedDepth", "depth_unit": 0.00025, "bit_depth": 10}
    (frame,) = opened(recording.save(), **options).frames
    assert (frame.load_rgb()[0, 0, 0], frame.load_depth()[0, 0]) == (50, 2)


@pytest.mark.parametrize("kind", [COMPRESSED_IMAGE, *VIDEO_TYPES])
def test_video_that_starts_between_key_frames_gives_the_rest_and_a_count(recording, opened, caplog, kind):
    recording.info(100)
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.time_base = 64, 48, "yuv420p", Fraction(1, 10)
    encoder.options = {"x264-params": "keyint=5:scenecut=0:b-adapt=0:qp=5"}  # which holds pictures back
    pictures = [av.VideoFrame.from_ndarray(np.full((48, 64, 3), 20 * n, "u1"), "rgb24") for n in range(10)]
    packets = [packet for picture in [*pictures, None] for packet in encoder.encode(picture)]
    for order, packet in enumerate(packets[3:]):
        header = recording.header(100 + packet.pts)
        fields = {"header": header, "encoding" if "FFMPEG" in kind else "format": "h264"}
        if "foxglove" in kind:
            fields = {"timestamp": header.stamp, "frame_id": header.frame_id, "format": "h264"}
        recording.add("/video", 103 + order, make(kind, data=np.frombuffer(packet, "u1"), **fields))
    frames = list(opened(recording.save()).frames)
    assert [frame.stamp // 10**9 - 100 for frame in frames] == [5, 6, 7, 8, 9]
    assert [frame.load_rgb()[9, 9, 0] for frame in frames] == pytest.approx([100, 120, 140, 160, 180], abs=3)
    assert "2 of 7 video packets on /video gave no picture" in caplog.text
    del recording.messages[3:]
    with pytest.raises(InputError, match="none of the 2 video packets"):
        list(opened(recording.save("short")).frames)


def test_several_cameras_are_named_and_each_gets_its_own_calibration(recording, opened):
    recording.drive().image(100, topic="/rear/image/compressed", frame="rear")
    with pytest.raises(InputError, match="--image-topic: /camera/image, /rear/image/compressed"):
        opened(recording.save())
    with pytest.raises(InputError, match=r"it has no /front\. Topics of type .*: /camera/image, /rear"):
        opened(recording.folder / "bag", image_topic="/front")
    with pytest.raises(InputError, match="--camera-info-topic: /camera/camera_info"):
        opened(recording.folder / "bag", image_topic="/rear/image/compressed")
    recording.info(
        100, topic="/calibration", camera=Camera([[70, 0, 32], [0, 70, 24], [0, 0, 1]], 64, 48), frame="rear"
    )
    (frame,) = opened(recording.save("both"), image_topic="rear/image/compressed").frames
    assert frame.camera.K[0, 0] == 70


def test_with_no_camera_info_a_calibration_file_is_asked_for_and_used(recording, opened, tmp_path):
    recording.image(100)
    with pytest.raises(InputError, match="--calibration-file"):
        opened(recording.save())
    (tmp_path / "camera.yaml").write_text(
        "image_width: 64\nimage_height: 48\ncamera_matrix: {data: [80, 0, 32, 0, 80, 24, 0, 0, 1]}\n"
        "distortion_coefficients: {data: []}"
    )
    (frame,) = opened(tmp_path / "bag", calibration_file=str(tmp_path / "camera.yaml")).frames
    assert frame.camera.K[0, 0] == 80


def test_camera_info_may_be_late_latched_unstamped_or_change(recording, opened):
    for stamp in (100, 130, 170, 171, 172):
        recording.image(stamp)
    for stamp, logged, focal in ((0, 120, 60), (171, 171.01, 70), (0, 171.5, 80)):
        recording.info(stamp, logged, camera=Camera([[focal, 0, 32], [0, focal, 24], [0, 0, 1]], 64, 48))
    assert [frame.camera.K[0, 0] for frame in opened(recording.save()).frames] == [60, 60, 60, 70, 80]


def test_frames_outside_tf_are_left_out_and_counted(recording, opened, caplog):
    recording.drive().image(99)
    assert len(list(opened(recording.save(), ground_frame="odom").frames)) == 3
    assert "odom -> base starts 0.970 s after" in caplog.text
    assert "1 of 4 frames" in caplog.text
    with pytest.raises(InputError, match="its frames: base, camera_optical, odom"):
        list(opened(recording.folder / "bag", ground_frame="map").frames)


def test_another_robots_tf_is_not_mixed_in(recording, opened):
    recording.drive().tf(0, "base", "camera_optical", np.eye(4), 100.05, "/other/tf_static")
    assert [frame.camera.ground[3] for frame in opened(recording.save(), ground_frame="base").frames] == [
        1.2
    ] * 3


def test_a_timeline_agrees_with_a_search_of_everything():
    rng, timeline = np.random.default_rng(0), Timeline(10**9)
    logged = np.cumsum(rng.integers(1, 10**8, 400)).tolist()
    stamps = [time - int(rng.integers(2 * 10**8)) for time in logged]
    for number, (stamp, time) in enumerate(zip(stamps, logged, strict=True)):
        timeline.add(Entry(stamp, time, number))
        asked = time - int(rng.integers(10**9))
        nearest = np.abs(np.subtract(stamps[: number + 1], asked)).argmin()
        assert timeline.nearest(Moment(asked, asked), 10) == nearest


def test_memory_does_not_grow_with_the_bag(recording, opened):
    def peak(name, seconds):
        recording.messages = []
        recording.drive(1)
        for stamp in range(101, 101 + seconds):
            recording.image(stamp)
            recording.info(stamp)
            recording.odometry(stamp, 0)
            recording.boxes("/boxes", stamp, [[5, 0, 0]] * 3)
        dataset = opened(recording.save(name, StoragePlugin.SQLITE3), truth_topic="/boxes")
        tracemalloc.start()
        try:
            assert sum(1 for _ in dataset.frames) == seconds + 1
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak("warm-up", 2)
    assert peak("long", 130) < peak("short", 30) + 100_000  # the long one holds 1 MB more
