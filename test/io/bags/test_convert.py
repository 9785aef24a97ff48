import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from ovmono3d_core.cli.main import main
from ovmono3d_core.errors import InputError
from ovmono3d_core.io.bags import notes
from ovmono3d_core.io.bags.convert import convert
from ovmono3d_core.io.bags.reader import Bag
from ovmono3d_core.io.bags.writer import BagWriter
from ovmono3d_core.io.datasets import open_dataset
from ovmono3d_core.io.datasets.kitti_raw import find_drive, read_kitti_raw
from ovmono3d_core.io.messages.geometry import transform_matrix
from ovmono3d_core.io.video_writer import VideoWriter

RIGID = "R: {} \nT: 0 0 0\n"
POSE = "<item><tx>{}</tx><ty>2</ty><tz>-1.65</tz><rz>0</rz><occlusion>{}</occlusion></item>"


@pytest.fixture
def drive(tmp_path):
    """Three frames of driving north at 1 m a frame, past a parked car."""
    drive = tmp_path / "day" / "drive"
    for folder in ("image_02/data", "oxts/data"):
        (drive / folder).mkdir(parents=True)
    (drive.parent / "calib_imu_to_velo.txt").write_text(RIGID.format("1 0 0 0 1 0 0 0 1"))
    (drive.parent / "calib_velo_to_cam.txt").write_text(RIGID.format("0 -1 0 0 0 -1 1 0 0"))
    (drive.parent / "calib_cam_to_cam.txt").write_text(
        "calib_time: 09-Jan-2012 13:57:47\nR_rect_00: 1 0 0 0 1 0 0 0 1\nS_rect_02: 6.4e+01 4.8e+01\n"
        "P_rect_02: 50 0 32 5 0 50 24 0 0 0 1 0\n"
    )
    (drive / "image_02/timestamps.txt").write_text(
        "".join(f"2011-09-26 13:00:00.{n}00000001\n" for n in range(3))
    )
    for number in range(3):
        Image.new("RGB", (64, 48), (number,) * 3).save(drive / f"image_02/data/{number:010}.png")
        latitude = 49 + np.degrees(number / 6_378_137)
        (drive / f"oxts/data/{number:010}.txt").write_text(f"{latitude} 8.4 116 0 0 {np.pi / 2} 0 0\n")
    (drive / "tracklet_labels.xml").write_text(
        "<boost_serialization><tracklets><item><objectType>Car</objectType><h>1.5</h><w>1.8</w><l>4</l>"
        f"<first_frame>1</first_frame><poses>{POSE.format(19, 0)}{POSE.format(18, 2)}</poses>"
        "</item></tracklets></boost_serialization>"
    )
    return drive


def run_convert(source, output, *options):
    return main(["bag", "convert", str(source), "-o", str(output), *options])


@pytest.mark.parametrize("from_windows", [False, True])
def test_a_drive_has_stamps_poses_and_tracklets(drive, from_windows):
    for file in [*drive.parent.rglob("*.txt"), *drive.glob("*.xml")] * from_windows:
        file.write_text(file.read_text() + "\n\n", encoding="utf-8-sig", newline="\r\n")
    frames = read_kitti_raw(find_drive(drive.parents[1])).frames
    assert frames[1].stamp == 1_317_042_000_100_000_001
    assert [frame.track_ids for frame in frames] == [[], [0], [0]]
    assert [frame.truths.ignored.tolist() for frame in frames] == [[], [False], [True]]
    assert frames[1].truths.boxes.centers[0] == pytest.approx([-1.9, 0.9, 19])
    for frame in frames[1:]:
        parked = frame.truths.boxes.transformed(frame.world_from_camera)
        assert parked.centers[0] == pytest.approx([-2, 20, -0.9], abs=1e-5)


@pytest.mark.parametrize(
    "name",
    [
        "../calib_velo_to_cam.txt",
        "image_02/timestamps.txt",
        "oxts/data/0000000001.txt",
        "tracklet_labels.xml",
    ],
)
def test_a_malformed_file_of_a_drive_is_named(drive, name):
    (drive / name).write_text("1 two\n")
    with pytest.raises(InputError, match=name.lstrip("./")):
        read_kitti_raw(drive)


def test_real_parked_cars_stay_put_while_the_camera_drives(public_data):
    places = {}
    frames = read_kitti_raw(find_drive(public_data / "kitti_raw")).frames
    for frame in frames:
        boxes = frame.truths.boxes.transformed(frame.world_from_camera)
        for track_id, label, center in zip(frame.track_ids, boxes.labels, boxes.centers, strict=True):
            if label == "car":
                places.setdefault(track_id, []).append(center)
    assert np.linalg.norm(frames[-1].world_from_camera[:3, 3]) > 100
    assert np.median([np.linalg.norm(np.std(centers, axis=0)) for centers in places.values()]) < 0.3


def test_a_converted_drive_has_its_poses_ground_and_ids(drive, tmp_path, opened):
    assert run_convert(drive, tmp_path / "out") == 0
    bag = Bag(tmp_path / "out")
    *_, tf = (bag.message(record).transforms for record in bag.records(["/tf"]))
    *_, truth = (bag.message(record) for record in bag.records(["/truth"]))
    assert (tf[0].header.frame_id, truth.detections[0].id) == ("map", "0")
    assert transform_matrix(tf[0].transform) == pytest.approx(
        read_kitti_raw(drive).frames[2].world_from_camera
    )
    for frame in opened(tmp_path / "out", ground_frame="ground").frames:
        assert frame.camera.ground == pytest.approx([0, -1, 0, 1.65])


