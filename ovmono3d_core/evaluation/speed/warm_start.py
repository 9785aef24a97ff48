"""How long a new process takes to its first result, and how much memory it then runs in."""

import json
import sys
import time
from pathlib import Path

from ovmono3d_core import samples
from ovmono3d_core.detector import Detector
from ovmono3d_core.evaluation.speed.child import measure_in_child
from ovmono3d_core.settings import DetectorSettings


def measure_warm_start(settings: DetectorSettings) -> tuple[float, float]:
    """Seconds, the interpreter's own start included, and peak resident megabytes."""
    started = time.time()
    first_result, kilobytes = measure_in_child(__name__, settings)
    return first_result - started, kilobytes * 1024 / 1e6


def _start_and_run() -> None:
    detector = Detector(**json.load(sys.stdin))
    frames = samples.vga_frames()
    detector(*next(frames))
    first_result = time.time()
    for frame in frames:
        detector(*frame)
    # Not getrusage, whose peak is inherited from the parent.
    print(first_result, Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


if __name__ == "__main__":
    _start_and_run()
