import json
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from ovmono3d_core.errors import InputError
from ovmono3d_core.evaluation.table import counted
from ovmono3d_core.io.datasets import open_dataset

DATA = Path(__file__).parents[4] / "shared" / "data"
SIDEWAYS = [[1, 0, 0], [0, 0, -1], [0, 1, 0]]  # length to the right, width away, up


def first(path):
    return next(iter(open_dataset(path).frames))


def test_omni3d_release_layout(omni3d):
    dataset = open_dataset(omni3d({}, {"category_name": "dontcare"}))
    [frame] = dataset.frames
    assert (dataset.categories, frame.id, frame.proximity) == (("car",), 7, True)
    assert frame.load_rgb().shape == (480, 640, 3)
    assert_allclose(frame.truths.boxes.sizes, [[4, 1.8, 1.5]])
    assert_allclose(frame.truths.boxes.rotations, [SIDEWAYS])


def test_omni3d_cues(omni3d):
    path = omni3d(ground=[0, -2, 0, 3], depth_path="depth.png")
    Image.fromarray(np.full((480, 640), 2500, np.uint16)).save(path.with_name("depth.png"))
    assert_allclose(first(path).camera.ground, [0, -1, 0, 1.5])
    assert (first(path).load_depth() == 2.5).all()


@pytest.mark.parametrize(
    ("key", "ignored", "kept"),
    [
        ("behind_camera", True, False),
        ("valid3D", False, True),
        ("valid3D", "False", "true"),
        ("dimensions", [1, 0, 1], [1, 0.01, 1]),
        ("lidar_pts", 0, 1),
        ("segmentation_pts", "0", "1"),
        ("depth_error", 0.51, 0.5),
        ("truncation", 1 / 3, 0.33),
        ("visibility", 1 / 3, 0.34),
        ("bbox2D_trunc", [0, 0, 9, 30], [0, 0, 9, 31]),
        ("bbox2D_trunc", [0, 0, 9, 720], [0, 0, 9, 719]),
    ],
)
def test_omni3d_ignore_rules(omni3d, key, ignored, kept):
    assert counted(first(omni3d({key: ignored}, {key: kept})).truths, 480).tolist() == [False, True]


def test_omni3d_falls_back_through_its_2d_boxes(omni3d):
    keys = "bbox2D_trunc", "bbox2D_proj", "bbox2D_tight"
    truths = first(omni3d(*(dict.fromkeys(keys[:count], [-1] * 4) for count in range(4)))).truths
    assert truths.boxes.boxes2d[:, 0].tolist() == [250, 249, 251]


def test_an_image_of_another_size_than_its_calibration_is_refused(omni3d):
    with pytest.raises(InputError, match=r"a\.png is 640x480.*1280x480"):
        first(omni3d(width=1280)).load_rgb()


def test_kitti(kitti):
    dataset, frame = open_dataset(kitti), first(kitti)
    assert (dataset.format, dataset.length, dataset.categories) == ("KITTI", 3, ("car", "cyclist"))
    assert_allclose(frame.truths.boxes.centers[0], [0.06, 0.75, 15])
    assert_allclose(frame.truths.boxes.sizes[0], [4, 1.8, 1.5])
    assert_allclose(frame.truths.boxes.rotations[0], SIDEWAYS)
    assert_allclose(frame.truths.boxes.rotations[1, :, 0], [0, 0, 1], atol=1e-6)
    assert frame.truths.ignored.tolist() == [False, True]


def test_only_kittis_own_camera_gets_kittis_height(kitti):
    assert first(kitti).camera.ground is None
    (kitti / "training/calib/000001.txt").write_text("P2: 7.215377e+02 0 320 0 0 721.5377 240 0 0 0 1 0")
    assert_allclose(first(kitti).camera.ground, [0, -1, 0, 1.65])


def test_kitti_splits(kitti):
    (kitti / "ImageSets").mkdir()
    (kitti / "ImageSets/val.txt").write_text("000003\n")
    (kitti / "ImageSets/train.txt").write_text("000002\n000001\n")
    assert [frame.id for frame in open_dataset(kitti).frames] == ["000003"]
    assert [frame.id for frame in open_dataset(kitti / "ImageSets/train.txt").frames] == ["000002", "000001"]
    assert open_dataset(kitti / "training").length == 3


@pytest.mark.parametrize("plane", ["0 -0.8 -0.6 7", "0 1.6 1.2 -14"])
def test_rope3d_boxes_stand_on_the_plane(rope3d, plane):
    (rope3d / "denorm/000001.txt").write_text(plane)
    frame = first(rope3d)
    assert open_dataset(rope3d).format == "Rope3D"
    assert_allclose(frame.camera.ground, [0, -0.8, -0.6, 7])
    assert_allclose(frame.truths.boxes.centers[0], [0.06, 1.5 - 0.6, 15 - 0.45])
    assert_allclose(frame.truths.boxes.rotations[1].T[[0, 2]], [[0, -0.6, 0.8], [0, -0.8, -0.6]], atol=1e-6)


def test_dair_is_made_rigid_and_gets_a_ground(dair):
    frame = first(dair)
    assert open_dataset(dair / "data_info.json").categories == ("car", "traffic cone")
    assert_allclose(frame.camera.K, [[500, 0, 320], [0, 400, 240], [0, 0, 1]], atol=1e-9)
    assert_allclose(frame.camera.ground, [0, -1, 0, 4], atol=1e-9)
    assert_allclose(frame.truths.boxes.centers[1], [2, 3, 10], atol=1e-9)
    assert_allclose(frame.truths.boxes.rotations[0], [[0, -1, 0], [0, 0, -1], [1, 0, 0]], atol=1e-9)
    assert frame.truths.ignored[:2].tolist() == [False, True]


