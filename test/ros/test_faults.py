import array
import itertools
from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml
from builtin_interfaces.msg import Time
from ovmono3d.msg import Stats
from rclpy.qos import qos_profile_sensor_data

from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.intrinsics import check_intrinsics
from ovmono3d_core.io.messages.geometry import nanoseconds
from ovmono3d_ros.messages import LATCHED


def zoomed(camera, factor):
    return replace(camera, K=camera.K * [[factor, 1, 1], [1, factor, 1], [1, 1, 1]])


def test_a_silent_camera_is_named_with_its_qos(rig):
    rig.set(input_timeout=0.2)
    rig.says("/image (reliable, volatile), published by")
    assert rig.has_said("/client (sensor_msgs/msg/Image, reliable, volatile)")
    rig.unplug()
    rig.says("/image, which has no publisher")
    rig.plug_in()
    assert rig.labels() == {"motorcycle"}


def test_the_camera_changes_its_qos(rig):
    rig.plug_in(qos=qos_profile_sensor_data, info_qos=qos_profile_sensor_data)
    small = rig.image(
        cv2.resize(rig.rgb, (185, 125), interpolation=cv2.INTER_AREA)
    )  # best effort loses large ones
    assert rig.answer(image=small, period=0.5)
    rig.plug_in()
    assert rig.labels() == {"motorcycle"}


def test_resolution_and_intrinsics_change(rig, detector):
    usual = rig.range()
    small = cv2.resize(rig.rgb, (556, 375))
    camera = Camera(rig.camera.K * [[556 / 741], [375 / 500], [1]], 556, 375)
    expected = detector(small, camera, prompts=["motorcycle"]).centers[:, 2].min()
    assert rig.range(image=rig.image(small)) == pytest.approx(expected)
    assert rig.range(info=rig.info(zoomed(rig.camera, 2))) > 1.6 * usual
    rig.refuses("another aspect ratio", image=rig.image(rig.rgb[:400]))


@pytest.mark.parametrize("past_the_timeout", [False, True])
def test_an_image_waits_for_its_own_camera_info(rig, past_the_timeout):
    rig.set(sync_timeout=1.0)
    usual = rig.range(period=60)
    assert rig.range(period=60) == usual
    rig.forget()
    late = rig.info(zoomed(rig.camera, 2))
    late.header.stamp = rig.send(info=False)
    rig.client.pause(0.2)
    if past_the_timeout:
        rig.says("its CameraInfo did not come")
    rig.player.infos.publish(late)
    answer = rig.client.until(lambda: rig.answer_to([late.header.stamp]))
    assert answer.detections[0].bbox.center.position.z > 1.6 * usual


def test_an_image_whose_camera_info_is_lost_is_skipped(rig):
    rig.set(sync_timeout=1.0)
    usual = rig.range()
    assert rig.range() == usual
    rig.set(sync_timeout=0.1, input_timeout=60)  # so that the error stands until /diagnostics has shown it
    rig.refuses("its CameraInfo did not come", info=False, period=30)
    assert rig.range(info=False) == usual  # the driver has stopped sending it, so the last one stands


def test_a_restarted_camera_does_not_inherit_the_old_intrinsics(rig):
    usual = rig.range()
    rig.plug_in()
    rig.refuses("waiting for CameraInfo on", info=False)

    rig.plug_in(info_qos=LATCHED)
    rig.player.infos.publish(rig.info(zoomed(rig.camera, 2)))
    assert rig.range(info=False) == rig.range(info=False) > 1.6 * usual


def test_a_calibration_file_replaces_camera_info(rig, tmp_path):
    expected = rig.range(info=rig.info(zoomed(rig.camera, 1.5)))
    values = {
        "image_width": 741,
        "image_height": 500,
        "camera_matrix": {"data": zoomed(rig.camera, 1.5).K.ravel().tolist()},
        "distortion_coefficients": {"data": []},
    }
    (path := tmp_path / "camera.yaml").write_text(yaml.safe_dump(values))
    rig.set(calibration_file=str(path))
    assert rig.range(info=rig.info(k=np.zeros(9))) == expected


@pytest.mark.parametrize(
    ("image", "info", "reason"),
    [
        ({}, {"k": np.zeros(9)}, "the camera is not calibrated"),
        ({}, {"k": np.full(9, np.nan)}, "K is not finite"),
        ({"data": array.array("B", bytes(1000))}, {}, "image is corrupt"),
        ({"width": 0, "height": 0, "data": array.array("B")}, {}, "the image is 0x0"),
        ({"encoding": "h264"}, {}, "encoding 'h264' is not one of"),
    ],
)
def test_a_bad_frame_gives_one_error_and_no_boxes(rig, image, info, reason):
    for _ in range(3):
        rig.refuses(reason, image=rig.image(**image), info=rig.info(**info))
    rig.client.until(lambda: any(reason in s.message and s.level == s.ERROR for s in rig.statuses))
    assert rig.log.count(reason) == 1
    assert rig.labels() == {"motorcycle"}


