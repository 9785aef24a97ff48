"""An engine that is wrong on this machine leaves only the reason in its entry, and is not built again."""

from collections.abc import Callable
from pathlib import Path

from ovmono3d_core.engines import cache
from ovmono3d_core.errors import EngineError

_REFUSAL = "refusal.txt"


class RefusedError(EngineError):
    """The engine was built, or tried, and is of no use here. Another precision or backend may be."""


def refuse(folder: Path, reason: str) -> None:
    """Does nothing if there is no reason."""
    if reason:
        for path in folder.iterdir():
            path.unlink()
        (folder / _REFUSAL).write_text(reason)


def obtain_engine(entry: Path, build: Callable[[Path], None]) -> Path:
    if (cache.obtain(entry, build) / _REFUSAL).exists():
        reason = (entry / _REFUSAL).read_text()
        raise RefusedError(f"it is wrong on this machine (delete {entry} to try again): {reason}")
    return entry
