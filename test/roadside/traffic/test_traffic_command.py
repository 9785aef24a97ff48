import csv
import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

from ovmono3d_core.cli import traffic
from ovmono3d_core.cli.main import main
from ovmono3d_core.io.bags.convert import convert
from ovmono3d_core.io.bags.writer import BagWriter
from ovmono3d_core.io.datasets import Dataset, Frame
from ovmono3d_core.io.images import write_rgb
from ovmono3d_core.io.video import Video
from ovmono3d_core.io.video_writer import VideoWriter
from ovmono3d_core.roadside.calibration import files
from ovmono3d_core.roadside.calibration.mount import Mount
from ovmono3d_core.roadside.traffic import observations
from ovmono3d_core.roadside.traffic.pictures import boxes_in_camera
from ovmono3d_core.settings import DetectorSettings

MOUNT = ["--camera-height", "8", "--camera-pitch-deg", "15", "--camera-roll-deg", "0", "--prompts", "=car"]
LENS = ["--intrinsics", "800,800,480,270"]
SHAPES = [
    "--lines-in-metres",
    "--lines",
    "@stop=30,-5 30,5",
    "--zones",
    "a=0,-5,25,-5,25,5",
    "--zones",
    "b=35,-9,35,9,90,0",
]
COUNT, SPEED = 40, 9.0


def picture(site, number):
    """A chequered box that drives away. Its number is in the corner, for the stand-in for the networks."""
    rgb = np.full((540, 960, 3), 90, np.uint8)
    box = car(site, number)
    left, top, right, bottom = box.boxes2d[0].round().astype(int)
    pattern = np.random.default_rng(0).integers(0, 255, (5, 5, 3), np.uint8)
    rgb[top:bottom, left:right] = cv2.resize(
        pattern, (right - left, bottom - top), interpolation=cv2.INTER_NEAREST
    )
    rgb[:32, :32] = 20 + 5 * number
    return rgb


def car(site, number):
    place = np.array([[18 + SPEED * number / 10, -2]])
    return boxes_in_camera(site, ["=car"], place, np.zeros(1), np.array([[4.4, 1.8, 1.5]]))


@pytest.fixture
def run(site, monkeypatch, tmp_path):
    class Boxes:
        stream = traffic.Detector.stream

        def __init__(self, **settings):
            self.settings = DetectorSettings(**settings)

        def timed(self, rgb, camera, depth=None, view_cache=None):
            command.seen.append(number := round((rgb[8:24, 8:24].mean() - 20) / 5))
            if number >= command.interrupt:
                raise KeyboardInterrupt
            found = car(site, number)
            return replace(found, covariances=found.covariances * 1e-7), {}

    def command(*words):
        return main(["traffic", *words])

    command.seen, command.interrupt = [], COUNT
    monkeypatch.setattr(traffic, "Detector", Boxes)
    monkeypatch.setattr(observations, "PART_SECONDS", 1.0)
    monkeypatch.chdir(tmp_path)
    with VideoWriter(tmp_path / "clip.mp4", 10) as video:
        for number in range(COUNT):
            video.write(picture(site, number))
    return command


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def check(folder):
    (crossing,) = table(folder / "crossings.csv")
    assert (crossing["line"], crossing["direction"], crossing["class"]) == ("'@stop", "forward", "'=car")
    assert float(crossing["time_s"]) == pytest.approx(12 / SPEED, abs=0.1)
    assert float(crossing["speed_kmh"]) == pytest.approx(3.6 * SPEED, rel=0.03)
    assert [(user["from_zone"], user["to_zone"]) for user in table(folder / "road_users.csv")] == [("a", "b")]