@pytest.mark.parametrize(("width", "height"), [(741, 500), (1, 1), (7680, 4320)])
def test_black_frames_of_any_size_give_an_empty_array(rig, width, height):
    rig.set(sync_timeout=1.0)  # CameraInfo queues behind a huge image
    image = rig.image(width=width, height=height, step=width, encoding="mono8")
    image.data = array.array("B", bytes(width * height))
    camera = Camera([[width, 0, width / 2], [0, width, height / 2], [0, 0, 1]], width, height)
    assert not rig.boxes(image=image, info=rig.info(camera), period=10)


def test_stamps_that_are_zero_or_go_back(rig):
    rig.set(track=True)
    for stamp in (Time(sec=100), Time(sec=50), Time(), Time()):
        assert rig.labels(stamp=stamp) == {"motorcycle"}
    rig.says("Is use_sim_time right?")
    rig.says("Images have no stamp")


def test_a_camera_that_is_upside_down_or_looks_straight_down(rig):
    rig.set(camera_roll_deg=0, camera_pitch_deg=0)  # the range depends on whether gravity is known
    upright = rig.boxes()
    rig.set(camera_roll_deg=180)
    matrix = rig.camera.K.copy()
    matrix[:2, 2] = (741, 500) - matrix[:2, 2]
    found = rig.boxes(image=rig.image(rig.rgb[::-1, ::-1]), info=rig.info(replace(rig.camera, K=matrix)))
    assert np.linalg.norm(found.centers[0] * (-1, -1, 1) - upright.centers[0]) < 0.5
    np.testing.assert_allclose(found.rotations[0, :, 2], (0, 1, 0), atol=1e-6)

    rig.set(camera_roll_deg=0, camera_pitch_deg=90, camera_height=3)
    found = rig.boxes()
    # Seen side-on from straight above, it may be taken to lie on its side. One axis is vertical either way.
    np.testing.assert_allclose(np.abs(found.rotations[0, 2]).max(), 1, atol=1e-6)


def test_a_body_frame_name_is_questioned_and_optical_frame_overrides_it(rig):
    assert rig.answer(image=rig.image(frame_id="camera_link")).header.frame_id == "camera_link"
    rig.says("is named like a body frame")
    rig.set(optical_frame="lens")
    assert rig.answer(image=rig.image(frame_id="camera_link")).header.frame_id == "lens"


def test_a_missing_transform_is_named(rig):
    rig.set(target_frame="nowhere", tf_timeout=0.05)
    rig.refuses("no transform from 'camera_optical_frame' to 'nowhere'")


def test_no_prompts(rig):
    rig.set(prompts=[])
    assert not rig.boxes()
    rig.says("No prompts")


def test_prompts_change_20_times_a_second_and_no_box_is_stale(rig, listen):
    stats = listen(Stats, "stats")
    rig.answers.clear()
    spellings = ["Motorcycle", "MOTORCYCLE", "motorCycle", "MotorCycle"]
    replaced_at = {}  # a little after each spelling went out of force
    with rig.stream(10):
        previous = "motorcycle"
        for number in range(40):
            prompt = spellings[number % 4].replace("r", "r" + "_" * (1 + number // 4))
            rig.set(prompts=[prompt], score_threshold=0.02)
            replaced_at[previous], previous = rig.now(), prompt
            rig.client.pause(0.05)
    during = list(rig.answers)
    assert rig.labels() == {previous}
    for answer in during:
        label = answer.detections[0].results[0].hypothesis.class_id
        # Stats follow the detections under the same lock, so their time bounds that of publication.
        age = next(message.age for message in stats if message.header.stamp == answer.header.stamp)
        assert nanoseconds(answer.header.stamp) + age * 1e9 < replaced_at.get(label, np.inf)


def stands(rig, text):
    return rig.statuses and text in rig.statuses[-1].message


def test_a_frozen_picture_and_a_frozen_stamp_are_reported_until_they_move(rig):
    rig.set(prompts=[], input_timeout=0.6)
    shifts, stamp = itertools.count(1), None

    def play(until, moving):
        def send():
            rig.send(rig.image(np.roll(rig.rgb, next(shifts) if moving else 0)), stamp=stamp)

        timer = rig.client.node.create_timer(0.1, send)
        rig.client.until(until)
        rig.client.node.destroy_timer(timer)

    play(lambda: stands(rig, "The picture has not changed"), moving=False)
    stamp = rig.player.header().stamp
    play(lambda: stands(rig, "stamp has not advanced") and not stands(rig, "The picture"), moving=True)
    assert "stamp has not advanced" in rig.log
    stamp = None
    play(lambda: not stands(rig, "stuck") and not stands(rig, "No image"), moving=True)


def test_implausible_intrinsics_stand_in_the_diagnostics(rig):
    camera = zoomed(rig.camera, 0.1)
    warning = check_intrinsics(camera)
    rig.send_until(lambda _: stands(rig, warning), info=rig.info(camera))
    rig.send_until(lambda _: not stands(rig, warning))
