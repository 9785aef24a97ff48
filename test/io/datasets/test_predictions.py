import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from ovmono3d_core import Detections
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.cuboid import upright_rotations
from ovmono3d_core.io.datasets import open_dataset
from ovmono3d_core.io.datasets.predictions import Predictions, kitti_writer, omni3d_writer

# Omni3D's corner order, for a box 4 long (x), 1.5 high (y) and 1.8 wide (z).
SIGNS = [[-1, -1, -1], [1, -1, -1], [1, 1, -1], [-1, 1, -1], [-1, -1, 1], [1, -1, 1], [1, 1, 1], [-1, 1, 1]]
CORNERS = (np.array(SIGNS) * (2, 0.75, 0.9) + (0, 0.75, 15)).round(6).tolist()
BASICS = {"image_id": 7, "category_name": "car", "score": 0.5, "bbox": [250, 240, 140, 53]}
POSED = {"center_cam": [0, 0.75, 15], "dimensions": [1.8, 1.5, 4], "pose": np.eye(3).tolist()}


def random_boxes(rotations):
    rng, count = np.random.default_rng(0), len(rotations)
    boxes2d = np.sort(rng.uniform(0, 400, (count, 2, 2)), axis=1).reshape(-1, 4)
    sizes, centers = rng.uniform(0.05, 5, (count, 3)), rng.normal(10, 5, (count, 3))
    labels = rng.choice(["car", "traffic cone", "größe"], count).tolist()
    boxes = Detections.without_covariance(labels, rng.random(count), boxes2d, centers, sizes, rotations)
    return replace(boxes, covariances=rotations * 1e-7 @ rotations.swapaxes(1, 2))


def assert_same(ours, theirs, tolerance):
    assert ours.labels == theirs.labels and (ours.scores == theirs.scores).all()
    for name in ("boxes2d", "centers", "sizes", "rotations"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=tolerance)


@pytest.fixture
def read(omni3d, tmp_path):
    dataset = open_dataset(omni3d())

    def boxes(results, prefix="", **options):
        (tmp_path / "results.json").write_text(prefix + json.dumps(results), encoding="utf-8")
        return Predictions(tmp_path / "results.json", dataset, **options)(dataset.frames[0])

    return boxes


def test_omni3d_round_trip(omni3d, tmp_path):
    dataset, path = open_dataset(omni3d()), tmp_path / "results.json"
    boxes = random_boxes(Rotation.from_quat(np.random.default_rng(1).normal(size=(700, 4))).as_matrix())
    with omni3d_writer(path, dataset) as write:
        for part in (boxes[:0], boxes[:300], boxes[300:]):
            write(dataset.frames[0], part)
    again = Predictions(path, dataset)(dataset.frames[0])
    assert_same(again, boxes, 3e-5)
    assert (again.covariances == boxes.covariances).all()


def test_what_is_written_is_in_omni3ds_conventions(omni3d, tmp_path):
    dataset, path = open_dataset(omni3d()), tmp_path / "results.json"
    with omni3d_writer(path, dataset) as write:
        write(dataset.frames[0], replace(dataset.frames[0].truths.boxes, scores=[0.5]))
    [result] = json.loads(path.read_text())
    del result["covariance"]
    assert result == BASICS | POSED | {"bbox3D": CORNERS, "category_id": 11, "depth": 15}


@pytest.mark.parametrize("layout", ["kitti", "rope3d", "dair"])
def test_kitti_round_trip(layout, request, tmp_path):
    dataset = open_dataset(request.getfixturevalue(layout))
    frame = next(iter(dataset.frames))
    boxes = random_boxes(upright_rotations(frame.kitti.up, np.linspace(-4, 4, 50)))
    kitti_writer(tmp_path / "out")(frame, boxes)
    assert_same(Predictions(tmp_path / "out", dataset)(frame), boxes, 2e-4)


def test_what_is_written_is_in_kittis_conventions(kitti, tmp_path):
    frame = next(iter(open_dataset(kitti).frames))
    kitti_writer(tmp_path / "out")(frame, frame.truths.boxes)
    words = (tmp_path / "out/000001.txt").read_text().splitlines()[1].split()
    assert words[0] == "Cyclist"
    expected = [-np.pi / 2 - np.arctan2(3, 12), 1.7, 0.6, 1.8, 3, 1.5, 12, -np.pi / 2, 1]
    assert_allclose(np.array([words[3], *words[8:]], float), expected, atol=1e-4)


def test_equivalent_ways_to_give_a_result(read):
    expected = read([BASICS | {"bbox3D": CORNERS}])
    assert_allclose(expected.sizes, [[4, 1.8, 1.5]])
    for result in (
        BASICS | POSED,
        BASICS | POSED | {"category_name": None, "category_id": 11},
        BASICS | {"image_id": "7", "score": "0.5", "bbox3D": [list(map(str, row)) for row in CORNERS]},
    ):
        assert_same(read([result], prefix="\ufeff\r\n"), expected, 1e-9)


def test_empty_flat_and_2d_only_results(read):
    assert len(read([])) == 0
    assert not read([BASICS | {"bbox3D": [[1, 2, 3]] * 8}]).sizes.any()
    assert read([BASICS], only_2d=True).boxes2d.tolist() == [[250, 240, 390, 293]]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"bbox3D": None}, "no bbox3D.*center_cam"),
        ({"score": "high"}, "score"),
        ({"score": "nan"}, "not finite"),
        ({"bbox": [1, 2, 3]}, "bbox"),
        ({"category_name": None, "category_id": 99}, "no category_name"),
        ({"bbox3D": sorted(CORNERS)}, "corner order"),
    ],
)
def test_a_bad_result_is_named_with_its_cause(read, change, cause):
    good = BASICS | {"bbox3D": CORNERS}
    with pytest.raises(InputError, match=rf"results\.json.*result number 601.*{cause}"):
        read([good] * 600 + [good | change])
