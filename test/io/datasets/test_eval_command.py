"""`ovmono3d eval` from end to end, on the small datasets of this folder's fixtures."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from rosbags.rosbag2 import Reader, Writer
from rosbags.typesys import Stores, get_typestore

from ovmono3d_core import samples
from ovmono3d_core.cli.main import main
from ovmono3d_core.io.datasets import open_dataset
from ovmono3d_core.io.datasets.predictions import omni3d_writer

SHARED = Path(__file__).parents[4] / "shared" / "data"
FIGURES = "ap3d", "ap2d", "ar3d", "found", "center_error", "false_per_frame", "inside_ellipsoid"


@pytest.fixture
def evaluate(tmp_path, replaying):
    def report(*words, status=0):
        output = tmp_path / "report.json"
        output.unlink(missing_ok=True)
        assert main(["eval", *map(str, words), "--json", str(output)]) == status
        return json.loads(output.read_text()) if output.exists() else None

    return report


def figures(report):
    return pytest.approx([report[key] for key in FIGURES], abs=1e-3)


def write_truths(path, output, shift=0.0):
    dataset, rng = open_dataset(path), np.random.default_rng(0)
    with omni3d_writer(output, dataset) as write:
        for frame in dataset.frames:
            boxes = frame.truths.boxes[:]
            boxes.centers[:] += rng.normal(0, shift, boxes.centers.shape)
            boxes.scores[:] -= shift * rng.random(len(boxes))
            write(frame, boxes)
    return output


def test_truth_against_itself(kitti, evaluate, capsys, tmp_path):
    report = evaluate(
        kitti, "--predictions", kitti / "training/label_2", "--save-predictions", tmp_path / "p.json"
    )
    assert (report["ap3d"], report["per_category"]["car"]["ap3d"], report["protocol"]) == (
        100,
        100,
        "as predicted",
    )
    assert report["data"]["frames_scored"] == 3 and report["kitti"][0]["class"] == "car"
    assert "100.0" in capsys.readouterr().out
    assert evaluate(kitti, "--predictions", tmp_path / "p.json", "--prompts", "Car")[
        "per_category"
    ].keys() == {"Car"}


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs the labelled data in ../shared/data")
@pytest.mark.parametrize("name", ["kitti", "indoor", "rgbd", "dair_v2x_i", "rope3d", "tabletop"])
def test_real_truth_against_itself(name, evaluate, tmp_path):
    report = evaluate(SHARED / name, "--predictions", write_truths(SHARED / name, tmp_path / "truths.json"))
    assert [report[key] for key in ("ap3d", "ap2d", "ar3d", "found")] == pytest.approx([100] * 4)


def test_a_converted_bag_scores_as_its_dataset(rope3d, evaluate, tmp_path):
    assert main(["bag", "convert", str(rope3d), "-o", str(tmp_path / "bag")]) == 0
    shifted = write_truths(rope3d, tmp_path / "shifted.json", shift=0.5)
    direct, as_bag = (evaluate(path, "--predictions", shifted) for path in (rope3d, tmp_path / "bag"))
    assert 0 < direct["ap3d"] < 100 and figures(direct) == [as_bag[key] for key in FIGURES]
    assert as_bag["kitti"] == direct["kitti"]
    assert (
        evaluate(tmp_path / "bag", "--truth-topic", "/truth", "--prediction-topic", "/truth")["ap3d"] == 100
    )


@pytest.mark.parametrize(
    ("victim", "cause"), [("image_2/000003.png", "cannot read"), ("label_2/000003.txt", "line 1")]
)
def test_results_so_far_are_kept(kitti, evaluate, capsys, tmp_path, victim, cause):
    truths = write_truths(kitti, tmp_path / "truths.json")
    (kitti / "training" / victim).write_text("broken")
    report = evaluate(kitti, "--predictions", truths, "--save-predictions", tmp_path / "kept.json", status=1)
    assert (report["ap3d"], report["data"]["frames_scored"]) == (100, 2)
    assert victim in report["stopped_by"] and cause in report["stopped_by"]
    assert len(json.loads((tmp_path / "kept.json").read_text())) == 4
    assert "INCOMPLETE" in capsys.readouterr().out


def test_nothing_is_overwritten_unasked(kitti, tmp_path, capsys):
    truths, precious = write_truths(kitti, tmp_path / "truths.json"), tmp_path / "precious.json"
    precious.write_text("mine")
    command = ["eval", str(kitti), "--predictions", str(truths)]
    assert main([*command, "--json", str(precious)]) == 1 and precious.read_text() == "mine"
    assert main([*command, "--save-kitti", str(kitti / "training/label_2")]) == 1
    assert main([*command, "--json", str(truths), "--overwrite"]) == 1
    assert main([*command, "--json", str(precious), "--overwrite"]) == 0 and "ap3d" in precious.read_text()


def test_predictions_for_other_images_are_refused(kitti, omni3d, evaluate, capsys, tmp_path):
    report = evaluate(kitti, "--predictions", write_truths(omni3d(), tmp_path / "other.json"), status=1)
    assert "is for none of the images" in capsys.readouterr().err
    assert report["stopped_by"]


def test_options_for_bags_are_refused_elsewhere(kitti, evaluate, capsys):
    evaluate(kitti, "--truth-topic", "/truth", status=1)
    assert "--truth-topic is for bags" in capsys.readouterr().err


def test_pictures_and_overlay(omni3d, evaluate, tmp_path):
    path = omni3d({"category_name": r"$\bad$"}, id="../7", file_path="SUNRGBD/a.png")
    path.write_text(path.read_text().replace('"image_id": 7', '"image_id": "../7"'))
    (tmp_path / "none.json").write_text("[]")
    evaluate(path, "--predictions", tmp_path / "none.json", "--pictures", tmp_path / "pictures")
    names = {file.name for file in (tmp_path / "pictures").iterdir()}
    assert names == {"precision_recall.png", "error_by_range.png", "worst_1_a.jpg"}

    assert main(["eval", str(path), "--overlay", str(tmp_path / "overlay")]) == 0
    picture = np.asarray(Image.open(tmp_path / "overlay/a.jpg")).astype(int)
    rows, columns = np.nonzero(picture[..., 1] - picture[..., 0] > 40)
    assert [columns.min(), columns.max(), rows.max()] == pytest.approx([249, 391, 293], abs=3)


@pytest.fixture
def cat(omni3d, detector):
    """The bundled picture of a cat, in a dataset that also knows of cars."""
    picture = Path(samples.__file__).with_name("chelsea.jpg")
    width, height = Image.open(picture).size
    label = {
        "category_name": "cat",
        "bbox2D_trunc": [0, 0, width - 50, height - 1],
        "center_cam": [0, 0, 0.5],
    }
    return omni3d(
        label | {"dimensions": [0.3] * 3}, file_path=str(picture), width=width, height=height, up=[0, -1, 0]
    )


def test_the_real_detector_under_both_protocols(cat, evaluate, tmp_path, detector, monkeypatch):
    saved, asked, find = tmp_path / "saved.json", [], type(detector).__call__
    monkeypatch.setattr(
        type(detector), "__call__", lambda *given: asked.append(set(given[-1])) or find(*given)
    )
    live = evaluate(cat, "--save-predictions", saved, "--score-threshold", 0.02)
    assert (live["protocol"], live["found"], live["source"]["cues"]) == ("target-aware", 100, ["up"])
    results = json.loads(saved.read_text())
    assert {result["category_name"] for result in results} == {"cat"}
    assert min(result["score"] for result in results) < live["settings"]["score_threshold"]
    again = evaluate(cat, "--predictions", saved, "--score-threshold", 0.02)
    assert figures(live) == [again[key] for key in FIGURES]

    everything = evaluate(
        cat, "--protocol", "all-categories", "--no-use-up", "--save-predictions", saved, "--overwrite"
    )
    assert (everything["protocol"], everything["source"]["cues"]) == ("all-categories", [])
    assert asked == [{"cat"}, {"car", "cat"}]


def test_lifting_given_boxes(cat, evaluate, commands_share_detector, tmp_path):
    true_boxes = evaluate(cat, "--boxes", "truth", "--camera-height", "0.4")
    assert (true_boxes["ap2d"], true_boxes["protocol"]) == (100, "given 2D boxes")
    assert true_boxes["source"]["cues"] == ["ground", "up"]
    boxes = [[0, 0, 300, 299], [-50, -50, 20, 20]]  # the second covers nothing of the image
    results = [{"image_id": 7, "category_name": "cat", "score": 0.9, "bbox": box} for box in boxes]
    (tmp_path / "boxes.json").write_text(json.dumps(results))
    assert evaluate(cat, "--boxes", tmp_path / "boxes.json")["counts"] == {"cat": 1}


def test_a_bag_with_no_truth_gets_counts_and_timing(cat, evaluate, commands_share_detector, tmp_path, capsys):
    assert main(["bag", "convert", str(cat), "-o", str(tmp_path / "labelled")]) == 0
    with Reader(tmp_path / "labelled") as reader, Writer(tmp_path / "bag", version=9) as writer:
        for connection, stamp, data in reader.messages():
            if connection.topic.startswith("/camera"):
                copy = writer.add_connection(
                    connection.topic, connection.msgtype, typestore=get_typestore(Stores.ROS2_JAZZY)
                )
                writer.write(copy, stamp, data)
    evaluate(tmp_path / "bag", status=1)
    assert "--prompts" in capsys.readouterr().err
    report = evaluate(tmp_path / "bag", "--prompts", "cat", "--score-threshold", 0.02)
    assert report["counts"]["cat"] >= 1 and report["timing"]["median_ms"] > 0 and "ap3d" not in report
