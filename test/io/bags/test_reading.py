import json
import re
import shutil
import sqlite3
import tracemalloc
from contextlib import closing
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from mcap import writer as mcap_writer
from mcap.reader import make_reader
from rosbags import convert, rosbag1
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin
from rosbags.typesys import Stores, get_typestore

from ovmono3d_core import Camera
from ovmono3d_core.errors import InputError
from ovmono3d_core.io.bags import find_bags, is_bag
from ovmono3d_core.io.bags.reader import COMPRESSED_IMAGE, Bag
from ovmono3d_core.io.bags.timeline import Entry, Moment, Timeline
from ovmono3d_core.io.messages.types import make_stored as make
from ovmono3d_core.io.messages.video import VIDEO_TYPES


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


def zstd_file_without_metadata(recording):
    path = recording.save(compression=(CompressionMode.FILE, CompressionFormat.ZSTD))
    (path / "metadata.yaml").unlink()
    return path


def bare_zstd_file(recording):
    return zstd_file(recording) / "bag.db3.zstd"


def zstd_messages(recording):
    path = recording.save("bag", StoragePlugin.SQLITE3, (CompressionMode.MESSAGE, CompressionFormat.ZSTD))
    (path / "metadata.yaml").unlink()
    return path


def reindexed(recording):
    metadata = recording.save() / "metadata.yaml"
    metadata.write_text(metadata.read_text().replace("storage_identifier: mcap", 'storage_identifier: ""'))
    return metadata.parent


def cut_metadata(recording):
    metadata = recording.save() / "metadata.yaml"
    metadata.write_bytes(metadata.read_bytes()[:150] + bytes(99))
    return metadata.parent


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
        zstd_file_without_metadata,
        bare_zstd_file,
        zstd_messages,
        reindexed,
        cut_metadata,
        ros1,
    ],
)
def test_every_kind_of_bag_gives_the_same_frames(recording, opened, store):
    path = store(recording.drive())
    dataset = opened(path, ground_frame="odom")
    assert is_bag(path)
    assert (dataset.length, dataset.notes) == (3, ())
    for _ in range(2):
        frames = list(dataset.frames)
        assert [frame.stamp for frame in frames] == [100_000_000_000, 100_100_000_000, 100_200_000_000]
        assert [frame.load_rgb()[0, 0, 0] for frame in frames] == [232, 233, 234]
        assert frames[2].camera.ground == pytest.approx([0, -1, 0, 1.2])
        assert (frames[2].camera.K == recording.camera.K).all()


def rewritten(**options):
    """As the MCAP library itself writes it, in chunks of about one image."""

    def store(recording):
        with (
            bare_file(recording).open("rb") as source,
            (path := recording.folder / "b.mcap").open("wb") as file,
        ):
            writer, channels = mcap_writer.Writer(file, chunk_size=9000, **options), {}
            writer.start("ros2")
            for schema, channel, message in make_reader(source).iter_messages():
                if channel.id not in channels:
                    kind = writer.register_schema(schema.name, schema.encoding, schema.data)
                    channels[channel.id] = writer.register_channel(channel.topic, "cdr", kind)
                writer.add_message(channels[channel.id], message.log_time, message.data, message.log_time)
            writer.finish()
        return path

    return store


def noisy(recording, images=5):
    """Pictures that do not compress, so that a cut falls in any of them."""
    recording.drive(0)
    for step in range(images):
        recording.image(
            100 + step / 10, rgb=np.random.default_rng(step).integers(256, size=(48, 64, 3), dtype="u1")
        )
    return recording


def everything(path):
    bag = Bag(path)
    return [(topic, logged, bytes(data)) for topic, logged, data in bag.records(bag.types)], bag.loss


CUT = {
    "mcap": mcap,
    "mcap with zstd chunks": rewritten(),
    "mcap with lz4 chunks": rewritten(compression=mcap_writer.CompressionType.LZ4),
    "mcap with no chunks": rewritten(use_chunking=False),
    "sqlite": sqlite,
    "sqlite by message": zstd_messages,
    "sqlite by file": zstd_file,
    "ros1": ros1,
}


