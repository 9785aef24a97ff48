"""One spell of being active: the subscriptions, and the way from an image to its messages."""

import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from std_msgs.msg import Header

from ovmono3d_core.detections import Detections
from ovmono3d_core.detector import Detector
from ovmono3d_core.errors import EngineError, InputError
from ovmono3d_core.io.messages.camera_info import calibration_key
from ovmono3d_core.io.messages.depth import registered_depth
from ovmono3d_core.io.messages.detections import detections_message
from ovmono3d_core.io.messages.images import decode_image
from ovmono3d_core.io.messages.lifting import lift_message
from ovmono3d_core.io.messages.viewpoint import Viewpoint, locate
from ovmono3d_core.roadside.calibration.drift import PlaneWatch
from ovmono3d_core.tracking import Tracks
from ovmono3d_ros.inputs import Frame, Inputs, LateInfoError
from ovmono3d_ros.messages import make
from ovmono3d_ros.service import Request
from ovmono3d_ros.settings import Config
from ovmono3d_ros.transforms import Transforms

if TYPE_CHECKING:
    from ovmono3d_ros.node import DetectorNode

_SUBJECTS = ("image", "frame", "depth", "prompts", "outdated", "mount", "clock", "boxes", "plane")
_OTHER_CLOCK_SECONDS = 3600


class Scene(NamedTuple):
    rgb: np.ndarray
    view: Viewpoint
    depth: np.ndarray | None


