"""The one way in which files and folders are written: whole, or not at all."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ovmono3d_core.errors import OutputError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def atomic_output(path: Path, errors: tuple[type[Exception], ...] = ()) -> Iterator[Path]:
    """Gives a temporary path to write, and moves it to `path` if the block ends without an exception.

    The temporary path has the same name as `path`, in a hidden folder beside it, and does not exist yet.
    Make a file or a folder there, and close it inside the block. If nothing is made, nothing is replaced.
    Several processes may write one file at once: the last to finish wins.

    Args:
        path: The file or folder to write. A link is followed; a pipe or a device is written directly.
        errors: What the writing library raises in place of `OSError` when it cannot write.

    Raises:
        OutputError: The output cannot be written. What was at `path` is unchanged.
    """
    if path.exists() and not (path.is_file() or path.is_dir()):
        with _named(path, errors):
            yield path
        return
    target = path.resolve()
    with _named(path, (OSError,)):
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=target.parent))
    try:
        with _named(path, errors):
            yield scratch / target.name
        with _named(path, (OSError,)):
            _publish(scratch / target.name, target)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def write_file(path: Path, content: str | bytes) -> None:
    """Writes `content` through `atomic_output`; text as UTF-8."""
    with atomic_output(path, (OSError,)) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def _named(path: Path, errors: tuple[type[Exception], ...]) -> Iterator[None]:
    """Turns a failed write into an `OutputError`.

    Other errors pass, since the block may also read its inputs.
    """
    try:
        yield
    except OutputError:
        raise
    except Exception as error:
        if not isinstance(error, errors) and getattr(error, "errno", None) not in _NO_ROOM:
            raise
        raise OutputError(f"cannot write {path}: {getattr(error, 'strerror', None) or error}") from None


def _publish(partial: Path, target: Path) -> None:
    if not partial.exists():
        return
    for part in (partial, *partial.rglob("*")):  # a full disk may be reported only now, as on NFS
        descriptor = os.open(part, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    if target.exists() and target.is_dir() == partial.is_dir():
        shutil.copymode(target, partial)
    if not (target.is_dir() and partial.is_dir()):
        partial.replace(target)
        return
    old = target.rename(partial.with_name("old" if partial.name != "old" else "older"))
    try:
        partial.rename(target)
    except BaseException:
        old.rename(target)
        raise
