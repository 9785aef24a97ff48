import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from PIL import Image
from rosbags.rosbag2 import StoragePlugin

from ovmono3d_core import Detections, compiled
from ovmono3d_core.cli.main import main
from ovmono3d_core.errors import InputError
from ovmono3d_core.io.map_file import load_map
from ovmono3d_core.io.messages.detections import detections_2d_message, detections_from_message
from ovmono3d_core.io.messages.types import make_stored as make
from ovmono3d_core.io.messages.viewpoint import level_from_camera
from ovmono3d_core.io.video import Video


def run_detect(bag, *options):
    output = bag.parent / "out"
    return main(["bag", "detect", str(bag), "-o", str(output), "--prompts", "motorcycle", *map(str, options)])


def played(folder):
    """By topic, as Foxglove's own library decodes them from the definitions in the file."""
    messages = {}
    with (folder / "out" / "out.mcap").open("rb") as file:
        for _, channel, _, message in make_reader(file, True, [DecoderFactory()]).iter_decoded_messages():
            messages.setdefault(channel.topic, []).append(message)
    return messages


def test_the_boxes_are_the_detectors_own_in_the_target_frame(motorcycle, detector, tmp_path, capsys):
    assert run_detect(motorcycle.save(), "--target-frame", "odom", "--ground-frame", "base") == 0
    assert "motorcycle" in capsys.readouterr().out
    messages = played(tmp_path)
    results = [f"/ovmono3d/{name}" for name in ("detections", "detections_2d", "markers")]
    assert set(messages) == {"/camera/image/compressed", "/camera/camera_info", "/tf", "/tf_static", *results}

    pose = motorcycle.mount.copy()
    pose[0, 3] = 0.1
    expected = detector(motorcycle.rgb, motorcycle.camera.mounted(1.2, 0, 0)).transformed(pose)
    boxes, flat, markers = (messages[topic][1] for topic in results)
    assert (boxes.header.frame_id, flat.header.frame_id) == ("odom", "camera_optical")
    assert (boxes.header.stamp.sec, boxes.header.stamp.nanosec) == (100, 100_000_000)
    found = detections_from_message(boxes, flat)
    assert found.labels[0] == "motorcycle"
    for name in ("scores", "boxes2d", "centers", "sizes", "rotations", "covariances"):
        assert getattr(found, name) == pytest.approx(getattr(expected, name), abs=1e-6)
    assert sum(marker.ns == "boxes" for marker in markers.markers) == len(found)


def test_another_detectors_boxes_are_lifted_with_a_parameter_file(motorcycle, detector, tmp_path, caplog):
    boxes = Detections.without_covariance(
        ["1"], [0.7], [[115, 75, 690, 450]], [[0] * 3], [[1] * 3], [np.eye(3)]
    )
    for stamp in (100.1, 100.15):
        motorcycle.add("/yolo", stamp + 0.4, detections_2d_message(make, motorcycle.header(stamp), boxes))
    values = "mode: roadside, camera_height: 9, camera_pitch_deg: 12, site_frame: site, boxes_topic: yolo"
    (file := tmp_path / "pole.yaml").write_text(
        f"/**/ovmono3d: {{ros__parameters: {{{values}, max_rate: 5}}}}"
    )
    bag, options = motorcycle.save(), ("--params-file", file, "--camera-height", 1.06)
    assert run_detect(bag, *options) == 1  # the one prompt is class 0
    assert run_detect(bag, *options, "--prompts", "cat, motorcycle") == 0
    assert "does not use max_rate" in caplog.text and "1 of the 2 messages on /yolo" in caplog.text

    (message,) = played(tmp_path)["/ovmono3d/detections"]
    found, camera = detections_from_message(message), motorcycle.camera.mounted(1.06, 12, None)
    expected = detector.lift(motorcycle.rgb, camera, boxes.boxes2d, ["motorcycle"], [0.7])
    assert (message.header.frame_id, found.labels) == ("site", ["motorcycle"])
    assert found.centers == pytest.approx(expected.transformed(level_from_camera(camera)).centers)
    assert found.corners[0, :, 2].min() == pytest.approx(0, abs=1e-6)


