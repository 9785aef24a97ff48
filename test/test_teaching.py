import json
import shutil

import cv2
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from threadpoolctl import threadpool_info, threadpool_limits

from ovmono3d_core import Camera, samples
from ovmono3d_core.cli.main import main
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.boxes2d import box_iou
from ovmono3d_core.io.images import read_rgb, write_rgb
from ovmono3d_core.roadside.changes import ViewCache
from ovmono3d_core.teaching import taught
from ovmono3d_core.teaching.colours import colour_histograms
from ovmono3d_core.teaching.examples import read_taught
from ovmono3d_core.teaching.folders import read_examples
from ovmono3d_core.teaching.pictures import read_data_set
from ovmono3d_core.teaching.regions import propose

PART = "part 7"
COFFEE = read_rgb(samples.FOLDER / "coffee.jpg")
CUP = np.array([170.0, 15, 410, 305])
CROP = COFFEE[15:305, 170:410]


def scene(red_at, blue_at):
    """The demo's garage with a red and a blue cup, mirrored and smaller than the example; and their boxes."""
    rgb = cv2.resize(samples.demo_frame()[0], (640, 480))
    small = cv2.resize(COFFEE[:, ::-1], None, fx=0.4, fy=0.4, interpolation=cv2.INTER_AREA)
    height, width = small.shape[:2]
    for (x, y), picture in (red_at, small), (blue_at, small[..., ::-1]):
        rgb[y : y + height, x : x + width] = picture
    mirrored = 0.4 * np.array([600 - CUP[2], CUP[1], 600 - CUP[0], CUP[3]])
    return rgb, mirrored + np.tile([red_at, blue_at], 2)


RGB, (RED, BLUE) = scene((10, 310), (390, 10))
CAMERA = Camera([[640, 0, 320], [0, 640, 240], [0, 0, 1]], 640, 480)


def score_at(found, box, label=PART):
    hits = (box_iou(found.boxes2d, box[None])[:, 0] > 0.5) & (np.array(found.labels, str) == label)
    return found.scores[hits].max(initial=0)


@pytest.fixture
def folder(tmp_path):
    write_rgb(tmp_path / "a, b=c/cup.png", CROP)
    return tmp_path / "a, b=c"


def test_an_example_is_found_and_text_prompts_do_not_change(detector, folder, tmp_path):
    detector.prompts = ["motorcycle", "wheel", PART]
    before = detector.detect2d(RGB, CAMERA)
    detector.configure(examples={"Part_7": folder})
    after = detector.detect2d(RGB, CAMERA)
    assert score_at(before, RED) == 0 and score_at(after, RED) > max(0.5, score_at(after, BLUE))
    old, new = (np.array(found.labels) != PART for found in (before, after))
    assert old.any() and np.array_equal(before.boxes2d[old], after.boxes2d[new])
    assert np.array_equal(before.scores[old], after.scores[new])

    detector.save_taught(tmp_path / "taught")
    shutil.rmtree(folder)
    detector.configure(max_detections=50)  # which needs no folder
    detector.configure(examples={}, taught_file=tmp_path / "taught")
    cache = ViewCache()
    for _ in range(2):
        lifted, _ = detector.timed(RGB, CAMERA, view_cache=cache)
        assert lifted.tight_boxes2d[lifted.labels.index(PART)] == pytest.approx(after.boxes2d[~new][0])
    assert cache.run == 1


def test_a_look_alike_is_left_out_and_shown_boxes_can_be_forgotten(detector, folder):
    detector.configure(prompts=[PART], score_threshold=0)
    with pytest.raises(InputError, match="before a look-alike"):
        detector.teach(PART, COFFEE, CUP, look_alike=True)
    try:
        assert detector.teach(PART, COFFEE, CUP) == 1
        alone = detector.detect2d(RGB, CAMERA)
    finally:
        detector.forget(PART)
    with pytest.raises(InputError, match="nothing has been taught"):
        detector.save_taught(folder / "taught")
    write_rgb(folder / "not/blue.png", CROP[..., ::-1])
    detector.configure(examples={PART: folder})
    found = detector.detect2d(RGB, CAMERA)
    assert score_at(found, RED) == pytest.approx(score_at(alone, RED), abs=0.02)
    assert score_at(found, BLUE) < 0.1 * score_at(alone, BLUE)


