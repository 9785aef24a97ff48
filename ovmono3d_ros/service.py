"""The ~/detect service: requests wait here until the camera has an image taken after them."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from threading import Lock
from typing import Any

from ovmono3d.srv import Detect
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.task import Future

from ovmono3d_core.errors import InputError
from ovmono3d_core.settings import DetectorSettings
from ovmono3d_ros.health import explain
from ovmono3d_ros.inputs import Frame

MAX_TIMEOUT = 60.0
MAX_WAITING = 100


@dataclass(eq=False)
class Request:
    prompts: tuple[str, ...]
    frame_id: str
    timeout: float
    stamp: int  # the node's clock
    begins: float  # time.monotonic()
    answer: Future = field(repr=False)
    lag: float = 0.0  # of the last image that came after the request but was stamped before it

    def is_met_by(self, frame: Frame) -> bool:
        if frame.received <= self.begins:
            return False
        if 0 < frame.stamp < self.stamp:
            self.lag = (self.stamp - frame.stamp) / 1e9
            return False
        return True


class DetectService:
    """One camera's ~/detect service. It refuses every request until `open` is called."""

    def __init__(self, node: Node, name: str) -> None:
        self._node, self._lock = node, Lock()
        self._admit: Callable[[str], tuple[float, float]] | None = None
        self._waiting: list[Request] = []
        self._searches = ThreadPoolExecutor(1)  # beside the camera's thread, whose boxes go on meanwhile
        self._unanswered = 0
        # In a group of its own, so that a waiting request holds up no other callback.
        node.create_service(Detect, name, self._serve, callback_group=ReentrantCallbackGroup())

    def open(self, admit: Callable[[str], tuple[float, float]]) -> None:
        """`admit` takes a request's frame_id, and gives the default timeout and when the wait can begin."""
        self._admit = admit

    def close(self) -> None:
        self._admit = None
        for request in self._remove(lambda _: True):
            self.fail(request, "the node was deactivated")

    async def _serve(self, asked: Detect.Request, _: Detect.Response) -> Detect.Response:
        try:
            if (admit := self._admit) is None:
                raise InputError("the node is unconfigured or inactive")
            default_timeout, begins = admit(asked.frame_id)
            if not 0 <= asked.timeout <= MAX_TIMEOUT:
                raise InputError(f"timeout must be from 0 to {MAX_TIMEOUT:g} s, not {asked.timeout:g}")
            if self._unanswered >= MAX_WAITING:
                raise InputError(f"{MAX_WAITING} requests are already waiting")
            request = Request(
                DetectorSettings(prompts=asked.prompts).prompts,
                asked.frame_id,
                asked.timeout or default_timeout,
                self._node.get_clock().now().nanoseconds,
                begins,
                Future(executor=self._node.executor),
            )
        except InputError as error:
            return Detect.Response(status=Detect.Response.FAILED, message=str(error))
        self.wait(request)
        self._unanswered += 1
        response = await request.answer
        self._unanswered -= 1
        return response

    def wait(self, request: Request) -> None:
        with self._lock:
            self._waiting.append(request)

    def wants(self, frame: Frame) -> bool:
        with self._lock:
            return any(request.is_met_by(frame) for request in self._waiting)

    def take(self, frame: Frame) -> list[Request]:
        """The requests that this image answers. The caller must answer each, or have it `wait` again."""
        return self._remove(lambda request: request.is_met_by(frame))

    def expire(self) -> None:
        for request in self._remove(lambda request: time.monotonic() - request.begins > request.timeout):
            reason = f"no image taken after the request came within {request.timeout:g} s"
            if request.lag:
                reason += f"; the last was stamped {request.lag:.2f} s before it. Is use_sim_time right?"
            self._answer(request, Detect.Response.NO_FRESH_FRAME, reason)

    def fail(self, request: Request, reason: str) -> None:
        self._answer(request, Detect.Response.FAILED, reason)

    def answer_with(self, request: Request, search: Callable[[], Any]) -> None:
        """`search` is run in the background, and gives a Detection3DArray."""

        def run() -> None:
            try:
                detections = search()
            except Exception as error:
                return self.fail(request, explain(error))
            count = len(detections.detections)
            status = Detect.Response.FOUND if count else Detect.Response.NOTHING_FOUND
            self._answer(request, status, f"found {count}", detections=detections)

        self._searches.submit(run)

    def _remove(self, test: Callable[[Request], bool]) -> list[Request]:
        with self._lock:
            removed = [request for request in self._waiting if test(request)]
            self._waiting = [request for request in self._waiting if request not in removed]
        return removed

    def _answer(self, request: Request, status: int, message: str, **fields: Any) -> None:
        request.answer.set_result(Detect.Response(status=status, message=message, **fields))
        if executor := self._node.executor:
            executor.wake()  # Humble polls a waiting callback only when it wakes
