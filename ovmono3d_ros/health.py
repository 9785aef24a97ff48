"""What the node tells about itself: throttled logs, /diagnostics and ~/stats."""

import re
import time
from collections import Counter, deque
from threading import Lock
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from ovmono3d.msg import Stats
from rclpy.node import Node

from ovmono3d_core.io.messages.geometry import nanoseconds
from ovmono3d_ros.messages import publisher_on

_REPEAT_SECONDS = 30.0
_RATE_WINDOW_SECONDS = 5.0


class Health:
    """Each subject has at most one problem, which stands until the subject is reported on again."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._diagnostics = publisher_on(node, DiagnosticArray, "/diagnostics", 5)
        self._stats = publisher_on(node, Stats, "~/stats", 10)
        self._lock = Lock()
        self._problems: dict[str, tuple[bytes, str]] = {}
        self._logged: dict[str, float] = {}
        self._counts: Counter[str] = Counter()
        self._times: dict[str, deque[float]] = {name: deque(maxlen=100) for name in ("received", "published")}
        self._last = Stats()
        self.backend = self.precision = ""

    def error(self, subject: str, text: str) -> None:
        if self._note(subject, DiagnosticStatus.ERROR, text):
            self._node.get_logger().error(text)

    def warn(self, subject: str, text: str) -> None:
        """Empty text means that all is well."""
        if self._note(subject, DiagnosticStatus.WARN, text):
            self._node.get_logger().warning(text)

    def clear(self, *subjects: str) -> None:
        for subject in subjects:
            self._note(subject, DiagnosticStatus.OK, "")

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

    def frame_done(self, header: Any, inference_time: float, stages: dict[str, float]) -> None:
        self.count("published")
        stamp = nanoseconds(header.stamp)
        self._last = Stats(
            header=header,
            age=(self._node.get_clock().now().nanoseconds - stamp) / 1e9 if stamp else 0.0,
            inference_time=inference_time,
            stages=list(stages),
            stage_times=list(stages.values()),
            **self._totals(),
        )
        self._stats.publish(self._last)

    def _totals(self) -> dict[str, Any]:
        with self._lock:
            return {
                "input_rate": _rate(self._times["received"]),
                "output_rate": _rate(self._times["published"]),
                **{event: self._counts[event] for event in ("received", "published", "dropped", "faults")},
                "backend": self.backend,
                "precision": self.precision,
            }

    def publish_diagnostics(self, state: str) -> None:
        with self._lock:
            problems = sorted(self._problems.values(), reverse=True)
        last = self._last
        values = {"state": state, **self._totals(), "age": last.age, "inference_time": last.inference_time}
        values |= {f"{stage}_time": took for stage, took in zip(last.stages, last.stage_times, strict=True)}
        message = DiagnosticArray()
        message.header.stamp = self._node.get_clock().now().to_msg()
        message.status = [
            DiagnosticStatus(
                level=problems[0][0] if problems else DiagnosticStatus.OK,
                name=f"{self._node.get_fully_qualified_name().lstrip('/')}: detector",
                message="; ".join(text for _, text in problems) or state,
                hardware_id=self.backend or "none",
                values=[
                    KeyValue(key=key, value=f"{value:.4f}" if isinstance(value, float) else str(value))
                    for key, value in values.items()
                ],
            )
        ]
        self._diagnostics.publish(message)


def _rate(times: deque[float]) -> float:
    now = time.monotonic()
    recent = [when for when in times if now - when < _RATE_WINDOW_SECONDS]
    return (len(recent) - 1) / (recent[-1] - recent[0]) if len(recent) > 1 else 0.0
