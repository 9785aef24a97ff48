import shutil
import sqlite3
import tracemalloc
from contextlib import closing

import numpy as np
import pytest
from rosbags import convert, rosbag1
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin
from rosbags.typesys import Stores, get_typestore

from ovmono3d_core import Camera
from ovmono3d_core.errors import InputError
from ovmono3d_core.io.bags import is_bag
from ovmono3d_core.io.bags.timeline import Entry, Moment, Timeline
from ovmono3d_core.io.messages.types import make_stored as make


def mcap(recording):
    return recording.save()


def sqlite(recording):
    return recording.save(plugin=StoragePlugin.SQLITE3)


def sqlite_without_definitions(recording):
    path = sqlite(recording)
    with closing(sqlite3.connect(path / "bag.db3")) as database:
        database.executescript("DROP TABLE message_definitions; UPDATE schema SET schema_version = 3")
    return path


def without_metadata(recording):
    path = sqlite_without_definitions(recording)
    (path / "metadata.yaml").unlink()
    return path


def split_without_metadata(recording):
    messages, path = sorted(recording.messages, key=lambda entry: entry[1]), recording.folder / "my run.bag"
    path.mkdir()
    for number, recording.messages in ((2, messages[:5]), (10, messages[5:])):
        shutil.move(recording.save(f"run_{number}") / f"run_{number}.mcap", path)
    return path


def oddly_named(recording):
    return sqlite(recording).rename(recording.folder / "run #2? 100%25 é")


def bare_file(recording):
    return recording.save() / "bag.mcap"


def zstd_file(recording):
    return recording.save(
        plugin=StoragePlugin.SQLITE3, compression=(CompressionMode.FILE, CompressionFormat.ZSTD)
    )


def ros1(recording):
    path, store = recording.folder / "old.bag", get_typestore(Stores.ROS1_NOETIC)
    convert.convert([recording.save()], path, "sqlite3", 8, None, "file", None, store, (), (), (), ())
    with rosbag1.Reader(path) as reader:
        assert reader.message_count == len(recording.messages)
    return path


@pytest.mark.parametrize(
    "store",
    [
        mcap,
        sqlite,
        sqlite_without_definitions,
        without_metadata,
        split_without_metadata,
        oddly_named,
        bare_file,
        zstd_file,
        ros1,
    ],
)
def test_every_kind_of_bag_gives_the_same_frames(recording, opened, store):
    path = store(recording.drive())
    dataset = opened(path, ground_frame="odom")
    assert is_bag(path)
    assert dataset.length == 3
    for _ in range(2):
        frames = list(dataset.frames)
        assert [frame.stamp for frame in frames] == [100_000_000_000, 100_100_000_000, 100_200_000_000]
        assert [frame.load_rgb()[0, 0, 0] for frame in frames] == [232, 233, 234]
        assert frames[2].camera.ground == pytest.approx([0, -1, 0, 1.2])
        assert (frames[2].camera.K == recording.camera.K).all()


@pytest.mark.parametrize("store", [mcap, sqlite, without_metadata, zstd_file, ros1])
@pytest.mark.parametrize("kept", [0, 0.001, 0.5, 0.9])
def test_a_truncated_bag_is_named(recording, opened, store, kept):
    path = store(recording.drive())
    file = path if path.is_file() else next(path.glob("bag.*"))
    file.write_bytes(file.read_bytes()[: int(file.stat().st_size * kept)])
    with pytest.raises(InputError, match="cut short or damaged") as error:
        list(opened(path).frames)
    assert str(path) in str(error.value)


@pytest.mark.parametrize("store", [mcap, sqlite, ros1])
def test_damage_anywhere_is_an_input_error_or_harmless(recording, opened, store):
    rng, path = np.random.default_rng(0), store(recording.drive())
    file = path if path.is_file() else next(path.glob("bag.*"))
    clean, refused = np.fromfile(file, np.uint8), 0
    for start in rng.integers(len(clean) - 200, size=12):
        damaged = clean.copy()
        damaged[start : start + 200] = rng.integers(256, size=200)
        damaged.tofile(file)
        try:
            for frame in opened(path, ground_frame="odom").frames:
                assert frame.load_rgb().shape == (48, 64, 3)
        except InputError as error:
            assert str(path) in str(error)
            refused += 1
    assert refused


