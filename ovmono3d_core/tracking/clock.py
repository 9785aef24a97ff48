"""What a camera's stamps mean to its tracks."""

import math

from ovmono3d_core.errors import InputError

_LONGEST_STEP_BACK, _LONGEST_GAP = 1.0, 10.0  # seconds


def time_step(last: float, seconds: float) -> float | None:
    """The seconds from one frame to the next, or None if the clock was reset or the camera long gone.

    Drivers repeat a stamp or send a slightly earlier one now and then, which is a step of 0.
    """
    if not math.isfinite(seconds):
        raise InputError(f"the frame's time is {seconds}")
    return max(seconds - last, 0.0) if -_LONGEST_STEP_BACK <= seconds - last <= _LONGEST_GAP else None
