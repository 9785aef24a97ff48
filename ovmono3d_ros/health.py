"""What the node and each camera tell about themselves: throttled logs, /diagnostics and ~/stats."""

import re
import time
import traceback
from collections import Counter, deque
from threading import Lock
from typing import Any

from diagnostic_msgs.msg import DiagnosticStatus, KeyValue
from rclpy.node import Node

from ovmono3d_core.errors import EngineError, InputError, OutputError
from ovmono3d_core.io.messages.geometry import nanoseconds
from ovmono3d_core.io.messages.types import Make

_REPEAT_SECONDS = 30.0
_RATE_WINDOW_SECONDS = 5.0
_EVENTS = "received", "published", "dropped", "faults"


def explain(error: Exception) -> str:
    """The message of an error that we raised ourselves, or the traceback of any other."""
    expected = isinstance(error, InputError | EngineError | OutputError)
    return str(error) if expected else "".join(traceback.format_exception(error))


class Health:
    """One entry of /diagnostics. Each subject has at most one problem, which stands until it is replaced.

    Args:
        node: Gives the log and the clock.
        name: Of the entry, after the node's own.
        prefix: Starts each line of the log.
    """

    def __init__(self, node: Node, name: str, prefix: str = "") -> None:
        self._node, self._name, self._prefix = node, name, prefix
        self._lock = Lock()
        self._problems: dict[str, tuple[bytes, str]] = {}
        self._logged: dict[str, float] = {}
        self._counts: Counter[str] = Counter()
        self._times: dict[str, deque[float]] = {event: deque(maxlen=100) for event in _EVENTS[:2]}
        self._age = self._inference_time = 0.0
        self._stages: dict[str, float] = {}
        self.backend = self.precision = ""

    def info(self, text: str) -> None:
        self._node.get_logger().info(self._prefix + text)

    def error(self, subject: str, text: str) -> None:
        if self._note(subject, DiagnosticStatus.ERROR, text):
            self._node.get_logger().error(self._prefix + text)

    def warn(self, subject: str, text: str) -> None:
        """Sets the subject's warning, or clears it if the text is empty."""
        if self._note(subject, DiagnosticStatus.WARN, text):
            self._node.get_logger().warning(self._prefix + text)

    def clear(self, *subjects: str) -> None:
        for subject in subjects:
            self._note(subject, DiagnosticStatus.OK, "")

    def clear_all_but(self, *subjects: str) -> None:
        with self._lock:
            self._problems = {name: problem for name, problem in self._problems.items() if name in subjects}

    def _note(self, subject: str, level: bytes, text: str) -> bool:
        """Whether the log should have it. Texts that differ only in their numbers are the same."""
        with self._lock:
            if not text:
                self._problems.pop(subject, None)
                return False
            self._problems[subject] = level, text
            now, wording = time.monotonic(), re.sub(r"0x\w+|[-\d.]+", "", text)
            self._logged = {old: when for old, when in self._logged.items() if now - when < _REPEAT_SECONDS}
            return self._logged.setdefault(wording, now) == now

    def count(self, event: str) -> None:
        """`event` is received, published, dropped or faults."""
        with self._lock:
            self._counts[event] += 1
            if event in self._times:
                self._times[event].append(time.monotonic())

    def is_flowing(self) -> bool:
        """Whether boxes have gone out in the last second, and no problem stands."""
        with self._lock:
            published = self._times["published"]
            return not self._problems and bool(published) and time.monotonic() - published[-1] < 1

    def frame_done(self, stamp: Any, inference_time: float, stages: dict[str, float]) -> None:
        self.count("published")
        taken = nanoseconds(stamp)
        self._age = (self._node.get_clock().now().nanoseconds - taken) / 1e9 if taken else 0.0
        self._inference_time, self._stages = inference_time, stages

    def stats_message(self, make: Make, stamp: Any, frame_id: str) -> Any:
        """The Stats of the last frame, which had this stamp."""
        header = make("std_msgs/msg/Header", stamp=stamp, frame_id=frame_id)
        stages = {"stages": list(self._stages), "stage_times": list(self._stages.values())}
        return make("ovmono3d/msg/Stats", header=header, **stages, **self._figures())

    def status(self, state: str) -> DiagnosticStatus:
        with self._lock:
            problems = sorted(self._problems.values(), reverse=True)
        values = {"state": state, **self._figures()}
        values |= {f"{stage}_time": took for stage, took in self._stages.items()}
        return DiagnosticStatus(
            level=problems[0][0] if problems else DiagnosticStatus.OK,
            name=f"{self._node.get_fully_qualified_name().lstrip('/')}: {self._name}",
            message="; ".join(text for _, text in problems) or state,
            hardware_id=self.backend or "none",
            values=[
                KeyValue(key=key, value=f"{value:.4f}" if isinstance(value, float) else str(value))
                for key, value in values.items()
            ],
        )

    def _figures(self) -> dict[str, Any]:
        with self._lock:
            return {
                "input_rate": _rate(self._times["received"]),
                "output_rate": _rate(self._times["published"]),
                **{event: self._counts[event] for event in _EVENTS},
                "backend": self.backend,
                "precision": self.precision,
                "age": self._age,
                "inference_time": self._inference_time,
            }


def _rate(times: deque[float]) -> float:
    now = time.monotonic()
    recent = [when for when in times if now - when < _RATE_WINDOW_SECONDS]
    return (len(recent) - 1) / (recent[-1] - recent[0]) if len(recent) > 1 else 0.0