def assert_survives(dataset, path, opened):
    originals = [frame for frame, _ in zip(dataset.frames, range(3), strict=False)]
    with BagWriter(path, path.parent / "input") as writer:
        convert(dataset, originals, writer)
    converted = opened(path)
    assert (converted.categories, converted.category_ids) == (dataset.categories, dataset.category_ids)
    for before, after in zip(originals, converted.frames, strict=True):
        assert (before.id, before.name, before.proximity) == (after.id, after.name, after.proximity)
        assert (before.load_rgb() == after.load_rgb()).all()
        assert before.truths.boxes.labels == after.truths.boxes.labels
        for one, other, names in (
            (before.camera, after.camera, ["K", "up", "ground"]),
            (before.truths, after.truths, ["truncation", "ignored"]),
            (before.truths.boxes, after.truths.boxes, ["boxes2d", "centers", "sizes", "rotations"]),
            (before.kitti, after.kitti, ["rows", "offset", "up"] * bool(before.kitti)),
        ):
            for name in names:
                assert getattr(other, name) == pytest.approx(getattr(one, name), abs=1e-3), name
        assert (
            before.load_depth is after.load_depth is None or (before.load_depth() == after.load_depth()).all()
        )


@pytest.mark.parametrize(
    "name", ["kitti/val.json", "kitti", "indoor", "rgbd", "rope3d", "dair_v2x_i", "tabletop"]
)
def test_all_that_scoring_needs_survives_conversion(public_data, tmp_path, opened, name):
    assert_survives(open_dataset(public_data / name), tmp_path / "out", opened)


def test_frames_with_different_cameras_and_depth_survive_conversion(drive, tmp_path, opened):
    dataset = read_kitti_raw(drive)
    first, second, third = dataset.frames
    tilted = replace(second.camera, K=[[90, 0, 32], [0, 90, 24], [0, 0, 1]], up=[0, -1, -0.2], ground=None)
    frames = [
        replace(first, load_depth=lambda: np.full((48, 64), 2.5, np.float32)),
        replace(second, camera=tilted, proximity=True),
        replace(third, camera=replace(tilted, up=None)),
    ]
    assert_survives(replace(dataset, frames=frames), tmp_path / "out", opened)


def test_notes_of_another_version_are_refused():
    with pytest.raises(ValueError, match="convert the dataset again"):
        notes.read_note(json.dumps({"version": notes.VERSION + 1}))


def test_a_missing_image_is_named_and_the_frames_before_it_are_kept(drive, tmp_path, opened, capsys):
    (drive / "image_02/data/0000000002.png").unlink()
    assert run_convert(drive, tmp_path / "out") == 1
    assert "0000000002.png" in capsys.readouterr().err
    assert len(list(opened(tmp_path / "out").frames)) == 2


def test_only_a_bag_is_replaced_only_when_asked_and_only_by_another(drive, tmp_path, capsys):
    output = tmp_path / "a b?%20.v2"
    assert run_convert(drive, output) == 0
    assert run_convert(drive, output) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert run_convert(drive, output, "--overwrite") == 0
    for precious in (drive, drive.parent, drive / "oxts", drive / "tracklet_labels.xml"):
        assert run_convert(drive, precious, "--overwrite") == 1
    (drive / "image_02/data/0000000000.png").unlink()
    assert run_convert(drive, output, "--overwrite") == 1
    assert Bag(output).counts["/camera/image"] == 3
    assert sorted(path.name for path in tmp_path.iterdir()) == [output.name, "day"]


def test_a_level_frame_gives_gravity_with_no_height(drive, tmp_path, opened):
    dataset = read_kitti_raw(drive)
    camera = replace(dataset.frames[0].camera, up=[0, -1, -0.2], ground=None)
    with BagWriter(tmp_path / "out", drive) as writer:
        convert(None, [replace(dataset.frames[0], camera=camera, truths=None)], writer)
    (frame,) = opened(tmp_path / "out", ground_frame="level").frames
    assert frame.camera.up == pytest.approx(camera.up) and frame.camera.ground is None


def test_a_video_and_a_folder_of_frames_become_bags(drive, tmp_path, opened, capsys):
    with VideoWriter(video := tmp_path / "clip.mp4", 5) as writer:
        for level in (50, 100, 150):
            writer.write(np.full((48, 64, 3), level, np.uint8))
    assert run_convert(video, tmp_path / "out") == 1
    assert "--intrinsics" in capsys.readouterr().err
    lens = "--intrinsics", "60,60,32,24", "--camera-height", "2", "--camera-pitch-deg", "0"
    for source, levels, options in (
        (video, [50, 100, 150], ()),
        (drive / "image_02/data", [0, 1, 2], ("--fps", "5")),
    ):
        assert run_convert(source, tmp_path / "out", "--overwrite", *lens, *options) == 0
        frames = list(opened(tmp_path / "out", ground_frame="ground").frames)
        assert [frame.load_rgb()[0, 0, 0] for frame in frames] == pytest.approx(
            levels, abs=3 * (source == video)
        )
        assert np.diff([frame.stamp for frame in frames]).tolist() == [200_000_000] * 2
        assert (frames[2].camera.K[0, 0], *frames[2].camera.ground) == pytest.approx([60, 0, -1, 0, 2])
    assert run_convert(drive, tmp_path / "other", *lens) == 1


def test_a_full_disk_is_an_error_and_no_bag_is_reported(drive, tmp_path, capsys, files_limited_to):
    with files_limited_to(20_000):
        assert run_convert(drive, tmp_path / "out") == 1
    printed = capsys.readouterr()
    assert f"cannot write {tmp_path / 'out'}" in printed.err and "Wrote" not in printed.out
    assert [path.name for path in tmp_path.iterdir()] == ["day"]
