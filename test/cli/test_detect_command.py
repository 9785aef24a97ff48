import json
import resource
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from ovmono3d_core import samples
from ovmono3d_core.cli.intrinsics import centered_camera
from ovmono3d_core.cli.main import main
from ovmono3d_core.io.frames import open_clip
from ovmono3d_core.io.images import read_rgb, write_rgb
from ovmono3d_core.io.video import Video
from ovmono3d_core.io.video_writer import VideoWriter
from ovmono3d_core.settings import CameraSettings

RGB, CAMERA = samples.demo_frame()
FIND = ["--prompts", "motorcycle", "--intrinsics", "994.978,994.978,311.193,254.877"]


@pytest.fixture
def run(commands_share_detector, monkeypatch, tmp_path):
    """The command, in an empty folder, on the detector that is already loaded."""

    monkeypatch.chdir(tmp_path)
    return lambda *words: main([str(word) for word in words])


def test_json_and_pictures_match_the_api(run, detector, tmp_path):
    outputs = "--json", "out/boxes.json", "--overlay", "a.png", "--top-down", "b.png"
    assert run("detect", samples.DEMO_IMAGE, *FIND, *outputs, "--sizes", "motorcycle=2,0.7,1.1") == 0
    record, found = json.loads((tmp_path / "out/boxes.json").read_text())[0], detector(RGB, CAMERA)
    assert (record["image"], record["label"]) == (str(samples.DEMO_IMAGE), "motorcycle")
    assert record["center"] == pytest.approx(found.centers[0])
    assert record["size"] == pytest.approx([2, 0.7, 1.1], rel=0.1)
    assert record["intrinsics_guessed"] is False
    assert 0.005 < (read_rgb(tmp_path / "a.png") != RGB).mean() < 0.2
    assert read_rgb(tmp_path / "b.png").max() == 255


def test_a_bad_file_in_a_folder_is_named_and_the_rest_are_kept(run, tmp_path, capsys):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.jpg").write_bytes(samples.DEMO_IMAGE.read_bytes()[:5000])
    Image.fromarray(RGB).convert("RGBA").save(tmp_path / "in/b ü.PNG")
    assert run("detect", "in", "--prompts", "motorcycle", "--guess-intrinsics", "--json", "out.json") == 1
    assert "in/a.jpg" in capsys.readouterr().err
    record = json.loads((tmp_path / "out.json").read_text())[0]
    assert (record["image"], record["intrinsics_guessed"]) == ("in/b ü.PNG", True)


def test_a_video_gives_boxes_for_each_frame_and_a_video(run, tmp_path):
    with VideoWriter(tmp_path / "in.mp4", 10) as video:
        video.write(RGB)
        video.write(np.zeros_like(RGB))
        video.write(RGB)
    assert (
        run("detect", "in.mp4", *FIND, "--prompts", "wheel", "--json", "out.json", "--overlay", "out.mp4")
        == 0
    )
    records = json.loads((tmp_path / "out.json").read_text())
    assert {(record["frame"], record["seconds"]) for record in records} == {(0, 0), (2, 0.2)}
    assert len(list(Video(tmp_path / "out.mp4").read())) == 3


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--prompts", "motorcycle"], "--intrinsics"),
        (FIND[2:], "--prompts"),
        ([*FIND[:3], "0,0,300,200"], "not calibrated"),
        ([*FIND[:3], "2000,2000,960,540"], "not its own"),
        ([*FIND, "--json", "kept.json"], "--overwrite"),
        ([*FIND, "--overlay", ".", "--overwrite"], "over an input"),
        ([*FIND, "--camera-height", "-1"], "camera_height"),
        ([*FIND, "--mode", "roadside", "--camera-height", "7"], "camera_pitch_deg"),
    ],
)
def test_mistakes_are_named_and_nothing_is_lost(run, tmp_path, capsys, words, cause):
    (tmp_path / "kept.json").write_text("mine")
    (tmp_path / "in.jpg").write_bytes(samples.DEMO_IMAGE.read_bytes())
    assert run("detect", "in.jpg", *words) == 1
    assert cause in capsys.readouterr().err
    assert (tmp_path / "kept.json").read_text() == "mine"
    assert (tmp_path / "in.jpg").read_bytes() == samples.DEMO_IMAGE.read_bytes()


def test_the_demo_prints_and_draws(run, tmp_path, capsys):
    assert run("demo") == 0
    assert "motorcycle" in capsys.readouterr().out
    assert read_rgb(tmp_path / "ovmono3d_demo.png").shape == (500, 1241, 3)


