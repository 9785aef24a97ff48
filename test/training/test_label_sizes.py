import numpy as np

from ovmono3d_core import Camera, Detections
from ovmono3d_core.io.parameters import read_parameter_file
from ovmono3d_core.tracking import Tracks
from ovmono3d_core.training.labelling.measuring import key_frame, measured_sizes
from ovmono3d_core.training.labelling.writing import SIZES, write_sizes

LABELS = ["book", "box", "mug"]


def test_only_a_label_whose_measured_boxes_agree_gets_a_size(tmp_path):
    camera, frames = Camera([[9, 0, 4], [0, 9, 4], [0, 0, 1]], 8, 8), []
    for number in range(5):
        sizes = [[0.3 + 0.01 * number, 0.2, 0.05], [0.1 * (number + 1)] * 3, [0.1] * 3]
        found = Detections.without_covariance(
            LABELS, [1] * 3, np.ones((3, 4)), np.ones((3, 3)), sizes, [np.eye(3)] * 3
        )
        tracks = Tracks(found, [1, 2, 3], np.zeros((3, 3)), found.covariances, np.array([True, True, False]))
        frames.append(key_frame(number, np.zeros((8, 8, 3), np.uint8), camera, tracks, None, None))
    write_sizes(tmp_path, measured_sizes(frames), LABELS)
    assert read_parameter_file(tmp_path / SIZES) == {"prompts": LABELS, "sizes": ["book=0.32,0.2,0.05"]}
