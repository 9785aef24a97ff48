import json
from dataclasses import replace

import numpy as np
import pytest

from ovmono3d_core import Camera, Detections
from ovmono3d_core.cli.main import main
from ovmono3d_core.io.datasets import open_dataset
from ovmono3d_core.io.messages.types import make_stored as make
from ovmono3d_core.tracking import Tracks
from ovmono3d_core.training.labelling.measuring import key_frame, varied, with_hindsight
from ovmono3d_core.training.labelling.writing import write_set

CAMERA = Camera([[100, 0, 64], [0, 100, 48], [0, 0, 1]], 128, 96)
BOXES = [[54, 38, 74, 58], [90, 30, 110, 60]]


def picture(seed):
    return (
        np.random.default_rng(seed).integers(256, size=(12, 16, 3), dtype=np.uint8).repeat(8, 0).repeat(8, 1)
    )


def seen(number, centers, measured, x=0.0, seed=None, camera=CAMERA):
    """A mug and a book, from a camera that is `x` metres to the right."""
    shape = [[0.5] * 3] * 2, [np.eye(3)] * 2
    found = Detections.without_covariance(["mug", "book"], [0.5] * 2, BOXES, centers, *shape)
    tracks = Tracks(found, [7, 8], np.zeros((2, 3)), found.covariances, np.array(measured), seconds=number)
    pose = np.eye(4) + x * np.eye(4, k=3)
    return key_frame(number, picture(number if seed is None else seed), camera, tracks, pose, None)


def test_a_later_measurement_fixes_the_range_of_earlier_boxes_unless_the_thing_has_moved():
    early = seen(0, [[0, 0, 4], [1, 0, 3]], [False, False])
    late, much_later = (
        seen(number, [[0, 0, 2], [-1, 0, 3]], [sure] * 2, 1) for number, sure in ((1, True), (9, False))
    )
    first, second, third = (frame.tracks for frame in with_hindsight([early, late, much_later]))
    assert [tracks.measured.tolist() for tracks in (first, second, third)] == [[1, 0], [1, 1], [0, 0]]
    assert first.detections.centers == pytest.approx(np.array([[0, 0, 2], [1, 0, 3]]))
    assert first.detections.sizes[:, 0] == pytest.approx([0.25, 0.5])


def test_frames_that_look_alike_or_have_no_measured_box_are_left_out():
    looks = enumerate([(0, True), (0, True), (1, False), (2, True), (2, True), (3, True)])
    frames = [
        seen(number, [[0, 0, 2], [1, 0, 3]], [sure, False], seed=seed) for number, (seed, sure) in looks
    ]
    assert [frame.number for frame in varied(frames, 10)] == [0, 3, 5]
    assert len(varied(frames, 2)) == 2


@pytest.fixture
def labels(tmp_path):
    frames = [
        (seen(number, [[0, 0, 2], [1, 0, 3]], [True, number > 0]), picture(number)) for number in range(3)
    ]
    write_set(tmp_path / "set", frames, ["mug", "book"])
    return tmp_path / "set"


def test_a_distorted_picture_is_straightened_with_its_boxes(tmp_path):
    frame = seen(0, [[0, 0, 2], [1, 0, 3]], [True, True], camera=replace(CAMERA, distortion=[-0.4, 0, 0, 0]))
    rgb = np.zeros((96, 128, 3), np.uint8)
    rgb[30:60, 90:110] = 255
    write_set(tmp_path, [(frame, rgb)], [])
    (read,) = open_dataset(tmp_path / "train.json").frames
    columns = np.flatnonzero(read.load_rgb()[45, :, 0] > 128)
    x, _, width, _ = json.loads((tmp_path / "coco.json").read_text())["annotations"][1]["bbox"]
    assert (x, x + width) == pytest.approx((columns[0], columns[-1] + 1), abs=1) and x + width > 114


def test_corrections_come_back_as_an_editor_exports_them(labels, tmp_path, capsys):
    coco = json.loads((labels / "coco.json").read_text())
    coco["images"] = [
        {"id": 10 + image["id"], "file_name": f"images\\3\\8f3a-{image['file_name']}"}
        for image in coco["images"][:2]
    ]
    coco["categories"] = [{"id": 0, "name": "cup"}, {"id": 1, "name": "book"}]
    edits = (10, 0, [55, 39, 20, 19]), (10, 1, [5, 5, 20, 20]), (11, 1, [90, 30, 20, 30])
    coco["annotations"] = [
        {"image_id": image, "category_id": kind, "bbox": box} for image, kind, box in edits
    ]
    (file := tmp_path / "result.json").write_text(json.dumps(coco, indent=2), "utf-8-sig", newline="\r\n")
    assert main(["bag", "correct", str(labels), str(file)]) == 0
    assert "1 renamed, 1 added, 2 removed, 1 kept, 1 images not in the file" in capsys.readouterr().out
    truths = [frame.truths.boxes for frame in open_dataset(labels / "corrected.json").frames]
    assert [boxes.labels for boxes in truths] == [["cup", "book"], ["book"], ["mug", "book"]]
    assert [boxes.centers[:, 2].tolist() for boxes in truths] == [[2, 0], [3], [2, 3]]
    assert main(["bag", "correct", str(labels), str(file)]) == 1


@pytest.mark.parametrize(
    "old, new, problem",
    [
        ("0000000", "x", "none of the images"),
        ('"bbox"', '"box"', "'bbox' is missing"),
        ("20.0", "0", "no area"),
    ],
)
def test_a_wrong_coco_file_is_refused(labels, tmp_path, capsys, old, new, problem):
    (file := tmp_path / "result.json").write_text((labels / "coco.json").read_text().replace(old, new))
    assert main(["bag", "correct", str(labels), str(file)]) == 1
    assert problem in capsys.readouterr().err and not (labels / "corrected.json").exists()


def test_a_bag_is_labelled_only_where_range_was_measured(motorcycle, detector, tmp_path, capsys):
    guess = detector(motorcycle.rgb, motorcycle.camera, prompts=["motorcycle"]).centers[0, 2]
    height, width = motorcycle.rgb.shape[:2]
    pixels = {"height": height, "width": width, "data": np.full(height * width, 1.2 * guess, "f4").view("u1")}
    depth = make("sensor_msgs/msg/Image", header=motorcycle.header(100), encoding="32FC1", **pixels)
    motorcycle.add("/depth", 100, depth)
    command = ["bag", "label", str(motorcycle.save()), "-o", str(tmp_path / "set"), "--prompts", "motorcycle"]
    assert main([*command, "--fixed-frame", "none"]) == 1
    assert "no object's range was measured" in capsys.readouterr().err
    assert main([*command, "--depth-topic", "/depth"]) == 0
    (frame,) = open_dataset(tmp_path / "set" / "train.json").frames
    assert frame.truths.boxes.labels[0] == "motorcycle" and frame.truths.boxes.centers[0, 2] > 1.15 * guess
    assert np.abs(frame.load_rgb().astype(int) - motorcycle.rgb).mean() < 5
    assert main([*command, "--depth-topic", "/depth"]) == 1
