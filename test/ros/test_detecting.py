import array
import re
import zlib
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from ovmono3d.msg import Stats, TrackArray
from ovmono3d.srv import Detect
from rclpy.time import Time
from sensor_msgs.msg import CompressedImage, Image, PointCloud2
from skimage.data import stereo_motorcycle
from std_msgs.msg import Header
from vision_msgs.msg import Detection2DArray
from visualization_msgs.msg import Marker, MarkerArray

from ovmono3d_core.io.messages.detections import boxes_from_message, detections_from_message
from ovmono3d_core.io.messages.geometry import nanoseconds, xyz
from ovmono3d_core.io.messages.images import byte_array, decode_image
from ovmono3d_core.io.messages.video import VIDEO_TYPES
from ovmono3d_ros.harness import OPTICAL_FRAME
from ovmono3d_ros.messages import LATCHED, message_type

BASELINE, PRINCIPAL_POINT_GAP = 0.193001, 31.086  # Middlebury's calibration, as scikit-image gives it
ENGINE, LOWEST_BOX = (330, 200, 470, 330), (620, 200, 690, 270)


def true_depth(camera):
    return (camera.K[0, 0] * BASELINE / (stereo_motorcycle()[2] + PRINCIPAL_POINT_GAP)).astype(np.float32)


def true_center(camera, x1, y1, x2, y2):
    """The middle of a 2D box that is all on one object, at its median true depth."""
    depths = true_depth(camera)[y1:y2, x1:x2]
    ray = camera.rays(np.array([(x1 + x2) / 2, (y1 + y2) / 2]))
    return ray / ray[2] * np.median(depths[depths > 0])


def test_a_real_picture_gives_true_positions_and_prompts_change(rig):
    answer = rig.answer()
    assert answer.header.frame_id == OPTICAL_FRAME and answer.detections[0].header == answer.header

    rig.set(camera_height=1.06, camera_pitch_deg=14.5, camera_roll_deg=-0.9)  # the floor in the true depth
    found = rig.boxes()
    assert set(found.labels) == {"motorcycle"}
    truth = true_center(rig.camera, *ENGINE) + np.array([0, 0, 0.2])  # half an engine behind its surface
    assert np.linalg.norm(found.centers[0] - truth) < 0.2 * np.linalg.norm(truth)
    assert abs(found.centers[0, 2] - truth[2]) < 3 * np.sqrt(found.covariances[0, 2, 2])

    rig.set(prompts=["cardboard box", "giraffe"])
    found = rig.boxes()
    assert set(found.labels) == {"cardboard box"}
    truth = true_center(rig.camera, *LOWEST_BOX) + np.array([0, 0, 0.15])
    assert np.linalg.norm(found.centers - truth, axis=1).min() < 0.2 * np.linalg.norm(truth)


def test_the_node_gives_the_detectors_own_boxes(rig, detector):
    rig.set(camera_height=1, camera_pitch_deg=12.0)
    expected = detector(rig.rgb, rig.camera.mounted(1, 12, None), prompts=["motorcycle"])
    np.testing.assert_allclose(detections_from_message(rig.answer()).corners, expected.corners, atol=1e-6)
    rig.says("height 1.00 m, pitch 12.0 deg, roll 0.0 deg")


def test_the_cores_log_reaches_the_nodes(rig):
    assert re.search(r"\[INFO\].*ovmono3d\]: Running google/owlvit-base-patch32 on", rig.node.log)


def test_the_other_topics_show_the_same_boxes(rig, listen):
    rig.set(max_range=8, max_detections=1)
    flat, markers = listen(Detection2DArray, "detections_2d"), listen(MarkerArray, "markers")
    clouds, overlays = listen(PointCloud2, "obstacles"), listen(Image, "debug_image")
    answer = rig.answer()
    rig.client.until(lambda: all(m[-1].header == answer.header for m in (flat, clouds, overlays)))
    found = detections_from_message(answer)
    np.testing.assert_allclose(boxes_from_message(flat[-1])[0], (115, 75, 690, 450), atol=100)
    assert xyz(markers[-1].markers[1].pose.position) == tuple(found.centers[0])
    points = np.frombuffer(clouds[-1].data, np.float32).reshape(-1, 3)
    np.testing.assert_allclose(points.mean(axis=0), found.centers[0], atol=0.01)
    assert 0.002 < (decode_image(overlays[-1]) != rig.rgb).any(axis=2).mean() < 0.2


def test_markers_and_obstacles_go_when_the_camera_stops(rig, listen):
    markers, clouds = listen(MarkerArray, "markers"), listen(PointCloud2, "obstacles")
    assert len(markers[-1].markers) > 1 and clouds[-1].width
    rig.set(input_timeout=0.2)
    rig.client.until(lambda: [marker.action for marker in markers[-1].markers] == [Marker.DELETEALL])
    rig.client.until(lambda: not clouds[-1].width)