@pytest.mark.parametrize("kind", CUT)
def test_a_bag_cut_at_any_byte_gives_its_whole_messages_and_names_the_loss(recording, kind):
    path = CUT[kind](noisy(recording))
    file = path if path.is_file() else next(path.glob("bag.*"))
    content, (whole, loss) = file.read_bytes(), everything(path)
    assert (len(whole), loss) == (len(recording.messages), "")
    cuts = np.random.default_rng(0).integers(len(content), size=40).tolist()
    for cut in (0, 5, len(content) - 1, len(content) - 50, *cuts):
        file.write_bytes(content[:cut])
        try:
            messages, loss = everything(path)
        except InputError as error:
            messages, loss = [], str(error)
        assert set(messages) <= set(whole) and len(set(messages)) == len(messages)
        assert messages == whole or (f"{file} is cut short or damaged" in loss)
        assert file.read_bytes() == content[:cut]
        if kind.startswith("mcap") and kind != "mcap with zstd chunks":  # stored as they are
            assert {message for message in whole if message[2] in content[:cut]} <= set(messages)
        elif kind in ("sqlite", "sqlite by message", "mcap with zstd chunks") and cut > len(content) - 9000:
            assert len(messages) >= len(whole) - 2


def test_rows_are_found_in_a_cut_sqlite_file_whose_interior_pages_are_gone(recording):
    for step in range(1500):
        recording.add("/log", 100 + step, make("std_msgs/msg/String", data=f"{step:03000}"))
    file = sqlite(recording) / "bag.db3"
    content = file.read_bytes()
    file.write_bytes(content[: len(content) // 4])
    messages, loss = everything(file)
    assert len(messages) == len(re.findall(rb"\d{3000}", file.read_bytes())) > 300
    assert f"its {len(messages)} whole messages were read" in loss


def test_messages_that_a_killed_recorder_left_in_the_write_ahead_log_are_read(recording, tmp_path):
    file = sqlite(noisy(recording)) / "bag.db3"
    whole, _ = everything(file)
    with closing(sqlite3.connect(file)) as database:
        database.executescript(
            "PRAGMA journal_mode=WAL; INSERT INTO messages (topic_id, timestamp, data) "
            "SELECT topic_id, timestamp + 100000000000, data FROM messages"
        )
        copy = shutil.copytree(file.parent, tmp_path / "copy", ignore=shutil.ignore_patterns("*.yaml"))
    before = {file: file.read_bytes() for file in copy.iterdir()}
    assert everything(copy) == (whole + [(topic, at + 10**11, data) for topic, at, data in whole], "")
    assert {file: file.read_bytes() for file in copy.iterdir()} == before


def test_a_damaged_chunk_costs_only_its_own_messages(recording):
    path = rewritten()(noisy(recording))
    (whole, _), content = everything(path), bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    messages, loss = everything(path)
    assert len(set(whole) - set(messages)) == 1 and messages[-1] == whole[-1]
    assert f"{len(whole) - 1} of its {len(whole)} messages were read" in loss


@pytest.mark.parametrize("last", [b"", b"\x89MCAP", bytes(5000), None])
def test_a_split_recording_is_read_up_to_its_broken_last_file(recording, opened, last):
    path = split_without_metadata(recording.drive())
    if last is None:
        listed = {"message_count": 99, "relative_file_paths": [f"run_{n}.mcap" for n in (2, 10, 11)]}
        (path / "metadata.yaml").write_text(json.dumps({"rosbag2_bagfile_information": listed}))
    else:
        (path / "run_11.mcap").write_bytes(last)
    dataset = opened(path)
    assert len(list(dataset.frames)) == 3
    assert str(path / "run_11.mcap") in dataset.notes[0]


def test_a_folder_of_recordings_is_told_from_a_split_one(tmp_path):
    folders = {
        "split": ["a_0.db3", "a_1.db3.zstd", "a_1.db3"],
        "day/ros1": ["r_2024-01-01-10-00-00_0.bag", "r_2024-01-01-10-05-00_1.bag"],
        "day/loose": ["monday.mcap", "2024_01.mcap", "2024_02.mcap", "notes.txt"],
        "robots": ["robot1_0.mcap", "robot2_0.mcap"],
    }
    for folder, names in folders.items():
        (tmp_path / folder).mkdir(parents=True)
        for name in names:
            (tmp_path / folder / name).touch()
    (tmp_path / "day" / "back").symlink_to(tmp_path)
    assert [path.relative_to(tmp_path).as_posix() for path in find_bags(tmp_path)] == [
        *(f"day/loose/{name}.mcap" for name in ("2024_01", "2024_02", "monday")),
        *("day/ros1", "robots/robot1_0.mcap", "robots/robot2_0.mcap", "split"),
    ]


@pytest.mark.parametrize("kind", CUT)
def test_damage_anywhere_is_named_or_harmless(recording, opened, kind):
    rng, path = np.random.default_rng(0), CUT[kind](recording.drive())
    file = path if path.is_file() else next(path.glob("bag.*"))
    clean, refused = np.fromfile(file, np.uint8), 0
    for start in rng.integers(len(clean) - 200, size=25):
        damaged = clean.copy()
        damaged[start : start + 200] = rng.integers(256, size=200)
        damaged.tofile(file)
        try:
            for frame in opened(bag := Bag(path), ground_frame="odom").frames:
                assert frame.load_rgb().shape == (48, 64, 3)
            refused += str(path) in bag.loss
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


def test_compressed_depth_in_another_unit_and_ten_bit_images(recording, opened):
    recording.info(100)
    pixels = {"height": 48, "width": 64, "data": np.full(48 * 64, 200, "<u2").view(np.uint8)}
    image = make("sensor_msgs/msg/Image", header=recording.header(100), encoding="mono16", **pixels)
    png = np.frombuffer(bytes(12) + cv2.imencode(".png", np.full((48, 64), 8000, "u2"))[1].tobytes(), "u1")
    depth = make(COMPRESSED_IMAGE, header=image.header, format="16UC1; compressedDepth png", data=png)
    recording.add("/camera/image", 100, image)
    recording.add("/camera/depth/compressedDepth", 100, depth)
    options = {"depth_topic": "/camera/depth/compressedDepth", "depth_unit": 0.00025, "bit_depth": 10}
    (frame,) = opened(recording.save(), **options).frames
    assert (frame.load_rgb()[0, 0, 0], frame.load_depth()[0, 0]) == (50, 2)


@pytest.mark.parametrize("kind", [COMPRESSED_IMAGE, *VIDEO_TYPES])
def test_video_that_starts_between_key_frames_gives_the_rest_and_a_count(recording, opened, caplog, kind):
    recording.info(100)
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.time_base = 64, 48, "yuv420p", Fraction(1, 10)
    encoder.options = {"x264-params": "keyint=5:scenecut=0:b-adapt=0:qp=5"}  # which holds pictures back
    pictures = [av.VideoFrame.from_ndarray(np.full((48, 64, 3), 20 * n, "u1"), "rgb24") for n in range(10)]
    packets = [packet for picture in [*pictures, None] for packet in encoder.encode(picture)]
    for order, packet in enumerate(packets[3:]):
        header = recording.header(100 + packet.pts)
        fields = {"header": header, "encoding" if "FFMPEG" in kind else "format": "h264"}
        if "foxglove" in kind:
            fields = {"timestamp": header.stamp, "frame_id": header.frame_id, "format": "h264"}
        recording.add("/video", 103 + order, make(kind, data=np.frombuffer(packet, "u1"), **fields))
    frames = list(opened(recording.save()).frames)
    assert [frame.stamp // 10**9 - 100 for frame in frames] == [5, 6, 7, 8, 9]
    assert [frame.load_rgb()[9, 9, 0] for frame in frames] == pytest.approx([100, 120, 140, 160, 180], abs=3)
    assert "2 of 7 video packets on /video gave no picture" in caplog.text
    del recording.messages[3:]
    with pytest.raises(InputError, match="none of the 2 video packets"):
        list(opened(recording.save("short")).frames)


def test_several_cameras_are_named_and_each_gets_its_own_calibration(recording, opened):
    recording.drive().image(100, topic="/rear/image/compressed", frame="rear")
    with pytest.raises(InputError, match="--image-topic: /camera/image, /rear/image/compressed"):
        opened(recording.save())
    with pytest.raises(InputError, match=r"it has no /front\. Topics of type .*: /camera/image, /rear"):
        opened(recording.folder / "bag", image_topic="/front")
    with pytest.raises(InputError, match="--camera-info-topic: /camera/camera_info"):
        opened(recording.folder / "bag", image_topic="/rear/image/compressed")
    recording.info(
        100, topic="/calibration", camera=Camera([[70, 0, 32], [0, 70, 24], [0, 0, 1]], 64, 48), frame="rear"
    )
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
        recording.info(stamp, logged, camera=Camera([[focal, 0, 32], [0, focal, 24], [0, 0, 1]], 64, 48))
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