class Session:
    """`step` runs in the worker's thread, and the rest in the executor's."""

    def __init__(self, node: "DetectorNode", detector: Detector, wake: Callable[[], None]) -> None:
        self._node, self._detector, self._wake = node, detector, wake
        self._health, self._service = node.health, node.service
        self.transforms = Transforms(node)
        self.inputs = Inputs(node, self._on_frame)
        self._slot_lock = Lock()
        self._newest: Frame | None = None
        self._awaits_info = False
        self._heard_at = time.monotonic()
        self._started_at = self._took = 0.0
        self._outdated_in_a_row = 0
        self._tracked: object = None
        self._located: tuple[object, Viewpoint] | None = None
        self._plane = PlaneWatch()

    def watch(self) -> None:
        """Follow the publishers, and speak up when something is missing."""
        config, now = self._node.config, time.monotonic()
        self.inputs.match(config.node)
        if config.frames.needs_tf or self.inputs.depth_is_elsewhere:
            self.transforms.listen()
        silence, pairer = now - self._heard_at, self.inputs.pairer
        if (unseen := now - self.inputs.image_heard_at) > config.node.input_timeout:
            self._health.clear("frame", "boxes")
            self._health.warn("image", f"No image for {unseen:.1f} s on {self.inputs.image.describe()}")
        elif pairer is not None and silence > config.node.input_timeout:
            self._health.clear("frame", "image")
            self._health.warn("boxes", pairer.explain_silence())
        no_prompts = 'No prompts, so nothing is found. Try: ros2 param set NODE prompts "[chair, person]"'
        node_name = self._node.get_fully_qualified_name()
        has_work = config.detector.prompts or pairer
        self._health.warn("prompts", "" if has_work else no_prompts.replace("NODE", node_name))
        patience = config.node.input_timeout + 2 * max(self._took, self._period())
        with self._node.publishing:
            if silence > config.node.input_timeout or now - self._node.outputs.published_at > patience:
                self._node.outputs.clear_markers()

    def close(self) -> None:
        self.inputs.close()
        self.transforms.close()
        self._service.fail_all("the node was deactivated")
        self._health.clear(*_SUBJECTS)

    def _on_frame(self, frame: Frame) -> None:
        self._health.count("received")
        self._health.clear("image", "boxes")
        self._heard_at = frame.received
        self.transforms.saw_image(frame.stamp)
        with self._slot_lock:
            if self._newest is not None:
                self._health.count("dropped")
            self._newest, self._awaits_info = frame, False
        self._wake()

    def _period(self) -> float:
        rate = self._node.config.node.max_rate
        return 1 / rate if rate else 0.0

    def step(self) -> float:
        """Process the newest image if it is due. Returns the seconds until that may be so."""
        wait = self._started_at + self._period() - time.monotonic()
        with self._slot_lock:
            frame = self._newest
            if frame is not None and self._awaits_info and not self.inputs.has_info_for(frame):
                frame = None
            if frame is not None and (wait <= 0 or self._service.wants(frame)):
                self._newest = None
            else:
                self._service.expire()
                return wait if wait > 0 else np.inf
        requests = self._service.take(frame)
        self._service.expire()
        for request in requests:
            self._answer(request, frame)
        if wait <= 0:
            self._started_at = time.monotonic()
            try:
                self._process(frame, self._node.config)
            except Exception as error:  # the next image may be fine, whatever was wrong with this one
                if isinstance(error, LateInfoError):  # a burst of images can hold it up for seconds
                    self._put_back(frame, awaits_info=True)
                else:
                    self._health.count("faults")
                if self._node.session is self:
                    self._health.error("frame", f"No boxes for this image: {_explain(error)}")
            self._took = time.monotonic() - self._started_at
        return 0.0

    def _read(self, frame: Frame, config: Config) -> Scene:
        info = self.inputs.info_for(frame, config)
        rgb = decode_image(frame.image)
        frame_id, (height, width) = frame.image.header.frame_id, rgb.shape[:2]
        lookup = partial(self.transforms.lookup, stamp=frame.stamp, timeout=config.node.tf_timeout)
        key = frame_id, width, height, config.camera, config.frames, calibration_key(info)
        if self._located is None or self._located[0] != key or config.frames.needs_tf:
            topic = self.inputs.image.topic
            self._located = (
                key,
                locate(topic, frame_id, width, height, info, config.camera, config.frames, lookup),
            )
        view = self._located[1]

        depth, why_not = self.inputs.depth_for(frame, config.node)
        self._health.warn("depth", why_not and f"Going on without depth: {why_not}")
        if depth is None:
            return Scene(rgb, view, None)
        own_info = partial(self.inputs.depth_info_for, depth, config.node.tf_timeout)
        return Scene(
            rgb, view, registered_depth(depth, self.inputs.depth.topic, frame_id, view, own_info, lookup)
        )

    def _process(self, frame: Frame, config: Config) -> None:
        if (frame.boxes is None) == bool(config.node.boxes_topic):  # it came before that was set or unset
            self._health.count("dropped")
            return
        began = time.perf_counter()
        scene = self._read(frame, config)
        try:
            self._detect(frame, config, scene, began)
        finally:  # not before, so that the boxes go first
            lookup = partial(self.transforms.lookup, stamp=frame.stamp, timeout=0.0)
            self._node.mount.report(scene.view, config, lookup)

    def _detect(self, frame: Frame, config: Config, scene: Scene, began: float) -> None:
        node, header, (rgb, view, depth) = self._node, frame.image.header, scene
        read = time.perf_counter()
        if frame.boxes is None:
            found, own = self._detector.timed(rgb, view.camera, depth)
        else:
            found = lift_message(self._detector, frame.boxes, header.frame_id, rgb, view, depth)
            own = {"lift": time.perf_counter() - read}
        inferred = time.perf_counter()

        with node.publishing:
            if node.session is not self:
                return
            if not config.same_boxes_as(node.config):
                self._retry(frame)
                return
            tracks = self._track(found, frame, view, config)
            tracked = time.perf_counter()
            node.outputs.publish(header.stamp, rgb, view, found, tracks, config.node.obstacle_spacing)
            stages = {"decode": read - began, **own, "track": tracked - inferred}
            self._health.frame_done(
                header, inferred - read, stages | {"publish": time.perf_counter() - tracked}
            )
            self._outdated_in_a_row = 0
            self._health.clear("frame", "outdated")
            self._health.warn("clock", self._clock_mismatch(frame))
        self._health.warn("plane", self._plane_fault(frame, view, found, config))

    def _plane_fault(self, frame: Frame, view: Viewpoint, found: Detections, config: Config) -> str:
        if config.detector.mode != "roadside":
            return ""
        found = replace(found, boxes2d=found.tight_boxes2d)
        return self._plane.observe(view.camera, found, config.detector.sizes)

    def _retry(self, frame: Frame) -> None:
        self._outdated_in_a_row += 1
        if self._outdated_in_a_row >= 3:
            self._health.warn(
                "outdated", "Parameters change faster than frames are processed, so none is sent"
            )
        self._put_back(frame, awaits_info=False)

    def _put_back(self, frame: Frame, awaits_info: bool) -> None:
        with self._slot_lock:
            if self._newest is None:
                self._newest, self._awaits_info = frame, awaits_info
            else:
                self._health.count("dropped")

    def _clock_mismatch(self, frame: Frame) -> str:
        gap = abs(self._node.get_clock().now().nanoseconds - frame.stamp) / 1e9
        if frame.stamp == 0:
            return "Images have no stamp, so their age is unknown"
        if gap > _OTHER_CLOCK_SECONDS:
            return f"Images are stamped {gap:.0f} s from the node's clock. Is use_sim_time right?"
        return ""

    def _track(self, found: Detections, frame: Frame, view: Viewpoint, config: Config) -> Tracks | None:
        subject = config.frames, config.detector.prompts, view.output_frame
        if subject != self._tracked:
            self._node.tracker.reset()
            self._tracked = subject
        if not config.frames.track:
            return None
        seconds = frame.stamp / 1e9 if frame.stamp else frame.received
        return self._node.tracker.update(found, seconds, view.output_from_camera)

    def _answer(self, request: Request, frame: Frame) -> None:
        config = self._node.config
        if request.frame_id:
            config = config._replace(frames=config.frames.replace(target_frame=request.frame_id))
        try:
            if not (prompts := request.prompts or config.detector.prompts):
                raise InputError("neither the request nor the node has prompts")
            rgb, view, depth = self._read(frame, config)
            found = view.to_output(self._detector(rgb, view.camera, depth, prompts))
            header = Header(stamp=frame.image.header.stamp, frame_id=view.output_frame)
            self._service.succeed(request, detections_message(make, header, found))
        except LateInfoError:
            self._service.wait(request)
        except Exception as error:
            self._service.fail(request, _explain(error))


def _explain(error: Exception) -> str:
    expected = isinstance(error, InputError | EngineError)
    return str(error) if expected else "".join(traceback.format_exception(error))
