import numpy as np
import pytest
import yaml

from ovmono3d_core.cli import calibrate
from ovmono3d_core.cli.main import main
from ovmono3d_core.io.bags.convert import convert
from ovmono3d_core.io.bags.writer import BagWriter
from ovmono3d_core.io.datasets import Dataset, Frame
from ovmono3d_core.io.images import read_rgb, write_rgb
from ovmono3d_core.io.messages.viewpoint import locate
from ovmono3d_core.io.video import Video
from ovmono3d_core.io.video_writer import VideoWriter
from ovmono3d_core.roadside.calibration.files import read_mount_covariance
from ovmono3d_core.roadside.calibration.grid import draw_grid
from ovmono3d_core.roadside.calibration.survey import site_transform
from ovmono3d_core.roadside.traffic.site import Site
from ovmono3d_ros.settings import read_overrides

GREY = np.full((1080, 1920, 3), 90, np.uint8)
FIELD = f"{2 * np.degrees(np.arctan(960 / 2200))}"


@pytest.fixture
def run(monkeypatch, tmp_path, pole, traffic):
    """The command in a folder with road.jpg. The boxes are those of traffic under the `pole` fixture."""

    class Boxes:
        def __init__(self, **settings):
            self.rng = np.random.default_rng(0)

        def __call__(self, rgb, camera):
            assert camera.ground is None
            return traffic(pole(roll=2), self.rng, 20)

        def close(self):
            pass

    monkeypatch.setattr(calibrate, "Detector", Boxes)
    monkeypatch.chdir(tmp_path)
    write_rgb(tmp_path / "road.jpg", GREY)
    return lambda *words: main(["calibrate", *words])


def parameters(folder):
    return yaml.safe_load((folder / "calibration/parameters.yaml").read_text())["/**/ovmono3d"][
        "ros__parameters"
    ]


def as_the_node_sees_it(folder):
    config, complaints = read_overrides(parameters(folder))
    assert not complaints and config.detector.mode == "roadside"
    (config,) = config.cameras.values()
    return locate("image", "camera", 1920, 1080, config.calibration, config.camera, config.frames, None)


def test_a_clip_and_a_field_of_view_give_files_that_the_node_loads(run, tmp_path, pole):
    with VideoWriter(tmp_path / "clip.mp4", 10) as video:
        for _ in range(8):
            video.write(GREY)
    assert (
        run("clip.mp4", "--fov-deg", FIELD, "--region", "0,0 1920,0 960,1080", "--sizes", "car=4.4,1.8,1.55")
        == 0
    )
    view = as_the_node_sees_it(tmp_path)
    camera = view.camera
    assert view.output_from_camera[:3, 3] == pytest.approx([0, 0, camera.ground[3]])
    assert pytest.approx(pole().K) == camera.K
    assert camera.up == pytest.approx(pole(roll=2).up, abs=0.02) and camera.ground[3] == pytest.approx(
        7, rel=0.1
    )
    assert parameters(tmp_path)["region"] == [0, 0, 1920, 0, 960, 1080]
    assert 0.01 < (read_rgb(tmp_path / "calibration/grid.jpg")[..., 0] > 130).mean() < 0.3


def test_a_bag_brings_its_own_intrinsics_but_not_its_mount(run, tmp_path, pole):
    frames = [Frame(number, pole(2, 40), lambda: GREY) for number in range(6)]
    with BagWriter(tmp_path / "bag", tmp_path / "road.jpg") as writer:
        convert(Dataset("road", "made", (), frames, 6), frames, writer)
    assert run("bag") == 0
    assert parameters(tmp_path)["camera_pitch_deg"] == pytest.approx(12, abs=1)
    assert "calibration_file" not in parameters(tmp_path)
    assert run("bag", "--fov-deg", FIELD, "--overwrite") == 0
    assert as_the_node_sees_it(tmp_path).camera.ground[3] == pytest.approx(7, rel=0.1)


