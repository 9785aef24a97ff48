"""One camera of an active node: a thread that takes its newest image through the pipeline."""

import time
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from threading import Event, Lock, Thread

from rclpy.node import Node
from std_msgs.msg import Header

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.messages.detections import detections_message
from ovmono3d_core.io.messages.pipeline import CameraPipeline, FrameResult
from ovmono3d_ros.checks import FrameChecks
from ovmono3d_ros.health import explain
from ovmono3d_ros.inputs import Frame, Inputs, LateInfoError, Scene
from ovmono3d_ros.messages import make
from ovmono3d_ros.outputs import Outputs
from ovmono3d_ros.service import Request
from ovmono3d_ros.settings import Config
from ovmono3d_ros.transforms import Transforms

_IDLE_SECONDS = 0.2


class CameraWorker:
    """Processes one camera in a thread, which starts at once. Its waits hold up no other camera.

    Args:
        node: Makes its subscriptions.
        config: The node's settings, with this camera's own.
        pipeline: This camera's.
        networks: The one thread in which all cameras take turns at the detector.
        transforms: Shared by all cameras.
        outputs: This camera's.
    """

    def __init__(
        self,
        node: Node,
        config: Config,
        pipeline: CameraPipeline,
        networks: Executor,
        transforms: Transforms,
        outputs: Outputs,
    ) -> None:
        self._config, self._pipeline, self._networks = config, pipeline, networks
        self._transforms, self._outputs, self._health = transforms, outputs, outputs.health
        self._clock, self._service = node.get_clock(), outputs.service
        self._inputs = Inputs(node, config.topics, transforms, self._health, self._on_frame)
        self._checks = FrameChecks()
        self._publishing = Lock()  # held to publish a frame, and to change what would make it stale
        self._slot = Lock()
        self._newest: Frame | None = None
        self._awaits_info = self._stopped = False
        self._tracked_with: Config | None = None
        self._heard_at = time.monotonic()
        self._started_at = self._took = 0.0
        self._outdated_in_a_row = 0
        self._woken = Event()
        self._service.open(self._admit)
        outputs.teaching.detector = pipeline.detector
        self._thread = Thread(target=self._run, daemon=True)
        self._thread.start()

    def describe(self) -> str:
        return self._inputs.image.describe()

    def configure(self, config: Config) -> None:
        """Once this returns, nothing more is published under the old settings."""
        with self._publishing:
            self._config = config

    def watch(self) -> None:
        """Matches the subscriptions to the publishers, and warns of missing input. Call it often."""
        config, now, pairer = self._config, time.monotonic(), self._inputs.pairer
        self._inputs.match(config)
        silence, timeout = now - self._heard_at, config.node.input_timeout
        if (unseen := now - self._inputs.image_heard_at) > timeout:
            self._health.clear("frame", "boxes", "pixels", "stamps")
            self._health.warn("image", f"No image for {unseen:.1f} s on {self.describe()}")
        elif pairer is not None and silence > timeout:
            self._health.clear("frame", "image")
            self._health.warn("boxes", pairer.explain_silence())
        patience = timeout + 2 * max(self._took, config.node.period)
        if silence > timeout or now - self._outputs.published_at > patience:
            with self._publishing:
                self._outputs.withdraw()

    def stop(self) -> None:
        with self._publishing:
            self._stopped = True
            self._outputs.withdraw()
        self._woken.set()
        self._inputs.close()
        self._service.close()
        self._outputs.teaching.detector = None
        self._health.clear_all_but("detector", "parameters", "map file")

    def join(self) -> None:
        """After `stop`, wait until its last frame and key frame no longer hold the models."""
        self._thread.join()
        self._networks.shutdown()

    def _on_frame(self, frame: Frame) -> None:
        self._health.count("received")
        self._health.clear("image", "boxes")
        self._heard_at = frame.received
        with self._slot:
            if self._newest is not None:
                self._health.count("dropped")
            self._newest, self._awaits_info = frame, False
        self._woken.set()

    def _put_back(self, frame: Frame, awaits_info: bool) -> None:
        with self._slot:
            if self._newest is None:
                self._newest, self._awaits_info = frame, awaits_info
            else:
                self._health.count("dropped")

    def _run(self) -> None:
        while not self._stopped:
            self._woken.clear()
            wait = self._started_at + self._config.node.period - time.monotonic()
            frame = self._take(is_due=wait <= 0)
            requests = [] if frame is None else self._service.take(frame)
            self._service.expire()
            if frame is None:
                self._woken.wait(wait if 0 < wait < _IDLE_SECONDS else _IDLE_SECONDS)
                continue
            for request in requests:
                self._answer(request, frame)
            if wait <= 0:
                self._started_at = time.monotonic()
                self._attempt(frame)
                self._took = time.monotonic() - self._started_at

    def _take(self, is_due: bool) -> Frame | None:
        with self._slot:
            frame = self._newest
            if frame is None or (self._awaits_info and not self._inputs.has_info_for(frame)):
                return None
            if not (is_due or self._service.wants(frame)):
                return None
            self._newest = None
            return frame

    def _attempt(self, frame: Frame) -> None:
        try:
            self._process(frame, self._config)
        except Exception as error:  # the next image may be fine, whatever was wrong with this one
            if isinstance(error, LateInfoError):  # a burst of images can hold it up for seconds
                self._put_back(frame, awaits_info=True)
            else:
                self._health.count("faults")
            if not self._stopped:
                self._health.error("frame", f"No boxes for this image: {explain(error)}")

    def _process(self, frame: Frame, config: Config) -> None:
        if (frame.boxes is None) == bool(config.node.boxes_topic):  # it came before that was set or unset
            self._health.count("dropped")
            return
        began = time.perf_counter()
        scene = self._inputs.read(frame, config)
        decoded = time.perf_counter()
        try:
            result = self._detect(frame, scene, config)
            if result.in_fixed is not None and not result.in_fixed.searched:
                self._health.count("dropped")  # an empty array would say that nothing is there
                return
            self._publish(frame, result, config, decoded - began, time.perf_counter() - decoded)
            self._check(frame, scene, result, config)
        finally:  # not before, so that the boxes go first
            if not self._stopped:
                self._outputs.mount.report(scene.view, config, self._transforms.latest)

    def _detect(self, frame: Frame, scene: Scene, config: Config) -> FrameResult:
        if self._tracked_with is None or not config.same_camera_as(self._tracked_with):
            self._pipeline.reset()
        self._tracked_with = config
        self._pipeline.tracking = config.stream if config.frames.track else None
        seconds = frame.stamp / 1e9 if frame.stamp else frame.received
        detect = partial(
            self._pipeline, frame.image.header, *scene, frame.boxes, seconds, self._transforms.latest
        )
        if config.frames.track or not config.topics.name:
            return detect()
        return self._networks.submit(detect).result()  # in turn with the other cameras

    def _publish(
        self, frame: Frame, result: FrameResult, config: Config, decode_time: float, inference_time: float
    ) -> None:
        with self._publishing:
            if self._stopped:
                return
            if not config.same_boxes_as(self._config):
                return self._retry(frame)
            self._outputs.publish(result, config.node.obstacle_spacing, decode_time, inference_time)
            self._health.warn("lines", self._outputs.crossings.update(result, config))
            self._outdated_in_a_row = 0
            self._health.clear("frame", "outdated")

    def _retry(self, frame: Frame) -> None:
        self._outdated_in_a_row += 1
        if self._outdated_in_a_row >= 3:
            self._health.warn(
                "outdated", "Parameters change faster than frames are processed, so none is sent"
            )
        self._put_back(frame, awaits_info=False)

    def _check(self, frame: Frame, scene: Scene, result: FrameResult, config: Config) -> None:
        warnings = self._checks(frame, scene, result.in_camera, config, self._clock.now().nanoseconds)
        with self._publishing:
            for subject, text in () if self._stopped else warnings.items():
                self._health.warn(subject, text)

    def _admit(self, frame_id: str) -> tuple[float, float]:
        if frame_id:
            self._transforms.listen()
        begins = max(time.monotonic(), self._transforms.ready_at if frame_id else 0)
        return self._config.node.input_timeout, begins

    def _answer(self, request: Request, frame: Frame) -> None:
        config = self._config
        frames = config.frames.replace(
            track=False, target_frame=request.frame_id or config.frames.target_frame
        )
        try:
            if not (prompts := request.prompts or config.detector.prompts):
                raise InputError("neither the request nor the node has prompts")
            rgb, view, depth = self._inputs.read(frame, replace(config, frames=frames))
        except LateInfoError:
            return self._service.wait(request)
        except Exception as error:
            return self._service.fail(request, explain(error))

        def search() -> object:
            found = view.to_output(self._pipeline.detector(rgb, view.camera, depth, prompts))
            header = Header(stamp=frame.image.header.stamp, frame_id=view.output_frame)
            return detections_message(make, header, found)

        self._service.answer_with(request, search)