def test_encodings_change_while_running(rig, detector):
    expected = rig.boxes()
    bgra = cv2.cvtColor(rig.rgb, cv2.COLOR_RGB2BGRA)
    padded = np.pad(bgra.reshape(500, -1), ((0, 0), (0, 12)))
    found = rig.boxes(image=rig.image(encoding="bgra8", step=padded.shape[1], data=byte_array(padded)))
    assert np.array_equal(found.corners, expected.corners)
    grey = cv2.cvtColor(rig.rgb, cv2.COLOR_RGB2GRAY)
    alone = detector(np.dstack([grey] * 3), rig.camera, prompts=["motorcycle"]).centers[:, 2].min()
    assert rig.range(image=rig.image(encoding="mono8", step=741, data=byte_array(grey))) == pytest.approx(
        alone
    )

    rig.plug_in(kind=CompressedImage)
    png = CompressedImage(
        header=rig.player.header(), format="png", data=byte_array(cv2.imencode(".png", bgra)[1])
    )
    assert np.array_equal(rig.boxes(image=png).corners, expected.corners)
    png.data[16:24] = array.array("B", (9000).to_bytes(4, "big") * 2)
    png.data[29:33] = array.array("B", zlib.crc32(png.data[12:29]).to_bytes(4, "big"))
    rig.refuses("9000x9000", image=png)


def test_only_the_newest_frame_is_processed_and_stats_add_up(rig, listen):
    rig.set(input_timeout=60)  # a slow frame must not pass for a silent camera
    stats = listen(Stats, "stats")
    idle = rig.answer(period=60).header.stamp  # no frame that was sent again is still waiting
    before = rig.client.until(lambda: stats[-1].header.stamp == idle and stats[-1])
    stamps = [rig.send(rig.image(np.roll(rig.rgb, shift))) for shift in range(1, 13)]
    rig.client.until(lambda: stats[-1].header.stamp == stamps[-1])
    last = stats[-1]
    assert last.published - before.published < 8
    assert (
        last.received - before.received == last.published - before.published + last.dropped - before.dropped
    )
    assert 0 < last.inference_time < last.age
    assert {"decode", "network", "publish"} <= set(last.stages)
    assert last.backend and last.precision

    rig.client.until(lambda: rig.statuses and rig.statuses[-1].message == "active")
    values = {pair.key: pair.value for pair in rig.statuses[-1].values}
    assert (values["precision"], rig.statuses[-1].level) == (last.precision, rig.statuses[-1].OK)
    assert {"input_rate", "output_rate", "age", "dropped", "network_time"} <= values.keys()


def test_the_rate_limit(rig):
    rig.set(max_rate=1, prompts=[])
    with rig.stream(20):
        rig.client.until(lambda: len(rig.answers) >= 3)
    assert nanoseconds(rig.answers[2].header.stamp) - nanoseconds(rig.answers[0].header.stamp) > 1.5e9


def test_thresholds_sizes_and_ranges_change_while_running(rig):
    usual = rig.range()
    rig.set(sizes=["motorcycle=0.21,0.08,0.115"])
    assert rig.range() == pytest.approx(usual / 10, rel=0.3)
    rig.set(min_range=5.0)
    assert not rig.boxes()
    rig.set(min_range=0.0, prompt_thresholds=["motorcycle=0.99"])
    assert not rig.boxes()


def test_depth_is_matched_by_stamp_and_must_be_registered(rig, request):
    publisher = rig.client.node.create_publisher(Image, "depth", 5)
    request.addfinalizer(lambda: rig.client.node.destroy_publisher(publisher))
    rig.set(sync_timeout=1.0)
    alone = rig.range()
    assert rig.has_said("Going on without depth: no depth has come")

    millimetres = (true_depth(rig.camera)[::2, ::2] * 1000 * 1.3).astype(np.uint16)
    depth = rig.image(encoding="16UC1", height=250, width=371, step=742, data=byte_array(millimetres))

    def frame_with_depth(gap):
        stamp = Time(nanoseconds=rig.now()).to_msg()
        depth.header.stamp = Time(nanoseconds=nanoseconds(stamp) + int(gap * 1e9)).to_msg()
        publisher.publish(depth)
        rig.client.pause(0.3)
        return {"stamp": stamp}

    truth = true_center(rig.camera, *ENGINE)[2]
    assert rig.range(**frame_with_depth(0.01)) == pytest.approx(1.3 * truth, rel=0.2)
    assert rig.range(**frame_with_depth(-0.2)) == alone
    assert rig.has_said("over depth_tolerance")
    depth.header.frame_id = "depth_optical_frame"
    rig.refuses("the depth is in frame 'depth_optical_frame'", **frame_with_depth(0))


def test_tracks_keep_their_id_until_prompts_change_or_time_goes_back(rig, listen):
    assert rig.answer().detections[0].id == ""
    rig.set(track=True, max_range=8)
    tracks, markers = listen(TrackArray, "tracks"), listen(MarkerArray, "markers")

    def current_id(**frame):
        return rig.answer(**frame).detections[0].id

    first = current_id()
    assert not rig.boxes(image=rig.image(np.zeros_like(rig.rgb)))
    assert current_id() == first != ""
    rig.client.until(lambda: tracks[-1].tracks and len(markers[-1].markers) > 1)
    assert tracks[-1].tracks[0].id == first
    assert np.linalg.norm(xyz(tracks[-1].tracks[0].velocity)) < 0.05
    assert markers[-1].markers[-1].text == f"motorcycle #{first}\n0.0 m/s"

    rig.set(prompts=["motorcycle", "giraffe"])
    second = current_id()
    third = current_id(stamp=Time(nanoseconds=rig.now() - 60 * 10**9).to_msg())
    assert len({first, second, third}) == 3


