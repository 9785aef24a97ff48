"""Runs a build step in its own process, so that its imports and its gigabytes leave with it."""

import logging
import os
import pickle
import pkgutil
import signal
import subprocess
import sys
import tempfile
import threading
import time

from ovmono3d_core.errors import EngineError, InputError

_SECONDS_BETWEEN_REPORTS = 15
log = logging.getLogger(__name__)


class CrashError(EngineError):
    """The child died inside a library, as it would again."""


def run_in_child(doing: str, function: str, *arguments: object, here: bool = False) -> None:
    """Call `function` ("module:name"), logging while it runs. With `here`, this process does the work."""
    log.info("%s (done once, then cached)", doing.capitalize()[0] + doing[1:])
    if here:
        return pkgutil.resolve_name(function)(*arguments)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "HF_HUB_DISABLE_TELEMETRY": "1"}
    command = [sys.executable, "-m", __name__, function, pickle.dumps(arguments).hex()]
    started = time.monotonic()
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=output, stderr=output
        ) as child,
    ):
        while child.poll() is None:
            try:
                child.wait(_SECONDS_BETWEEN_REPORTS)
            except subprocess.TimeoutExpired:
                log.info("Still %s (%.0f s)", doing, time.monotonic() - started)
        if child.returncode:
            output.seek(0)
            printed = output.read().decode(errors="replace").strip()
            cause = printed.rpartition(f"{__name__}: ")[2][-2000:]
            if -child.returncode in (signal.SIGSEGV, signal.SIGABRT) and "bad_alloc" not in printed:
                raise CrashError(f"{doing} crashed with signal {-child.returncode}: {cause}")
            if child.returncode < 0:
                cause = f"it was stopped by signal {-child.returncode} (9 usually means too little memory)"
            raise EngineError(f"{doing} failed: {cause}")


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the parent closes the pipe or dies
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        pkgutil.resolve_name(sys.argv[1])(*pickle.loads(bytes.fromhex(sys.argv[2])))
    except ModuleNotFoundError as error:
        sys.exit(f"{__spec__.name}: {sys.executable} has no module {error.name!r}; see `ovmono3d doctor`")
    except (EngineError, InputError, OSError) as error:
        sys.exit(f"{__spec__.name}: {error}")
