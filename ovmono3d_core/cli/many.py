"""A folder of recordings, shared out among any number of processes that see one output folder.

Each takes the next recording that no other has locked. The system frees the lock of a process that dies, so
the others take over its work. No process group is needed, and torchrun is only a way to start them.
"""

import json
import os
import shutil
import sys
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ovmono3d_core.errors import InputError
from ovmono3d_core.evaluation.process_group import take_own_gpu
from ovmono3d_core.io.bags.layout import layout
from ovmono3d_core.io.outputs import write_file

VERSION = 1
_STARTED = time.time()

Result = dict[str, Any]


def named(folder: Path, recordings: Sequence[Path], output: Path) -> dict[str, Path]:
    """Each recording outside `output`, named by its path in `folder`.

    A suffix is kept only where two names would clash.
    """
    paths = [path for path in recordings if not path.resolve().is_relative_to(output.resolve())]
    if not paths:
        raise InputError(f"{folder} holds no recording outside the output {output}")
    wholes = [path.relative_to(folder) for path in paths]
    shorts = [
        name if path.is_dir() else name.with_suffix("") for name, path in zip(wholes, paths, strict=True)
    ]
    counts = Counter(shorts)
    return {
        (short if counts[short] == 1 else whole).as_posix(): path
        for short, whole, path in zip(shorts, wholes, paths, strict=True)
    }


def reports() -> bool:
    """Whether this process prints and writes the summary. One on each machine does, in case another dies."""
    return os.environ.get("LOCAL_RANK", "0") == "0"


def share_out(
    recordings: Mapping[str, Path],
    folder: Path,
    work: Callable[[str, Path], Result],
    outputs: Callable[[str], Sequence[Path]],
    settings: Any,
    overwrite: bool,
) -> dict[str, Result]:
    """Do the work that is still missing, and wait for the other processes'.

    Args:
        recordings: From `named`.
        folder: Where progress is kept, in a hidden folder. Every process must see the same one.
        work: Takes a name and a path, writes that recording's outputs, and gives plain data for JSON. Its
            key "problem" tells of a loss that doing it again would not mend. It may raise `InputError`.
        outputs: What `work` may write for a name.
        settings: Plain data. What was made with other settings, or from other files, does not count as done.
        overwrite: Whether such outputs may be replaced.

    Returns:
        Each recording's result. One that failed has only the key "error", and a later run tries it again.
    """
    take_own_gpu()
    results: dict[str, Result] = {}
    for timeout in (0, -1):  # first what is free, then what others hold
        for name, path in recordings.items():
            record = folder / ".progress" / f"{name}.json"
            record.parent.mkdir(parents=True, exist_ok=True)
            if name not in results:
                with suppress(Timeout), FileLock(record.with_suffix(".lock"), timeout):
                    job = json.loads(json.dumps({"settings": settings, "files": _files(path)}, default=str))
                    results[name] = _obtain(record, job, outputs(name), overwrite, lambda: work(name, path))  # noqa: B023
    return {name: results[name] for name in recordings}


def _obtain(
    record: Path, job: Any, outputs: Sequence[Path], overwrite: bool, work: Callable[[], Result]
) -> Result:
    saved: dict[str, Any] = {}
    with suppress(OSError, ValueError):
        saved = json.loads(record.read_bytes())
    ours, result = (saved.get("version"), saved.get("job")) == (VERSION, job), saved.get("result")
    present = [path.name for path in outputs if path.exists()]
    if ours and result and (saved["time"] > _STARTED if "error" in result else present == saved["outputs"]):
        return result
    if present and not ours and not overwrite:
        return {"error": f"{present[0]} is from another job; choose another output or pass --overwrite"}

    def save(**more: Any) -> None:
        write_file(record, json.dumps({"version": VERSION, "job": job, "time": time.time(), **more}))

    save()
    for path in outputs:  # what a killed process left half written
        for partial in path.parent.glob(".partial-*"):
            if (partial / path.name).exists():
                shutil.rmtree(partial)
    try:
        result = work()
    except InputError as error:
        result = {"error": str(error)}
    save(result=result, outputs=[path.name for path in outputs if path.exists()])
    return result


def _files(path: Path) -> list[tuple[str, int]]:
    """The recording's file names and sizes. Times are left out, so that a copy counts as the same."""
    with suppress(OSError):
        return [(file.name, file.stat().st_size) for file in layout(path).files if file.exists()]
    return []


def conclude(results: Mapping[str, Result]) -> int:
    """Name every recording that failed or lost something, and give the exit status."""
    troubles = {name: result.get("error") or result.get("problem") for name, result in results.items()}
    for name, trouble in troubles.items():
        if trouble:
            print(f"ovmono3d: {name}: {trouble}", file=sys.stderr)
    failed, lossy = (
        sum(bool(result.get(key)) for result in results.values()) for key in ("error", "problem")
    )
    print(
        f"{len(results)} recordings: {len(results) - failed - lossy} whole, {lossy} in part, {failed} failed"
    )
    return int(bool(failed or lossy))
