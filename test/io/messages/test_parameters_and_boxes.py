import numpy as np
import pytest

from ovmono3d_core import Camera, Detections
from ovmono3d_core.errors import InputError
from ovmono3d_core.io.messages.detections import boxes_from_message, detections_2d_message
from ovmono3d_core.io.messages.lifting import lift_message
from ovmono3d_core.io.messages.types import make_stored
from ovmono3d_core.io.messages.viewpoint import Viewpoint
from ovmono3d_core.io.parameters import read_parameter_file

VIEW = Viewpoint(
    Camera([[50, 0, 32], [0, 50, 24], [0, 0, 1]], 64, 48), "camera_optical", "camera_optical", None
)
RGB = np.zeros((48, 64, 3), np.uint8)


def message(header, *rows):
    labels, scores, boxes = zip(*rows, strict=True) if rows else ((), (), ())
    ones, turns = np.ones((len(rows), 3)), np.tile(np.eye(3), (len(rows), 1, 1))
    found = Detections.without_covariance(labels, scores, boxes, ones, ones, turns)
    return detections_2d_message(make_stored, header, found)


def test_boxes_come_best_first_within_the_region_and_the_ranges(detector, header):
    detector.configure(prompts=["cup", "chair"], region=(0, 0, 50, 0, 50, 48, 0, 48), max_range=20)
    rows = [("1", 0.01, (5, 5, 25, 30)), ("sofa", 0.9, (9, 9, 40, 30)), ("flat", 1, (9, 9, 9, 30))]
    rows += [("chair", 1, (50, 5, 60, 30)), ("bus", 1, (20, 20, 22, 22))]
    assert lift_message(detector, message(header, *rows), "", RGB, VIEW, None).labels == ["sofa", "chair"]
    assert not lift_message(detector, message(header), "", RGB, VIEW, None)


@pytest.mark.parametrize(
    ("label", "box", "frame", "reason"),
    [
        ("7", (5, 5, 9, 9), "", "set prompts to the other detector's class names"),
        (" ", (5, 5, 9, 9), "", "class_id"),
        ("cup", (99, 5, 120, 9), "", "covers nothing of the image"),
        ("cup", (5, 5, 9, 9), "rear_camera", "in frame 'rear_camera'"),
    ],
)
def test_boxes_that_cannot_be_lifted(detector, header, label, box, frame, reason):
    header.frame_id = frame
    with pytest.raises(InputError, match=reason):
        lift_message(detector, message(header, (label, 1, box)), "camera_optical", RGB, VIEW, None)


def test_a_turned_box_gives_the_upright_one_around_it(header):
    turned = message(header, ("cup", 1, (0, 8, 20, 12)))
    turned.detections[0].bbox.center.theta = np.pi / 2
    assert boxes_from_message(turned)[0] == pytest.approx((8, 0, 12, 20))


def test_a_parameter_file_gives_this_nodes_values_as_text(tmp_path):
    sections = {"/**": "a: 1, b: 2", "/rviz": "a: 3", "/pole/ovmono3d": "b: [no, 4]"}
    text = "".join(f"{name}:\r\n  ros__parameters: {{{values}}}\r\n" for name, values in sections.items())
    (path := tmp_path / "pole.yaml").write_text(text, encoding="utf-8-sig")
    assert read_parameter_file(path) == {"a": "1", "b": ["no", "4"]}
    for bad, reason in [
        ("a: [", "not valid"),
        ("a: 1", "no parameters"),
        (text.replace("rviz", "ovmono3d"), "several"),
    ]:
        path.write_text(bad)
        with pytest.raises(InputError, match=f"pole.yaml.*{reason}"):
            read_parameter_file(path)