def test_tracks_a_video_and_results_only(motorcycle, tmp_path):
    options = "--track", "--fixed-frame", "none", "--results-only", "--video", tmp_path / "out.mp4"
    assert run_detect(motorcycle.save(), *options) == 0
    messages = played(tmp_path)
    assert all(topic.startswith("/ovmono3d/") for topic in messages)
    assert [boxes.detections[0].id for boxes in messages["/ovmono3d/detections"]] == ["1", "1"]
    assert messages["/ovmono3d/tracks"][1].tracks[0].velocity.x == pytest.approx(0, abs=1e-6)
    assert len(list(Video(tmp_path / "out.mp4").read())) == 2


def test_the_output_can_be_scored_against_the_truth_that_it_carries(motorcycle, detector, tmp_path):
    found = detector(motorcycle.rgb, motorcycle.camera, prompts=["motorcycle"])[0]
    motorcycle.add("/labels", 100, motorcycle.message(100, found))
    assert run_detect(motorcycle.save(), "--target-frame", "odom") == 0
    topics = "--truth-topic", "/labels", "--prediction-topic", "/ovmono3d/detections"
    assert main(["eval", str(tmp_path / "out"), *topics, "--json", str(tmp_path / "report.json")]) == 0
    assert json.loads((tmp_path / "report.json").read_text())["ap3d"] == pytest.approx(100)


def test_a_corrupt_image_is_named_and_the_other_frames_are_kept(motorcycle, tmp_path, capsys):
    broken = motorcycle.image(100.05, topic="/camera/image/compressed", rgb=motorcycle.rgb)
    broken.data = broken.data[:5000]
    assert run_detect(motorcycle.save()) == 1
    error = capsys.readouterr().err
    assert "1 of 3 frames" in error
    assert f"{tmp_path / 'bag'}, /camera/image/compressed at 100.050 s" in error
    assert len(played(tmp_path)["/ovmono3d/detections"]) == 2


def test_a_bag_that_ends_early_is_named_and_every_frame_before_is_kept(motorcycle, tmp_path, capsys):
    motorcycle.image(120, topic="/camera/image/compressed", rgb=motorcycle.rgb)
    path = motorcycle.save(plugin=StoragePlugin.SQLITE3)
    with closing(sqlite3.connect(path / "bag.db3")) as database:
        database.executescript("DELETE FROM messages WHERE timestamp > 110e9")
    assert run_detect(path) == 1
    assert f"{path} is cut short" in capsys.readouterr().err
    assert len(played(tmp_path)["/ovmono3d/detections"]) == 2