def test_what_is_not_a_bag_is_refused(tmp_path, opened):
    assert not is_bag(tmp_path)
    with pytest.raises(InputError, match="is not a bag"):
        opened(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        opened(tmp_path / "gone.mcap")


def test_a_real_ros1_bag(public_data, opened):
    (frame,) = opened(public_data / "ros1_bags" / "aruco_marker.bag").frames
    assert frame.load_rgb().shape == (frame.camera.height, frame.camera.width, 3)
    assert frame.camera.distortion is not None


def depth_message(recording, stamp, millimetres):
    data = np.full(48 * 64, millimetres, "<u2").view(np.uint8)
    shape = {"height": 48, "width": 64, "step": 128}
    return make("sensor_msgs/msg/Image", header=recording.header(stamp), encoding="16UC1", data=data, **shape)


def test_depth_debug_and_compressed_copies_are_not_other_cameras(recording, opened):
    recording.drive().image(100, topic="/camera/image/compressed")
    recording.image(100, topic="/ovmono3d/debug_image")
    for stamp, millimetres in ((99.97, 1000), (100.002, 2000), (100.09, 3000)):
        recording.add("/aligned", stamp + 0.1, depth_message(recording, stamp, millimetres))
    path = recording.save()
    assert [frame.load_depth for frame in opened(path).frames] == [None] * 3
    depths = [frame.load_depth for frame in opened(path, depth_topic="aligned").frames]
    assert [load and load()[0, 0] for load in depths] == [2, 3, None]


def test_depth_in_another_frame_is_reprojected_or_refused(recording, opened, caplog):
    depth = recording.drive().add("/depth/image", 100, depth_message(recording, 100, 3000))
    depth.header.frame_id = "depth_optical"

    def load(name):
        first, _, _ = opened(recording.save(name), depth_topic="depth/image").frames
        return first.load_depth()

    with pytest.raises(InputError, match="cannot be reprojected: the bag has no /depth/camera_info"):
        load("bare")
    assert "2 of 3 frames had no depth within 0.05 s" in caplog.text
    recording.info(100, topic="/depth/camera_info", frame="depth_optical")
    with pytest.raises(InputError, match="cannot be reprojected: TF does not join"):
        load("with_info")
    behind = np.eye(4)
    behind[2, 3] = -1
    recording.tf(0, "camera_optical", "depth_optical", behind, 100, "/tf_static")
    assert np.nanmin(load("with_tf")) == np.nanmax(load("again")) == 2


def test_several_cameras_are_named_and_each_gets_its_own_calibration(recording, opened):
    recording.drive().image(100, topic="/rear/image/compressed", frame="rear")
    with pytest.raises(InputError, match="--image-topic: /camera/image, /rear/image/compressed"):
        opened(recording.save())
    with pytest.raises(InputError, match=r"it has no /front\. Topics of type .*: /camera/image, /rear"):
        opened(recording.folder / "bag", image_topic="/front")
    with pytest.raises(InputError, match="--camera-info-topic: /camera/camera_info"):
        opened(recording.folder / "bag", image_topic="/rear/image/compressed")
    recording.info(100, topic="/calibration", camera=Camera(np.diag([70, 70, 1]), 64, 48), frame="rear")
    (frame,) = opened(recording.save("both"), image_topic="rear/image/compressed").frames
    assert frame.camera.K[0, 0] == 70


def test_with_no_camera_info_a_calibration_file_is_asked_for_and_used(recording, opened, tmp_path):
    recording.image(100)
    with pytest.raises(InputError, match="--calibration-file"):
        opened(recording.save())
    (tmp_path / "camera.yaml").write_text(
        "image_width: 64\nimage_height: 48\ncamera_matrix: {data: [80, 0, 32, 0, 80, 24, 0, 0, 1]}\n"
        "distortion_coefficients: {data: []}"
    )
    (frame,) = opened(tmp_path / "bag", calibration_file=str(tmp_path / "camera.yaml")).frames
    assert frame.camera.K[0, 0] == 80


def test_camera_info_may_be_late_latched_unstamped_or_change(recording, opened):
    for stamp in (100, 130, 170, 171, 172):
        recording.image(stamp)
    for stamp, logged, focal in ((0, 120, 60), (171, 171.01, 70), (0, 171.5, 80)):
        recording.info(stamp, logged, camera=Camera(np.diag([focal, focal, 1]), 64, 48))
    assert [frame.camera.K[0, 0] for frame in opened(recording.save()).frames] == [60, 60, 60, 70, 80]


def test_frames_outside_tf_are_left_out_and_counted(recording, opened, caplog):
    recording.drive().image(99)
    assert len(list(opened(recording.save(), ground_frame="odom").frames)) == 3
    assert "odom -> base starts 0.970 s after" in caplog.text
    assert "1 of 4 frames" in caplog.text
    with pytest.raises(InputError, match="its frames: base, camera_optical, odom"):
        list(opened(recording.folder / "bag", ground_frame="map").frames)


def test_another_robots_tf_is_not_mixed_in(recording, opened):
    recording.drive().tf(0, "base", "camera_optical", np.eye(4), 100.05, "/other/tf_static")
    assert [frame.camera.ground[3] for frame in opened(recording.save(), ground_frame="base").frames] == [
        1.2
    ] * 3


def test_a_timeline_agrees_with_a_search_of_everything():
    rng, timeline = np.random.default_rng(0), Timeline(10**9)
    logged = np.cumsum(rng.integers(1, 10**8, 400)).tolist()
    stamps = [time - int(rng.integers(2 * 10**8)) for time in logged]
    for number, (stamp, time) in enumerate(zip(stamps, logged, strict=True)):
        timeline.add(Entry(stamp, time, number))
        asked = time - int(rng.integers(10**9))
        nearest = np.abs(np.subtract(stamps[: number + 1], asked)).argmin()
        assert timeline.nearest(Moment(asked, asked), 10) == nearest


def test_memory_does_not_grow_with_the_bag(recording, opened):
    def peak(name, seconds):
        recording.messages = []
        recording.drive(1)
        for stamp in range(101, 101 + seconds):
            recording.image(stamp)
            recording.info(stamp)
            recording.odometry(stamp, 0)
            recording.boxes("/boxes", stamp, [[5, 0, 0]] * 3)
        dataset = opened(recording.save(name, StoragePlugin.SQLITE3), truth_topic="/boxes")
        tracemalloc.start()
        try:
            assert sum(1 for _ in dataset.frames) == seconds + 1
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak("warm-up", 2)
    assert peak("long", 130) < peak("short", 30) + 100_000  # the long one holds 1 MB more
