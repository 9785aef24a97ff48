import os
import resource
from contextlib import contextmanager

import pytest

from ovmono3d_core.errors import OutputError
from ovmono3d_core.io.outputs import atomic_output, write_file


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_write_that_finds_no_room_leaves_the_old_file(tmp_path):
    path = tmp_path / "boxes.json"
    write_file(path, "old")
    with (
        pytest.raises(OutputError, match=r"cannot write .*boxes.json: File too large"),
        files_limited_to(100),
    ):
        write_file(path, bytes(1000))
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["bag", "old"])
def test_a_folder_is_replaced_whole_or_not_at_all(tmp_path, name):
    path = tmp_path / name
    write_file(path / "first", "1")
    with pytest.raises(KeyboardInterrupt), atomic_output(path) as partial:
        write_file(partial / "second", "2")
        raise KeyboardInterrupt
    assert [file.name for file in path.iterdir()] == ["first"]
    with atomic_output(path) as partial:
        write_file(partial / "second", "2")
    assert sorted(tmp_path.rglob("*")) == [path, path / "second"]


def test_a_file_never_replaces_a_folder(tmp_path):
    write_file(tmp_path / "folder/kept", "1")
    with pytest.raises(OutputError, match="Is a directory"):
        write_file(tmp_path / "folder", "2")
    assert (tmp_path / "folder/kept").exists()


def test_two_writers_of_one_file_do_not_mix(tmp_path):
    with atomic_output(tmp_path / "cache") as last, atomic_output(tmp_path / "cache") as first:
        last.write_text("last")
        first.write_text("first")
    assert (tmp_path / "cache").read_text() == "last"


def test_links_permissions_and_pipes_are_kept(tmp_path):
    real, link, pipe = tmp_path / "real", tmp_path / "link", tmp_path / "pipe"
    real.touch(0o600)
    link.symlink_to(real)
    write_file(link, "new")
    assert link.is_symlink() and real.read_text() == "new" and real.stat().st_mode & 0o777 == 0o600
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_file(pipe, "through")
        assert reader.read() == "through"


def test_an_error_in_reading_an_input_is_not_blamed_on_the_output(tmp_path):
    with pytest.raises(FileNotFoundError), atomic_output(tmp_path / "out"):
        (tmp_path / "missing").read_text()
    with pytest.raises(OutputError, match="its own"), atomic_output(tmp_path / "out", (RuntimeError,)):
        raise RuntimeError("a library's error of its own")
