"""Every kind of bag file: whole, cut and damaged."""

import json
import re
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from mcap import writer as mcap_writer
from mcap.reader import make_reader
from rosbags import convert, rosbag1
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin
from rosbags.typesys import Stores, get_typestore

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.bags import find_bags, is_bag
from ovmono3d_core.io.bags.reader import Bag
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
