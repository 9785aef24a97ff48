import resource
from fractions import Fraction

import av
import numpy as np
import pytest

from ovmono3d_core.errors import InputError, OutputError
from ovmono3d_core.io.frames import open_clip
from ovmono3d_core.io.images import write_rgb
from ovmono3d_core.io.video import Video
from ovmono3d_core.io.video_writer import VideoWriter
from ovmono3d_core.settings import CameraSettings

COUNT = 40


def picture(number):
    """Its number is the level of the left half. The right half is noise, so that packets are large."""
    rgb = np.random.default_rng(number).integers(0, 256, (48, 64, 3), np.uint8)
    rgb[:, :32] = 20 + 5 * number
    return rgb


def number_of(frame):
    return round((frame.rgb[8:40, 4:24].mean() - 20) / 5)


def encode(path, b_frames=0, turn=None, times=None, **options):
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(
            "libx264",
            10,
            {"g": "5", "bf": str(b_frames), "sc_threshold": "0", "b_strategy": "0", "crf": "15"},
        )
        stream.codec_context.width, stream.codec_context.height = 64, 48
        if times:
            stream.codec_context.time_base = Fraction(1, 1000)
        if turn:
            stream.set_display_rotation(*turn)
        for number in range(COUNT):
            frame = av.VideoFrame.from_ndarray(picture(number), "rgb24")
            frame.pts = times[number] if times else number
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def spoil(path, packet, length=200):
    with av.open(str(path)) as container:
        start = [each.pos for each in container.demux()][packet]
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(length))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".ts", ".mov", ".flv", ".h264"])
@pytest.mark.parametrize("b_frames", [0, 2])
def test_a_whole_file_gives_every_frame_at_its_time(tmp_path, suffix, b_frames):
    video = Video(encode(tmp_path / f"a:b{suffix}", b_frames))
    frames = list(video.read())
    assert [(frame.number, number_of(frame)) for frame in frames] == [(n, n) for n in range(COUNT)]
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(COUNT) / 10, abs=1e-3)
    assert not video.problems
    assert [number_of(frame) for frame in video.read(after=2.75)] == list(range(28, COUNT))
    assert not video.problems


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_variable_rate_is_no_loss(tmp_path, suffix):
    times = np.append(0, np.random.default_rng(0).choice([33, 40, 100, 700], COUNT - 1).cumsum()).tolist()
    video = Video(encode(tmp_path / f"in{suffix}", 2, times=times))
    with VideoWriter(tmp_path / "out.mp4", video.rate) as writer:
        for frame in video.read():
            writer.write(frame.rgb, frame.seconds)
    assert not video.problems
    for clip in video, Video(tmp_path / "out.mp4"):
        assert [(frame.number, round(1000 * frame.seconds)) for frame in clip.read()] == list(
            enumerate(times)
        )


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_damage_is_passed_and_named_and_frames_keep_their_numbers(tmp_path, suffix):
    path = encode(tmp_path / f"in{suffix}", **({"cluster_time_limit": "400"} if suffix == ".mkv" else {}))
    spoil(path, 9)
    video = Video(path)
    frames = list(video.read())
    assert [(frame.number, number_of(frame)) for frame in frames] == [(n, n) for n in range(COUNT) if n != 9]
    assert video.problems == [f"{path}: damage lost frame 9"]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_a_half_copied_file_gives_its_frames_and_says_so(tmp_path, suffix):
    path = encode(tmp_path / f"in{suffix}", **({"movflags": "faststart"} if suffix == ".mp4" else {}))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    video = Video(path)
    assert 12 < len(list(video.read())) < 24 and "cut short" in video.problems[-1]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".ts"])
def test_cut_or_corrupted_bytes_give_frames_or_a_clear_error(tmp_path, suffix):
    whole = np.frombuffer(encode(path := tmp_path / f"in{suffix}", 2).read_bytes(), np.uint8)
    rng = np.random.default_rng(0)
    for trial in range(20):
        data = whole[: rng.integers(len(whole))].copy() if trial % 2 else whole.copy()
        for start in rng.integers(0, len(data), 4):
            data[start : start + rng.integers(300)] = rng.integers(256)
        path.write_bytes(data.tobytes())
        try:
            frames = list((video := Video(path)).read())
        except InputError as error:
            assert "Errno" not in str(error)
            continue
        assert (np.diff([(frame.number, frame.seconds) for frame in frames], axis=0) > 0).all() or not frames
        assert len(frames) >= COUNT - 2 or video.problems or suffix == ".ts"  # which declares no length


@pytest.mark.parametrize("degrees", [90, 180, -90])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_video_is_turned_as_a_player_shows_it(tmp_path, degrees, mirrored):
    path = encode(tmp_path / "in.mp4", turn=(degrees, mirrored))
    shown, stored = next(Video(path).read()).rgb, next(Video(path, turned=False).read()).rgb
    assert np.array_equal(shown, np.rot90(stored, degrees // 90)[:, :: -1 if mirrored else 1])


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".webm", ".ts"])
def test_what_is_written_plays_in_its_colours_at_any_size(tmp_path, suffix):
    with VideoWriter(tmp_path / f"out{suffix}", 29.97) as writer:
        for _ in range(5):
            writer.write(np.full((47, 63, 3), (200, 40, 90), np.uint8))
    frames = list((video := Video(tmp_path / f"out{suffix}")).read())
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(5) / 29.97, abs=1e-3)
    assert frames[4].rgb[20, 20] == pytest.approx([200, 40, 90], abs=4) and not video.problems


@pytest.mark.parametrize("room", [0, 2000, 20_000])
def test_a_video_that_finds_no_room_leaves_the_old_one(tmp_path, room):
    (path := tmp_path / "out.mp4").write_text("old")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        with pytest.raises(OutputError, match=r"out\.mp4"), VideoWriter(path, 10) as writer:
            for number in range(COUNT):
                writer.write(picture(number))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("names", "fps"),
    [
        (["f9", "f10", "f100"], 20),
        (["1305031102.95", "1305031103.0", "1305031103.05"], None),
        (["1403636579950000000", "1403636580000000000", "1403636580050000000"], None),
    ],
)
def test_a_folders_frames_are_in_order_and_timed(tmp_path, names, fps, caplog):
    for number, name in enumerate(names):
        write_rgb(tmp_path / f"{name}.png", picture(number))
    (tmp_path / "notes.txt").touch()
    frames = list(open_clip(tmp_path, CameraSettings(), fps).read())
    assert [(number_of(frame), frame.seconds) for frame in frames] == [(0, 0), (1, 0.05), (2, 0.1)]
    assert "notes.txt" in caplog.text
