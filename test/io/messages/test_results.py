import cv2
import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from ovmono3d_core.detections import UNKNOWN_POSITION_VARIANCE, Detections
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.ground import level_axes, up_from_angles
from ovmono3d_core.io.messages.detections import (
    detections_2d_message,
    detections_from_message,
    detections_message,
    tracks_message,
)
from ovmono3d_core.io.messages.geometry import rotation_matrix, xyz
from ovmono3d_core.io.messages.markers import markers_message
from ovmono3d_core.io.messages.obstacles import (
    POINT_BUDGET,
    clearing_message,
    obstacles_message,
    surface_points,
)
from ovmono3d_core.io.messages.types import make_stored, typestore

# Computed from the .msg files of ros-perception/vision_msgs at tag 4.1.1. Each covers its nested types.
UPSTREAM_HASHES = {
    "Detection2DArray": "RIHS01_214274120007f4a683866481336b70310268cfa107aebe9d594a6acf75bda968",
    "Detection3DArray": "RIHS01_793f5eab9595ac1c0da07873cc859db42eae51f0ee76056db8562515d830e018",
}


def random_boxes(count, seed=0):
    rng = np.random.default_rng(seed)
    roots = rng.normal(size=(2, count, 3, 3))
    return Detections(
        [("chair", "Stühle 椅子")[row % 2] for row in range(count)],
        rng.random(count),
        np.sort(rng.uniform(0, 600, (count, 4))),
        rng.normal(0, 5, (count, 3)),
        rng.uniform(0.1, 2, (count, 3)),
        Rotation.random(count + 1, seed).as_matrix()[:count],
        *(roots @ roots.swapaxes(2, 3)),
    )


@pytest.mark.parametrize("name", UPSTREAM_HASHES)
def test_definitions_are_upstreams(name):
    assert typestore().hash_rihs01(f"vision_msgs/msg/{name}") == UPSTREAM_HASHES[name]


@pytest.mark.parametrize("count", [0, 1, 30])
def test_detections_survive_the_wire(count, header, over_the_wire):
    found = random_boxes(count)
    message = over_the_wire(detections_message(make_stored, header, found, range(count)))
    back = detections_from_message(message, over_the_wire(detections_2d_message(make_stored, header, found)))
    assert back.labels == found.labels
    for name in ("scores", "boxes2d", "centers", "sizes", "rotations", "covariances", "rotation_covariances"):
        np.testing.assert_allclose(getattr(back, name), getattr(found, name), atol=1e-9)
    for row, detection in enumerate(message.detections):
        assert (detection.id, detection.header) == (str(row), header)
        assert detection.results[0].pose.pose == detection.bbox.center


def test_another_detectors_message(header):
    message = detections_message(make_stored, header, random_boxes(1))
    message.detections[0].results[0].pose.covariance[:] = 0
    assert detections_from_message(message).covariances[0, 0, 0] == UNKNOWN_POSITION_VARIANCE
    message.detections[0].bbox.center.orientation.w = float("nan")
    with pytest.raises(InputError, match="not a rotation"):
        detections_from_message(message)
    message.detections[0].results = []
    with pytest.raises(InputError, match="no label"):
        detections_from_message(message)


def test_tracks_carry_velocities(header, over_the_wire):
    found = random_boxes(2)
    message = tracks_message(make_stored, header, found, [7, 9], found.sizes, found.rotation_covariances)
    track = over_the_wire(message).tracks[1]
    assert (track.id, xyz(track.velocity)) == ("9", tuple(found.sizes[1]))
    assert track.velocity_covariance.tolist() == found.rotation_covariances[1].ravel().tolist()


def test_markers_clear_first_and_keep_one_colour_per_label(header, over_the_wire):
    found, velocities = random_boxes(3), np.array([[0, 0, 0], [3, 4, 0], [0, 0, 0]])
    clear, *markers = over_the_wire(
        markers_message(make_stored, header, found, [5, 6, 7], velocities)
    ).markers
    assert clear.action == clear.DELETEALL
    assert len({(marker.ns, marker.id) for marker in (clear, *markers)}) == 8
    assert all(marker.lifetime.sec == marker.lifetime.nanosec == 0 for marker in markers)

    cubes = [marker for marker in markers if marker.type == marker.CUBE]
    assert cubes[0].color == cubes[2].color != cubes[1].color
    np.testing.assert_allclose([xyz(cube.scale) for cube in cubes], found.sizes)
    np.testing.assert_allclose(rotation_matrix(cubes[1].pose.orientation), found.rotations[1], atol=1e-9)
    assert [m.text for m in markers if m.type == m.TEXT_VIEW_FACING][1] == "Stühle 椅子 #6\n5.0 m/s"
    assert [xyz(m.points[1]) for m in markers if m.type == m.ARROW] == [(3, 4, 0)]


def test_an_empty_frame_still_clears_the_markers(header):
    (marker,) = markers_message(make_stored, header, Detections.empty()).markers
    assert marker.action == marker.DELETEALL


@pytest.mark.parametrize("seed", range(5))
def test_obstacles_lie_on_the_surface_and_cover_it(seed, header, over_the_wire):
    found = random_boxes(1, seed)
    cloud = over_the_wire(obstacles_message(make_stored, header, found, 0.05))
    assert [(field.name, field.datatype) for field in cloud.fields] == [
        (n, cloud.fields[0].FLOAT32) for n in "xyz"
    ]
    points = np.frombuffer(cloud.data, "<f4").reshape(cloud.width, 3)
    local = (points - found.centers[0]) @ found.rotations[0]
    np.testing.assert_allclose(np.abs(local / found.sizes[0]).max(axis=1), 0.5, atol=1e-4)

    probes = np.random.default_rng(seed).normal(size=(500, 3))
    probes *= found.sizes[0] / 2 / np.abs(probes).max(axis=1, keepdims=True)
    assert KDTree(local).query(probes)[0].max() < 0.05


def test_huge_boxes_get_fewer_points():
    found = random_boxes(100)
    found.sizes[:] *= 300
    assert len(surface_points(found, 0.005)) < 2 * POINT_BUDGET
    assert surface_points(Detections.empty(), 0.05).shape == (0, 3)


@pytest.mark.parametrize(("pitch", "roll"), [(0, 0), (30, 10), (90, 0)])
def test_rays_to_the_clearing_ring_cross_every_cell_of_a_costmap(pitch, roll, header):
    up = up_from_angles(pitch, roll)
    ring = np.frombuffer(clearing_message(make_stored, header, up).data, "<f4").reshape(-1, 3) @ level_axes(
        up
    )
    assert ring[:, 2] == pytest.approx(0, abs=1e-4)
    cleared = np.zeros((801, 801), np.uint8)  # cells of 5 cm, which must be cleared out to 8 m
    for end in (ring[:, :2] / 0.05 + 400).astype(int).tolist():
        cv2.line(cleared, (400, 400), end, 1)
    assert cleared[np.hypot(*(np.indices(cleared.shape) - 400)) < 160].all()
