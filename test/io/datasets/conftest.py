"""One small scene, written by hand in each layout."""

import json

import pytest
from PIL import Image

K = [[500, 0, 320], [0, 500, 240], [0, 0, 1]]
CAR = "Car 0.00 0 0 250 240 390 290 1.5 1.8 4.0 0.0 1.5 15.0 0.0"
LABELS = f"""{CAR}
Cyclist 0.00 2 0 420 230 450 300 1.7 0.6 1.8 3.0 1.5 12.0 -1.5707963
DontCare -1 -1 -10 5 5 50 50 -1 -1 -1 -1000 -1000 -1000 -10
"""


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".png":
        Image.new("RGB", (640, 480), content).save(path)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.fixture
def kitti(tmp_path):
    root = tmp_path / "kitti"
    for name in ("000001", "000002", "000003"):
        write(root / f"training/image_2/{name}.png", "grey")
        write(root / f"training/label_2/{name}.txt", LABELS)
        write(root / f"training/calib/{name}.txt", "P0: 1 2 3\nP2: 500 0 320 30 0 500 240 0 0 0 1 0\n")
    return root


@pytest.fixture
def rope3d(kitti):
    folder = kitti / "training"
    for name in ("000001", "000002", "000003"):
        write(folder / f"denorm/{name}.txt", "0 -0.8 -0.6 7")
    return folder


@pytest.fixture
def dair(tmp_path):
    root = tmp_path / "dair"
    paths = {
        "image_path": "image/000009.png",
        "calib_camera_intrinsic_path": "calib/camera_intrinsic/000009.json",
        "calib_virtuallidar_to_camera_path": "calib/virtuallidar_to_camera/000009.json",
        "label_camera_std_path": "label/camera/000009.json",
    }
    objects = [
        {
            "type": "Trafficcone" if x == 10 else "Car",
            "truncated_state": "0",
            "occluded_state": "2" if y else 0,
            "2d_box": {"xmin": 1, "ymin": 2, "xmax": "30", "ymax": 40},
            "3d_dimensions": {"h": 2, "w": 1.8, "l": "4"},
            "3d_location": {"x": str(x), "y": y, "z": -1},
            "rotation": 0,
        }
        for x in (10, 20, 30, 40)
        for y in (0, -2, 2)
    ]
    contents = [
        "grey",
        {"cam_K": [value for row in K for value in row], "width": 640, "height": 480},
        {"rotation": [[0, -1, 0], [0, 0, -0.8], [1, 0, 0]], "translation": [[0], [1.6], [0]]},
        objects,
    ]
    for path, content in zip(paths.values(), contents, strict=True):
        write(root / path, content)
    write(root / "data_info.json", [paths])
    return root


@pytest.fixture
def omni3d(tmp_path):
    """Laid out as the release is. Takes changes, and writes an annotation for each."""

    def make(*changes, **image):
        annotation = {
            "image_id": 7,
            "category_name": "car",
            "valid3D": True,
            "bbox2D_tight": [251, 241, 389, 289],
            "bbox2D_proj": [249, 240, 391, 293],
            "bbox2D_trunc": [250, 240, 390, 293],
            "center_cam": [0, 0.75, 15],
            "dimensions": [1.8, 1.5, 4],
            "R_cam": [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
            "behind_camera": False,
            **dict.fromkeys(["visibility", "truncation", "segmentation_pts", "lidar_pts", "depth_error"], -1),
        }
        document = {
            "images": [{"id": 7, "width": 640, "height": 480, "K": K, "file_path": "SUNRGBD/a.jpg", **image}],
            "categories": [{"id": 11, "name": "car"}, {"id": 12, "name": "dontcare"}],
            "annotations": [annotation | change for change in changes or [{}]],
        }
        write(tmp_path / "datasets/SUNRGBD/a.png", "grey")
        write(tmp_path / "datasets/Omni3D/test.json", document)
        return tmp_path / "datasets/Omni3D/test.json"

    return make