def test_a_frame_with_no_objects(kitti, dair, omni3d):
    (kitti / "training/label_2/000001.txt").write_text("")
    (dair / "label/camera/000009.json").write_text("[]")
    assert [len(first(path).truths) for path in (kitti, dair, omni3d({"image_id": 8}))] == [0, 0, 0]


def as_strings(value):
    if isinstance(value, dict):
        return {key: as_strings(item) for key, item in value.items()}
    return list(map(as_strings, value)) if isinstance(value, list) else str(value)


@pytest.mark.parametrize("layout", ["kitti", "rope3d", "dair", "omni3d"])
def test_files_as_people_save_them(layout, request, tmp_path):
    path = request.getfixturevalue(layout)
    path = path() if callable(path) else path
    clean = first(path)
    for file in [file for file in tmp_path.rglob("*") if file.is_file()]:
        if file.suffix == ".png":
            Image.open(file).save(file.with_suffix(".JPG"))
            file.unlink()
            continue
        text = file.read_text()
        text = (
            json.dumps(as_strings(json.loads(text)), indent=1)
            if file.suffix == ".json"
            else text.replace(" ", " \t")
        )
        text = re.sub(r"\b[Cc]ar\b", "CAR", text)
        file.write_bytes(f"\ufeff\n{text}\n\n".replace("\n", " \r\n").encode())
    saved = first(path)
    assert saved.truths.boxes.labels == clean.truths.boxes.labels
    assert_allclose(saved.truths.boxes.corners, clean.truths.boxes.corners)
    assert (counted(saved.truths, 480) == counted(clean.truths, 480)).all()
    assert saved.load_rgb().shape == (480, 640, 3)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("label_2/000001.txt", "\nCar 0 0 0", r"000001\.txt, line 2: .*not 4 words"),
        ("label_2/000001.txt", "Car" + " 1,5" * 14, r"000001\.txt, line 1: .*'1,5'"),
        ("label_2/000001.txt", "Car" + " nan" * 14, r"000001\.txt, line 1: .*not finite"),
        ("calib/000001.txt", "P1: 1", r"000001\.txt has no line that starts with P2"),
        ("calib/000001.txt", "P2: 1 2 3", r"000001\.txt, line 1: P2 must be 12 numbers"),
        ("calib/000001.txt", "P2:" + " 0" * 12, r"000001\.txt: the camera is not calibrated"),
        ("calib/000001.txt", None, r"000001\.txt: No such file"),
        ("denorm/000001.txt", "0 0 0 0", r"000001\.txt is not a ground plane"),
        ("image_2/000001.png", None, r"000001\.png: no such image"),
        ("image_2/000001.png", "not a picture", r"cannot read .*000001\.png"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(rope3d, file, content, message):
    (rope3d / file).unlink() if content is None else (rope3d / file).write_text(content)
    with pytest.raises(InputError, match=message):
        first(rope3d)


def test_what_is_not_a_dataset(tmp_path):
    for content, message in [
        ("{", "cannot read"),
        ("[]", "not an Omni3D dataset"),
        ("{}", "'images' is missing"),
    ]:
        (tmp_path / "a.json").write_text(content)
        with pytest.raises(InputError, match=message):
            open_dataset(tmp_path / "a.json")
    with pytest.raises(InputError, match="not a dataset that can be read"):
        open_dataset(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        open_dataset(tmp_path / "nothing")


@pytest.mark.parametrize("layout", ["kitti", "dair", "omni3d"])
def test_damage_is_read_or_refused_but_never_crashes(layout, request, tmp_path):
    path = request.getfixturevalue(layout)
    path = path() if callable(path) else path
    rng, refused = np.random.default_rng(0), 0
    files = sorted(file for file in tmp_path.rglob("*") if file.suffix in (".txt", ".json"))
    for _ in range(200):
        file = files[rng.integers(len(files))]
        clean = file.read_text()
        values = list(re.finditer(r'"[^"]*"|[\w.-]+|\[[^\[\]]*\]', clean))
        value = values[rng.integers(len(values))]
        junk = rng.choice(["", "null", "[]", "{}", '"x"', '""', "0", "-1", "NaN", "1e999", "[1, 2]"])
        file.write_text(clean[: value.start()] + junk + clean[value.end() :])
        try:
            for frame in open_dataset(path).frames:
                assert np.isfinite(frame.truths.truncation).all() and frame.load_rgb().size
        except InputError as error:
            refused += 1
            assert str(tmp_path) in str(error)
        file.write_text(clean)
    assert refused > 50


@pytest.mark.skipif(not DATA.is_dir(), reason="needs the labelled data in ../shared/data")
@pytest.mark.parametrize("name", ["kitti", "rope3d", "dair_v2x_i"])
def test_native_readers_agree_with_the_omni3d_conversions(name):
    native, converted = open_dataset(DATA / name), open_dataset(DATA / name / "val.json")
    assert native.format != "Omni3D" and native.categories == converted.categories
    for ours, theirs in zip(native.frames, converted.frames, strict=True):
        assert (ours.name, ours.truths.boxes.labels) == (theirs.name, theirs.truths.boxes.labels)
        assert_allclose(ours.camera.K, theirs.camera.K, atol=1e-4)
        assert_allclose(ours.camera.up, theirs.camera.up, atol=0.005)
        assert_allclose(ours.camera.ground[3], theirs.camera.ground[3], rtol=0.01)
        assert_allclose(ours.truths.boxes.corners, theirs.truths.boxes.corners, atol=1e-4)
        assert_allclose(ours.truths.boxes.boxes2d, theirs.truths.boxes.boxes2d, atol=0.01)
        assert (counted(ours.truths, ours.camera.height) == counted(theirs.truths, ours.camera.height)).all()