def test_surveyed_points_put_the_nodes_boxes_in_the_sites_frame(run, tmp_path, pole):
    camera = pole(roll=2)
    places = np.array([[500_020.0, 30, 0], [500_027, 22, 0], [500_060, 45, 0], [500_040, 62, 0]])
    transform = site_transform(camera.up, 7, 500_005 + 8j, 0.8)
    seen = (places - transform[:3, 3]) @ transform[:3, :3]
    rows = np.hstack([camera.project(seen), places[:, :2]])
    np.savetxt(tmp_path / "points.csv", rows, delimiter=",", header="u,v,x,y", comments="")
    assert run("road.jpg", "--ground-points", "points.csv") == 0
    view = as_the_node_sees_it(tmp_path)
    site = yaml.safe_load((tmp_path / "calibration/site.yaml").read_text())
    assert view.output_frame == "site" and pytest.approx(camera.K, abs=0.5) == view.camera.K
    for written in view.output_from_camera, np.array(site["site_from_camera"]):
        assert written == pytest.approx(transform, abs=0.01, rel=0)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["road.jpg"], "--fov-deg"),
        (["road.jpg", "--fov-deg", "50"], "too little evidence"),
        (["road.jpg", "--fov-deg", "50", "--intrinsics", "2200,2200,960,540"], "one of"),
        ([".", "--fov-deg", "50"], "one camera"),
        (["absent.mp4", "--fov-deg", "50"], "does not exist"),
        (["road.jpg", "--fov-deg", "50", "-o", "."], "--overwrite"),
    ],
)
def test_a_refusal_says_why_and_writes_nothing(run, tmp_path, capsys, words, cause):
    write_rgb(tmp_path / "small.jpg", GREY[:100, :100])
    (tmp_path / "site.yaml").write_text("mine")
    assert run(*words) == 1
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.glob("calibration/*")) and (tmp_path / "site.yaml").read_text() == "mine"


def test_the_grid_passes_through_whole_multiples_of_five_metres(pole):
    camera = pole(roll=3, distortion=[-0.1, 0, 0, 0, 0])
    transform = site_transform(camera.up, 7, 1002 + 3j, 0.5)
    drawn = draw_grid(GREY, camera, transform, np.empty((0, 2)))
    places = np.array([[1025, 20, 0], [1022.5, 17.5, 0]])
    pixels = camera.project((places - transform[:3, 3]) @ transform[:3, :3]).round().astype(int)
    assert [drawn[v, u, 0] > 150 for u, v in pixels] == [True, False]


def test_a_video_is_sampled_from_start_to_end(tmp_path):
    with VideoWriter(tmp_path / "clip.mp4", 10) as video:
        for level in range(0, 205, 5):
            video.write(np.full((32, 32, 3), level, np.uint8))
    levels = [frame.rgb.mean() for frame in Video(tmp_path / "clip.mp4").sample(5)]
    assert levels == pytest.approx([0, 50, 100, 150, 200], abs=4.5)


def test_a_known_distance_fixes_the_scale_that_wrong_sizes_spoil(run, tmp_path, pole, capsys):
    camera, ends = pole(roll=2), np.array([[24.0, 1, 0], [33, 1, 0]])
    transform = site_transform(camera.up, 7)
    pixels = camera.project((ends - transform[:3, 3]) @ transform[:3, :3])
    with VideoWriter(tmp_path / "clip.mp4", 10) as video:
        for _ in range(8):
            video.write(GREY)
    words = "clip.mp4", "--fov-deg", FIELD, "--sizes", "car=3.9,1.6,1.37", "--known-distance"
    known = ",".join(map(str, pixels.flat))
    assert run(*words, f"{known},29.5") == 1 and "in metres" in capsys.readouterr().err
    assert run(*words, f"{known},9") == 0
    found = as_the_node_sees_it(tmp_path)
    covariance = read_mount_covariance(tmp_path / "calibration/site.yaml", found.camera)
    site = Site(found.camera, found.output_from_camera, covariance)
    assert np.linalg.norm(np.diff(site.places(pixels), axis=0)) == pytest.approx(9, rel=0.01)
    assert 0.005 < site.speed_errors(ends[:1, :2], np.zeros(1))[0] < 0.03
