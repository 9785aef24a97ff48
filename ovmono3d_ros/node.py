"""The lifecycle node: it loads one detector, and starts a worker for each camera."""

import gc
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import RLock, current_thread, main_thread
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn

from ovmono3d_core.compiled import keep_code_in
from ovmono3d_core.detect.batching import BatchingExecutor
from ovmono3d_core.detector import Detector
from ovmono3d_core.engines.backends import BACKENDS
from ovmono3d_core.io.messages.pipeline import CameraPipeline
from ovmono3d_core.settings import DetectorSettings
from ovmono3d_ros.camera import CameraWorker
from ovmono3d_ros.health import Health, explain
from ovmono3d_ros.map import MapServer
from ovmono3d_ros.messages import publisher_on
from ovmono3d_ros.outputs import Outputs
from ovmono3d_ros.parameters import declare_parameters, on_change
from ovmono3d_ros.transforms import Transforms

_WATCH_SECONDS = 0.2
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 5.0, 120.0


class DetectorNode(LifecycleNode):
    """The detector's node. Spin it with `Executors`, and call `work` in the main thread."""

    def __init__(self) -> None:
        super().__init__("ovmono3d")
        self._config, complaints = declare_parameters(self)
        self.health = Health(self, "detector")
        self._diagnostics = publisher_on(self, DiagnosticArray, "/diagnostics", 5)
        self._transforms = Transforms(self)
        self._outputs = {
            name: Outputs(self, name, Health(self, name, prefix=f"{name}: ") if name else self.health)
            for name in self._config.cameras
        }
        keep_code_in(self._config.detector.cache_dir)  # the map compiles its code before there is a detector
        self._map = MapServer(self, self._config, self._transforms, self.health)
        self._detector: Detector | None = None
        self._first_settings = self._config.detector
        self._workers: dict[str, CameraWorker] = {}
        self._stopped: list[CameraWorker] = []  # the last ones, which may still be busy with a frame
        self._configuring = RLock()  # held while the detector takes new settings, which can be slow
        self._watching = RLock()  # held while subscriptions are made or dropped
        self._jobs: SimpleQueue[tuple[Callable[[], None], Future[None]]] = SimpleQueue()

        self.health.warn("parameters", " ".join(complaints))
        on_change(self, dict(self._config.parameters()), self._apply)
        steady = Clock(clock_type=ClockType.STEADY_TIME)  # simulated time may never start
        self._close_watch = self.create_timer(_WATCH_SECONDS, self._watch, clock=steady)
        self.create_timer(1.0, self._each_second, clock=steady)

    def work(self) -> None:
        """Load and free the detector, here so that Ctrl-C can stop a build. Only an exception ends it."""
        starting, retry = self._config.node.autostart, _FIRST_RETRY_SECONDS
        if not starting:
            self.get_logger().info("Unconfigured, as autostart is off: waiting for a lifecycle transition")
        while starting and self._state() == "unconfigured":
            if self.trigger_configure() == TransitionCallbackReturn.SUCCESS:
                self.trigger_activate()
                break
            self.get_logger().info(f"Trying again in {retry:g} s")
            self._run_jobs(retry)
            retry = min(2 * retry, _LAST_RETRY_SECONDS)
        while True:
            self._run_jobs(_LAST_RETRY_SECONDS)

    def close(self) -> None:
        """Stop for good, and save the map."""
        self._stop()
        self._map.close()

    def _stop(self) -> None:
        with self._watching:
            workers, self._workers = self._workers, {}
            for worker in workers.values():
                worker.stop()
            self._stopped = list(workers.values()) or self._stopped
            self._transforms.close()

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        self.get_logger().info(f"Loading {self._config.detector.detector}")
        try:
            self._in_main_thread(self._load)
        except Exception as error:  # rclpy would swallow it
            self.health.error("detector", f"Cannot load the detector: {explain(error)}")
            return TransitionCallbackReturn.FAILURE
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        assert self._detector is not None
        # First come, first served, so the cameras take turns. A CPU gains nothing from batches.
        on_gpu = BACKENDS[self._detector.backend].gpu
        networks = BatchingExecutor(self._detector.timed) if on_gpu else ThreadPoolExecutor(1)
        executor = networks if self._config.node.background_key_frames else None
        with self._watching:
            for name, config in self._config.cameras.items():
                pipeline = CameraPipeline(self._detector, None, executor, self._map.map)
                parts = pipeline, networks, self._transforms, self._outputs[name]
                self._workers[name] = CameraWorker(self, config, *parts)
            self._watch()
            topics = "; ".join(worker.describe() for worker in self._workers.values())
        prompts = ", ".join(self._config.detector.prompts)
        self.get_logger().info(f"Active, looking for [{prompts:.300}] on {topics}")
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._stop()
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._in_main_thread(self._unload)
        return TransitionCallbackReturn.SUCCESS

    def on_shutdown(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._stop()
        return self.on_cleanup(state)

    on_error = on_shutdown

    def _state(self) -> str:
        return self._state_machine.current_state[1]

    def _in_main_thread(self, job: Callable[[], None]) -> None:
        if current_thread() is main_thread():
            return job()
        done: Future[None] = Future()
        self._jobs.put((job, done))
        return done.result()

    def _run_jobs(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            with suppress(Empty):  # a signal that goes to another thread does not end this wait
                job, done = self._jobs.get(timeout=_WATCH_SECONDS)
                try:
                    done.set_result(job())
                except Exception as error:
                    done.set_exception(error)

    def _load(self) -> None:
        # A new detector refuses a key of `sizes` that later prompts have left behind; a running one keeps it.
        first = self._config.detector if self._first_settings.unmatched_keys() else self._first_settings
        detector = Detector(**dict(first))
        detector.stream()  # compiles the tracking code now, so that activating is quick
        with self._configuring:
            _reconfigure(detector, self._config.detector)  # parameters may have changed since
            self._detector = detector
        self._show_engine(detector.backend, detector.precision)
        self.health.warn("detector", "; ".join(detector.warnings))
        self.get_logger().info(f"Loaded: {detector.backend}, {detector.precision}")

    def _unload(self) -> None:
        with self._configuring:
            detector, self._detector = self._detector, None
        while self._stopped:
            self._stopped.pop().join()
        if detector is not None:
            detector.close()
            self._show_engine("", "")
            gc.collect()

    def _healths(self) -> list[Health]:
        return list(dict.fromkeys([self.health, *(outputs.health for outputs in self._outputs.values())]))

    def _show_engine(self, backend: str, precision: str) -> None:
        for health in self._healths():
            health.backend, health.precision = backend, precision

    def _apply(self, changes: dict[str, Any]) -> None:
        """The cameras go on with the old settings until the detector has the new."""
        with self._configuring:
            config = self._config.changed(changes)
            if self._detector is not None:
                _reconfigure(self._detector, config.detector)
            with self._watching:
                self._config = self._map.config = config
                for name, worker in self._workers.items():
                    worker.configure(config.cameras[name])
                self._watch()

    def _watch(self) -> None:
        with self._watching:
            for worker in self._workers.values():
                worker.watch()
            sources = (config.node.boxes_topic for config in self._config.cameras.values())
            idle = self._workers and not self._config.detector.prompts and not all(sources)
        command = f'ros2 param set {self.get_fully_qualified_name()} prompts "[chair, person]"'
        self.health.warn("prompts", f"No prompts, so nothing is found. Try: {command}" if idle else "")

    def _each_second(self) -> None:
        self._watch()
        message = DiagnosticArray(status=[health.status(self._state()) for health in self._healths()])
        message.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics.publish(message)
        self.health.clear("callback")
        # Each wake of the executor takes a millisecond from the frame in hand.
        if all(outputs.health.is_flowing() for outputs in self._outputs.values()):
            self._close_watch.cancel()
        else:
            self._close_watch.reset()


def _reconfigure(detector: Detector, settings: DetectorSettings) -> None:
    if changes := {name: value for name, value in settings if value != getattr(detector.settings, name)}:
        detector.configure(**changes)