def test_doctor_names_the_backend_and_the_engines(run, capsys):
    assert run("doctor") == 0
    printed = capsys.readouterr().out
    assert "openvino: usable" in printed and "google-owlvit-base-patch32" in printed


def test_a_parameter_file_adds_each_boxs_place_in_the_site(run, tmp_path):
    mount = "mode: roadside, max_tiles: 1, camera_height: 1.2, camera_pitch_deg: 0.0, site_frame: site"
    facing_north = "site_pose: [100.0, 200.0, 1.2, -0.70710678, 0.0, 0.0, 0.70710678]"
    (tmp_path / "site.yaml").write_text(f"/**: {{ros__parameters: {{{mount}, {facing_north}}}}}")
    assert run("detect", samples.DEMO_IMAGE, *FIND, "--params-file", "site.yaml", "--json", "out.json") == 0
    record = json.loads((tmp_path / "out.json").read_text())[0]
    x, y, z = record["center"]
    assert record["site_center"] == pytest.approx([100 + x, 200 + z, 1.2 - y], abs=1e-5)


def test_build_takes_the_settings_of_a_roadside_node(capsys):
    assert main(["build", "--mode=roadside", "--region=900,900 1900,900 1900,1000"]) == 0
    assert "Ready to run offline" in capsys.readouterr().out


@pytest.mark.parametrize("source", ["in.mp4", "frames"])
def test_tracking_gives_lasting_ids_and_velocities(run, detector, tmp_path, source):
    with VideoWriter(tmp_path / "in.mp4", 10) as video:
        for number in range(4):
            video.write(moved := np.roll(RGB, 25 * number - 50, axis=1))
            write_rgb(tmp_path / f"frames/{8 + number}.jpg", moved)
    (tmp_path / "node.yaml").write_text("/**: {ros__parameters: {track: true}}")
    how = ["--track"] if source == "in.mp4" else ["--params-file", "node.yaml", "--fps", 10]
    assert run("detect", source, *FIND, *how, "--json", "out.json", "--overlay", "out.mp4") == 0
    records = [record for record in json.loads((tmp_path / "out.json").read_text()) if record["id"] == 1]
    assert [(record["frame"], record["seconds"]) for record in records] == [(n, n / 10) for n in range(4)]
    stream = detector.stream()
    frames = open_clip(tmp_path / source, CameraSettings(), 10).read()
    tracks = [
        stream(frame.rgb, replace(CAMERA, width=frame.rgb.shape[1]), frame.seconds) for frame in frames
    ][-1]
    assert records[-1]["velocity"] == pytest.approx(tracks.velocities[tracks.ids.index(1)])
    assert records[-1]["velocity"][0] > 0
    assert len(list(Video(tmp_path / "out.mp4").read())) == 4


@pytest.mark.parametrize("calibrated_on", ["the sensor", "turned pictures", "nothing"])
def test_a_sideways_photo_gives_the_boxes_of_an_upright_one(run, detector, tmp_path, calibrated_on):
    (stored := Image.fromarray(np.rot90(RGB))).getexif()[274] = 6
    stored.save(tmp_path / "phone.png", exif=stored.getexif())
    lens, camera = FIND[2:], CAMERA
    if calibrated_on == "the sensor":
        lens = ["--intrinsics", f"994.978,994.978,254.877,{740 - 311.193}"]
    elif calibrated_on == "nothing":
        lens, camera = ["--fov-deg", 40], centered_camera(741, 500, 40)
    assert run("detect", "phone.png", *FIND[:2], *lens, "--json", "out.json") == 0
    record = json.loads((tmp_path / "out.json").read_text())[0]
    assert record["center"] == pytest.approx(detector(RGB, camera).centers[0], abs=1e-3)


def test_no_picture_is_left_out_without_a_word(run, tmp_path, capsys, caplog):
    write_rgb(tmp_path / "in/a.jfif", RGB)
    write_rgb(tmp_path / "in/more/b.jpg", RGB)
    (tmp_path / "in/IMG_1.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    assert run("detect", "in", *FIND) == 1
    printed = capsys.readouterr()
    assert "a.jfif" in printed.out and "IMG_1.HEIC" in printed.err and "more/" in caplog.text


def test_a_full_disk_leaves_the_old_boxes(run, tmp_path, capsys):
    (tmp_path / "out.json").write_text("mine")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, before[1]))
    try:
        status = run("detect", samples.DEMO_IMAGE, *FIND, "--json", "out.json", "--overwrite")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert status == 1 and "cannot write out.json" in capsys.readouterr().err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out.json", "mine")]