def test_the_parts_of_a_large_thing_are_not_taken_for_it(detector, tmp_path):
    rgb, camera = samples.demo_frame()
    write_rgb(tmp_path / "one.png", rgb[60:450, 115:685])
    detector.configure(prompts=[PART], examples={PART: tmp_path / "one.png"})
    (box,) = detector.detect2d(rgb, camera).boxes2d
    assert box == pytest.approx([115, 60, 685, 450], abs=30)


def test_bad_examples_are_refused_and_the_prompts_stay(detector, folder, tmp_path):
    (tmp_path / "empty").mkdir()
    shutil.copytree(folder, tmp_path / "voc")
    (tmp_path / "voc/cup.xml").write_text("<annotation/>")
    (folder / "broken.jpg").write_text("not a picture")
    detector.prompts = ["chair"]
    for changes, cause in [
        ({"examples": {PART: folder}}, "cannot read .*broken.jpg"),
        ({"examples": {PART: tmp_path / "empty"}}, "examples of 'part 7': .*empty has no pictures"),
        ({"examples": {PART: tmp_path / "voc"}}, "cup.xml: export the boxes as COCO or YOLO"),
        ({"examples": {PART: tmp_path / "gone"}}, "no such folder"),
        ({"examples": {"part 8": folder}}, "'part 8' is none of the prompts"),
        ({"taught_file": folder / "cup.png"}, "as taught prompts: it is damaged, or of another kind"),
        *(
            ({"prompts": [path]}, "give pictures to `examples`")
            for path in ("a/b.JPG", str(folder), folder, CROP)
        ),
    ]:
        with pytest.raises(InputError, match=cause):
            detector.configure(**{"prompts": [PART]} | changes)
        assert detector.prompts == ["chair"]
    for prompt, box, cause in (PART, CUP, "none of the prompts"), ("chair", [5, 5, 6, 90], "at least 4x4"):
        with pytest.raises(InputError, match=cause):
            detector.teach(prompt, COFFEE, box)