def test_the_service_searches_a_fresh_frame_and_leaves_the_prompts(rig):
    rig.set(max_rate=0.01)  # requests are not held to it
    with rig.stream(5):
        asked_at = rig.now()
        found = rig.client.call(Detect, "detect", prompts=["cardboard box"], timeout=20.0)
        nothing = rig.client.call(Detect, "detect", prompts=["giraffe"], timeout=20.0)
    assert (found.status, nothing.status) == (found.FOUND, found.NOTHING_FOUND)
    assert set(detections_from_message(found.detections).labels) == {"cardboard box"}
    assert nanoseconds(found.detections.header.stamp) >= asked_at
    rig.set(max_rate=0)
    assert rig.labels() == {"motorcycle"}


def test_the_service_says_why_it_has_no_answer(rig):
    old = rig.player.header().stamp
    waiting = rig.client.ask(Detect, "detect", timeout=1.5)
    rig.set(score_threshold=0.2)
    assert not waiting.done()  # a waiting request holds up nothing else
    rig.send_until(lambda _: waiting.done(), period=0.3, stamp=old)
    assert waiting.result().status == Detect.Response.NO_FRESH_FRAME
    assert "s before it" in waiting.result().message

    for bad, reason in [({"prompts": ["x" * 999]}, "200 characters"), ({"timeout": float("nan")}, "timeout")]:
        response = rig.client.call(Detect, "detect", **bad)
        assert response.status == response.FAILED and reason in response.message
    with rig.stream(5):
        response = rig.client.call(Detect, "detect", frame_id="nowhere", timeout=20.0)
    assert response.status == response.FAILED and "to 'nowhere'" in response.message


def test_compressed_depth_is_used_and_a_wrong_unit_is_reported(rig, request):
    publisher = rig.client.node.create_publisher(CompressedImage, "depth", 5)
    request.addfinalizer(lambda: rig.client.node.destroy_publisher(publisher))
    rig.set(sync_timeout=1.0, max_detections=1)
    rig.client.until(publisher.get_subscription_count)
    tenths = (true_depth(rig.camera)[::2, ::2] * 10_000).astype(np.uint16)
    packed = byte_array(np.append(np.zeros(12, np.uint8), cv2.imencode(".png", tenths)[1]))

    def frame():
        header = rig.player.header()
        publisher.publish(CompressedImage(header=header, format="16UC1; compressedDepth png", data=packed))
        rig.client.pause(0.3)
        return {"stamp": header.stamp}

    rig.client.until(lambda: rig.answer(**frame()) and rig.has_said("set depth_unit"))
    rig.client.until(lambda: any("set depth_unit" in status.message for status in rig.statuses))
    rig.set(depth_unit=0.00013)
    assert rig.range(**frame()) == pytest.approx(1.3 * true_center(rig.camera, *ENGINE)[2], rel=0.2)


@pytest.mark.parametrize("type_name", ["sensor_msgs/msg/CompressedImage", *VIDEO_TYPES])
def test_a_video_that_is_joined_between_key_frames(rig, type_name):
    if (kind := message_type(type_name)) is None:
        pytest.skip(f"{type_name} is not installed")
    codec = av.CodecContext.create("libx264", "w")
    codec.width, codec.height, codec.pix_fmt, codec.time_base = 740, 500, "yuv420p", Fraction(1, 10)
    codec.options = {"preset": "ultrafast", "tune": "zerolatency", "x264-params": "keyint=4:scenecut=0"}
    picture = np.ascontiguousarray(rig.rgb[:, :740])
    packets = [bytes(codec.encode(av.VideoFrame.from_ndarray(picture, "rgb24"))[0]) for _ in range(8)]
    rig.plug_in(kind=kind, qos=10, info_qos=LATCHED)
    rig.player.infos.publish(rig.info())
    rig.client.pause(0.5)

    stamps = [Time(nanoseconds=rig.now() + number * 10**8).to_msg() for number in range(8)]
    for stamp, packet in zip(stamps[2:], packets[2:], strict=True):
        fields = {"data": array.array("B", packet), "encoding" if "FFMPEG" in type_name else "format": "h264"}
        if "foxglove" in type_name:
            rig.player.images.publish(kind(timestamp=stamp, frame_id=OPTICAL_FRAME, **fields))
        else:
            rig.player.images.publish(kind(header=Header(stamp=stamp, frame_id=OPTICAL_FRAME), **fields))
    answer = rig.client.until(lambda: rig.answer_to(stamps[-1:]))
    assert "motorcycle" in detections_from_message(answer).labels
    assert not rig.answer_to(stamps[:4])
    rig.says("video packets gave no picture")