def test_a_video_becomes_tables_pictures_and_a_video(run, site, tmp_path):
    files.write_site(tmp_path / "site.yaml", Mount(15, 0, 8, np.diag([0, 0, 0.1**2])), site.pose, "")
    files.write_parameters(tmp_path / "parameters.yaml", {"interval": 2})
    assert run("clip.mp4", *MOUNT, *LENS, *SHAPES, "--params-file", "parameters.yaml", "--video") == 0
    check(study := tmp_path / "study")
    counts = [
        (row["start_s"], row["direction"], row["total"], row["'=car"]) for row in table(study / "counts.csv")
    ]
    assert counts[:3] == [
        ("0.00", "forward", "1", "1"),
        ("0.00", "backward", "0", "0"),
        ("2.00", "forward", "0", "0"),
    ]
    assert [row["total"] for row in table(study / "turns.csv")] == ["1", "0"]
    assert table(study / "speeds.csv")[0]["calibration_sd_percent"] == "10.00"
    assert json.loads((study / "study.json").read_text())["road_users"] == {"=car": 1}
    assert len(list(Video(study / "traffic.mp4").read())) == COUNT and (study / "paths_above.jpg").exists()


def test_an_interrupted_run_goes_on_and_a_finished_one_is_counted_again_at_once(run, tmp_path, capsys):
    run.interrupt = 25
    assert run("clip.mp4", *MOUNT, *LENS, *SHAPES) == 130
    assert not list(tmp_path.glob("study/*.csv"))
    run.seen, run.interrupt = [], COUNT
    assert run("clip.mp4", *MOUNT, *LENS, *SHAPES) == 0
    assert run.seen[0] == 21
    check(tmp_path / "study")

    run.seen = []
    assert run("clip.mp4", *MOUNT, *LENS) == 1 and "--overwrite" in capsys.readouterr().err
    assert run("clip.mp4", *MOUNT, *LENS, "--lines", "far=300,250,700,250", "--overwrite") == 0
    assert not run.seen and table(tmp_path / "study/crossings.csv")[0]["line"] == "far"
    assert run("clip.mp4", *MOUNT, *LENS, "--score-threshold", "0.2", "--overwrite") == 0 and run.seen[0] == 0


def test_a_bag_gives_the_same_study(run, site, tmp_path):
    frames = [
        Frame(number, site.camera, lambda number=number: picture(site, number)) for number in range(COUNT)
    ]
    with BagWriter(tmp_path / "bag", tmp_path / "clip.mp4") as writer:
        convert(Dataset("road", "made", (), frames, COUNT), frames, writer)
    assert run("bag", *MOUNT, *SHAPES) == 0
    check(tmp_path / "study")


def test_a_folder_of_frames_may_hold_its_own_study(run, site, tmp_path):
    (tmp_path / "frames").mkdir()
    for number in range(0, COUNT, 2):
        write_rgb(tmp_path / f"frames/{number}.png", picture(site, number))
    words = "frames", *MOUNT, *LENS, *SHAPES, "--fps", "5", "-o", "frames/study", "--video", "--overwrite"
    assert run(*words) == 0
    run.seen = []
    assert run(*words) == 0 and not run.seen
    check(tmp_path / "frames/study")


def test_a_variable_frame_rate_gives_the_same_speed(run, site, tmp_path):
    with VideoWriter(tmp_path / "uneven.mp4", 10) as video:
        for number in [*range(8), *range(8, COUNT, 2)]:
            video.write(picture(site, number), number / 10)
    assert run("uneven.mp4", *MOUNT, *LENS, *SHAPES) == 0
    check(tmp_path / "study")


def test_a_preview_runs_no_network(run, tmp_path):
    assert run("clip.mp4", *MOUNT, *LENS, *SHAPES, "--preview") == 0
    assert not run.seen and [path.name for path in (tmp_path / "study").iterdir()] == ["preview.jpg"]


def test_a_study_needs_the_height(run, capsys):
    assert run("clip.mp4", *MOUNT[2:], *LENS) == 1 and "height and pitch" in capsys.readouterr().err


def test_a_folder_of_recordings_gets_one_summary_and_a_bad_one_stops_nothing(run, tmp_path):
    (tmp_path / "week/monday").mkdir(parents=True)
    (tmp_path / "week/friday.mp4").write_text("no video")
    (tmp_path / "clip.mp4").rename(tmp_path / "week/monday/8.mp4")
    assert run("week", *MOUNT, *LENS, *SHAPES) == 1
    check(tmp_path / "study/monday/8")
    rows = [
        (row["recording"], row["count"], bool(row["problem"]))
        for row in table(tmp_path / "study/summary.csv")
    ]
    assert rows == [("friday", "", True), ("monday/8", "1", False), ("monday/8", "0", False)]