def write_data_set(folder):
    """Four scenes, labelled both ways."""
    images, annotations = [], []
    for number, places in enumerate(
        [((0, 0), (400, 320)), ((390, 20), (20, 300)), ((200, 310), (0, 0)), ((380, 250), (90, 30))]
    ):
        rgb, boxes = scene(*places)
        write_rgb(folder / f"images/train/{number}.png", rgb)
        images.append({"id": number, "file_name": f"{number}.png", "width": 640, "height": 480})
        lines = []
        for kind, (low, high) in enumerate(boxes.reshape(2, 2, 2)):
            annotations.append({"image_id": number, "category_id": kind, "bbox": [*low, *(high - low)]})
            shares = np.hstack([(low + high) / 2, high - low]) / [640, 480, 640, 480]
            lines.append(" ".join(map(str, [kind, *shares])))
        (folder / "labels/train").mkdir(parents=True, exist_ok=True)
        (folder / f"labels/train/{number}.txt").write_text("\n".join(lines))
    categories = [{"id": 0, "name": PART}, {"id": 1, "name": "no"}]
    (folder / "coco.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    (folder / "data.yaml").write_text(f"path: /elsewhere\ntrain: images/train\nnames: [{PART}, no]\n")


def test_coco_and_yolo_give_the_same_boxes(tmp_path):
    write_data_set(tmp_path)
    coco, yolo = (read_data_set(tmp_path / name) for name in ("coco.json", "data.yaml"))
    assert len(coco) == 4
    for one, other in zip(coco, yolo, strict=True):
        assert (one.path, one.labels) == (other.path, [PART, "no"]) and one.boxes == pytest.approx(
            other.boxes
        )
    with pytest.raises(InputError, match="several label files"):
        read_data_set(tmp_path)
    (tmp_path / "coco.json").unlink()
    assert read_examples(tmp_path, "Part 7")[0][0].labels[0] == "Part 7"
    with pytest.raises(InputError, match="no class named 'bolt'; it has no, part 7"):
        read_examples(tmp_path, "bolt")

    labels = tmp_path / "labels/train/0.txt"
    labels.write_text("1 0.1 0.2 0.5 0.3 0.3 0.6\r\n")
    assert read_data_set(tmp_path)[0].boxes.tolist() == [[0.1, 0.2, 0.5, 0.6]]
    for line, cause in (
        ("0 320 240 50 50", "from 0 to 1"),
        ("2 .5 .5 .1 .1", "class 2 has no name"),
        ("0 .5", "expected"),
    ):
        labels.write_text(line)
        with pytest.raises(InputError, match=f"0.txt, line 1: .*{cause}"):
            read_data_set(tmp_path)


def test_the_teach_command_reports_its_gain_and_writes_a_versioned_file(detector, tmp_path, capsys):
    write_data_set(tmp_path)
    output = tmp_path / "taught.safetensors"
    assert main(["teach", str(tmp_path / "data.yaml"), "-o", str(output)]) == 0
    (row,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith(PART))
    boxes, before, after, uses = row.removeprefix(PART).split()
    assert (boxes, uses) == ("4", "examples") and float(before) < 50 < 90 < float(after)
    detector.configure(prompts=[PART, "no"], taught_file=output)
    found = detector.detect2d(RGB, CAMERA)
    assert min(score_at(found, RED), score_at(found, BLUE, "no")) > 0.9
    assert np.count_nonzero(found.scores > 0.5) == 2

    with safe_open(output, "numpy") as file:
        metadata = file.metadata()
    for key, value, cause in ("version", "2", "of version 2"), ("model", "other", "for the detector other"):
        save_file(load_file(output), tmp_path / "changed", metadata | {key: value})
        with pytest.raises(InputError, match=cause):
            read_taught(tmp_path / "changed")
    with pytest.raises(InputError, match="is not replaced"):
        detector.save_taught(tmp_path / "data.yaml")


def test_the_tabulated_colour_histogram_is_that_of_the_fitted_formula():
    def soft_bins(value, reach, count):
        place = (np.clip(value / reach, -1, 1) + 1) * (count - 1) / 2
        shares = np.exp(-0.5 * ((place - np.arange(count)) / 0.55) ** 2)
        return shares / shares.sum()

    for colour in np.random.default_rng(0).integers(0, 256, (50, 3)):
        red, green, blue = (colour + 8) / (colour + 8).sum()
        warm = soft_bins(np.arcsinh(6.7 * (red - blue)), 2.0, 9)
        greenish = soft_bins(np.arcsinh(3.9 * (2 * green - red - blue)), 1.5, 7)
        expected = np.einsum("i,j,k->ijk", warm, greenish, soft_bins(0, 0.5, 3)).reshape(1, -1)
        found = colour_histograms(np.full((9, 9, 3), colour, np.uint8), np.array([[1.0, 1, 8, 8]]))
        np.testing.assert_allclose(found, np.sqrt(expected), atol=0.006)


def test_matching_runs_on_one_blas_thread_and_gives_the_others_back(detector, replaying, monkeypatch):
    def threads():
        return max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")

    during = []
    monkeypatch.setattr(taught, "propose", lambda *given: during.append(threads()) or propose(*given))
    detector.prompts = [PART]
    detector.teach(PART, CROP)
    try:
        with threadpool_limits(2, "blas"):
            detector.detect2d(*samples.demo_frame())
            assert (during, threads()) == ([1], 2)
    finally:
        detector.forget(PART)
