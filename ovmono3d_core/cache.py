"""Folders that are built once: under a lock, atomically, and again if they are found damaged."""

import json
import logging
import os
import re
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path

import filelock
import platformdirs

from ovmono3d_core.errors import EngineError

FORMAT = 3  # raise it when an entry's contents change; entries of other formats are left alone
_MANIFEST = "manifest.json"
log = logging.getLogger(__name__)


def cache_root(cache_dir: str = "") -> Path:
    chosen = cache_dir or os.environ.get("OVMONO3D_CACHE") or platformdirs.user_cache_dir("ovmono3d")
    return Path(chosen).expanduser().absolute()


def entry_name(readable: str, *identity: object) -> str:
    """A safe folder name that changes whenever anything in `identity` does."""
    digest = zlib.crc32(repr((readable, identity)).encode())
    return f"{re.sub(r'[^A-Za-z0-9.]+', '-', readable).strip('.-')[-60:]}-{digest:08x}"


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def is_whole(entry: Path) -> bool:
    try:
        checksums = json.loads((entry / _MANIFEST).read_bytes())["crc32"]
        return all(_checksum(entry / name) == checksum for name, checksum in checksums.items())
    except (OSError, ValueError, KeyError, TypeError):
        return False


def obtain(entry: Path, build: Callable[[Path], None]) -> Path:
    """`entry`, first made by `build(empty_folder)` if it is missing or damaged."""
    if is_whole(entry):
        return entry
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(f"{entry}.lock")
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            log.info("Waiting for another process that is building %s", entry)
            lock.acquire()
        try:
            if not is_whole(entry):
                _replace(entry, build)
        finally:
            lock.release()
    except OSError as error:
        raise EngineError(
            f"cannot write the cache {entry.parent}: {error.strerror or error}. "
            "Set cache_dir to a writable folder with 2 GB free."
        ) from None
    return entry


def _replace(entry: Path, build: Callable[[Path], None]) -> None:
    if entry.exists():
        log.warning("%s is damaged; building it again", entry)
    partial = Path(f"{entry}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        build(partial)
        checksums = {path.name: _checksum(path) for path in partial.iterdir()}
        (partial / _MANIFEST).write_text(json.dumps({"format": FORMAT, "crc32": checksums}))
        shutil.rmtree(entry, ignore_errors=True)
        partial.rename(entry)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