def test_an_interrupt_leaves_a_whole_bag_of_the_frames_so_far(motorcycle, detector, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("ovmono3d_core.io.video_writer.VideoWriter.write", interrupt)
    assert run_detect(motorcycle.save(), "--video", tmp_path / "out.mp4") == 130
    assert len(played(tmp_path)["/ovmono3d/detections"]) == 1


def test_a_run_with_no_result_leaves_nothing(motorcycle, tmp_path, capsys):
    motorcycle.info(100, 100.01).k = np.zeros(9)
    motorcycle.info(100.1).k = np.zeros(9)
    assert run_detect(motorcycle.save()) == 1
    assert "not calibrated" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["bag"]


def test_no_output_may_replace_the_input(motorcycle, tmp_path):
    bag = motorcycle.save()
    before = (bag / "bag.mcap").read_bytes()
    assert run_detect(bag / "bag.mcap", "-o", bag, "--overwrite") == 1
    assert run_detect(bag, "--video", bag / "bag.mcap", "--overwrite") == 1
    assert (bag / "bag.mcap").read_bytes() == before


def test_2d_boxes_are_in_the_optical_frame_as_the_nodes_are(motorcycle, tmp_path):
    for _, _, message in motorcycle.messages[-2:]:
        message.header.frame_id = "base"
    assert run_detect(motorcycle.save(), "--optical-frame", "camera_optical") == 0
    assert played(tmp_path)["/ovmono3d/detections_2d"][0].header.frame_id == "camera_optical"


def test_a_full_disk_leaves_the_old_bag_and_says_so(motorcycle, tmp_path, capsys, files_limited_to):
    assert run_detect(bag := motorcycle.save(), "--results-only") == 0
    before, _ = (tmp_path / "out" / "out.mcap").read_bytes(), capsys.readouterr()
    with files_limited_to(50_000):
        assert run_detect(bag, "--overwrite") == 1
    printed = capsys.readouterr()
    assert "cannot write" in printed.err and "Wrote" not in printed.out
    assert (tmp_path / "out" / "out.mcap").read_bytes() == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bag", "out"]


def test_two_cameras_share_ids_and_a_map_and_a_third_that_fails_stops_only_itself(
    motorcycle, tmp_path, capsys
):
    motorcycle.messages = []
    for stamp in (99, 103):
        motorcycle.odometry(stamp, 0)
        motorcycle.tf(stamp, "map", "odom", np.eye(4) + 10 * np.eye(4, k=3))
    for name in ("front", "left", "rear"):
        motorcycle.tf(0, "base", f"{name}_optical", motorcycle.mount, 100, "/tf_static")
        info = motorcycle.info(100, topic=f"/{name}/camera_info", frame=f"{name}_optical")
        for stamp in (100, 100.5, 101):
            motorcycle.image(stamp, topic=f"/{name}/image", rgb=motorcycle.rgb, frame=f"{name}_optical")
    info.k = np.zeros(9)
    (file := tmp_path / "robot.yaml").write_text("/**: {ros__parameters: {left: {target_frame: base}}}")
    options = "--image-topic", "/front/image, /left/image, /rear/image", "--params-file", file
    outputs = "--map-file", tmp_path / "map.json", "--video", tmp_path / "seen.mp4"
    assert run_detect(motorcycle.save(), *options, *outputs, "--max-detections", 1) == 1
    assert "3 of 3 frames could not be used" in capsys.readouterr().err

    messages = played(tmp_path)
    front, left = (messages[f"/ovmono3d/{name}/detections"] for name in ("front", "left"))
    assert (front[0].header.frame_id, left[0].header.frame_id) == ("front_optical", "base")
    assert [boxes.detections[0].id for boxes in front + left] == ["1"] * 6
    assert len(messages["/tf"]) == 4
    remembered, frame = load_map(tmp_path / "map.json")
    assert (frame, remembered.objects.ids) == ("map", [1])
    expected = detections_from_message(left[-1]).centers + np.array([10, 0, 0])
    assert remembered.objects.detections.centers == pytest.approx(expected, abs=0.05)
    assert detections_from_message(*messages["/ovmono3d/map"]).centers == pytest.approx(expected, abs=0.05)
    assert np.ptp(Image.open(tmp_path / "map.png")) and (tmp_path / "seen_left.mp4").exists()


def test_the_maps_code_is_compiled_into_the_chosen_cache(tmp_path, monkeypatch, capsys):
    def objects_map(settings):
        raise InputError(f"compiling in {compiled._Locator.cache_dir}")

    monkeypatch.setattr(compiled._Locator, "cache_dir", "")
    monkeypatch.setattr("ovmono3d_core.cli.bag_detect.FramedMap", objects_map)
    (bag := tmp_path / "run.mcap").touch()
    words = ["bag", "detect", bag, "-o", tmp_path / "out", "--prompts", "mug", "--cache-dir", tmp_path]
    assert main(list(map(str, words))) == 1
    assert f"compiling in {tmp_path}" in capsys.readouterr().err
