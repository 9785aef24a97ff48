"""Runs the installed node as a process, and talks to it over DDS: for the demo, tests and benchmarks."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import rclpy
import yaml
from ament_index_python import get_package_prefix, get_package_share_directory
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header

from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.io.messages.camera_info import camera_info_topic, info_message
from ovmono3d_core.io.messages.images import image_message
from ovmono3d_ros.messages import make

T = TypeVar("T")
OPTICAL_FRAME = "camera_optical_frame"
_DISCOVERY_SECONDS = 0.2  # a service may be seen before it sees its client
BUILD_SECONDS = 1800  # a first start downloads the model and builds its engine


@contextmanager
def private_ros(dds_profile: bool = False) -> Iterator[None]:
    """ROS confined to this machine and to a domain of its own, for this process and its children."""
    os.environ["ROS_DOMAIN_ID"] = str(1 + os.getpid() % 100)
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER"):
        os.environ.pop(name, None)
    if os.environ.get("ROS_DISTRO") == "humble":  # later ones warn of it
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    if dds_profile:
        profile = f"{get_package_share_directory('ovmono3d')}/config/fastdds_large_images.xml"
        library = "FASTRTPS" if os.environ.get("ROS_DISTRO") in ("humble", "jazzy") else "FASTDDS"
        os.environ[f"{library}_DEFAULT_PROFILES_FILE"] = profile
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    try:
        yield
    finally:
        rclpy.shutdown()


class NodeProcess:
    """`detector_node` in a namespace. Its output goes to `log`, or with `echo` to the terminal."""

    def __init__(
        self,
        namespace: str,
        parameters: Mapping[str, Any],
        remaps: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
        echo: bool = False,
    ) -> None:
        self._folder = tempfile.TemporaryDirectory()
        file, self._log = Path(self._folder.name, "parameters.yaml"), Path(self._folder.name, "log")
        file.write_text(yaml.safe_dump({"/**": {"ros__parameters": dict(parameters)}}))
        command = [sys.executable, f"{get_package_prefix('ovmono3d')}/lib/ovmono3d/detector_node"]
        command += ["--ros-args", "--params-file", str(file)]
        for remap in (f"__ns:={namespace}", *remaps):
            command += ["-r", remap]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                command,
                stdout=None if echo else log,
                stderr=subprocess.STDOUT,
                env={**os.environ, "ROS_LOG_DIR": self._folder.name, **(environment or {})},
            )

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def interrupt(self, timeout: float = 10.0) -> int:
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(timeout)

    def __enter__(self) -> "NodeProcess":
        return self

    def __exit__(self, *_: Any) -> None:
        try:
            self.interrupt()
        finally:
            self.process.kill()
            self._folder.cleanup()


class Client:
    """A node in the detector's namespace. Its callbacks run only inside `until` and `pause`."""

    def __init__(self, namespace: str, detector: NodeProcess | None = None) -> None:
        self.node = rclpy.create_node("client", namespace=namespace, start_parameter_services=False)
        self._detector = detector
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self.node)
        self._services: dict[str, Any] = {}

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: Any) -> None:
        self._executor.shutdown()
        self.node.destroy_node()

    def until(self, test: Callable[[], T], timeout: float = 30.0, poll: float = 0.05) -> T:
        """`test` is tried after each callback, and every `poll` seconds."""
        deadline = time.monotonic() + timeout
        while not (result := test()):
            if self._detector is not None and self._detector.process.poll() is not None:
                raise RuntimeError(f"the node exited\n{self._detector.log[-3000:]}")
            if time.monotonic() > deadline:
                log = self._detector.log[-3000:] if self._detector else ""
                raise TimeoutError(f"nothing happened in {timeout:g} s\n{log}")
            self._executor.spin_once(timeout_sec=poll)
        return result

    def pause(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self._executor.spin_once(timeout_sec=left)

    def record(self, kind: type, topic: str, qos: Any = 100) -> list[Any]:
        """A list that grows with each message on the topic."""
        messages: list[Any] = []
        self.node.create_subscription(kind, topic, messages.append, qos)
        return messages

    def ask(self, kind: Any, service: str, **fields: Any) -> Any:
        """The future of a call to one of the detector's services."""
        is_new = service not in self._services
        if is_new:
            self._services[service] = self.node.create_client(kind, f"ovmono3d/{service}")
        self.until(self._services[service].service_is_ready)
        self.pause(_DISCOVERY_SECONDS * is_new)
        return self._services[service].call_async(kind.Request(**fields))

    def call(self, kind: Any, service: str, **fields: Any) -> Any:
        """The answer of a service. Fast DDS drops one for a client that it is still discovering."""
        lost, future = self._lost_answers(), self.ask(kind, service, **fields)
        self.until(lambda: future.done() or self._lost_answers() > lost)
        if not future.done():
            future = self.ask(kind, service, **fields)
            self.until(future.done)
        return future.result()

    def _lost_answers(self) -> int:
        return self._detector.log.count("failed to send response") if self._detector else 0

    def set(self, **values: Any) -> Any:
        """The SetParametersResult of setting all of these at once."""
        parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
        return self.call(SetParametersAtomically, "set_parameters_atomically", parameters=parameters).result


class Player:
    """A camera driver's two publishers."""

    def __init__(
        self,
        client: Client,
        qos: Any = 5,
        info_qos: Any = 5,
        kind: type = Image,
        topic: str = "image",
        frame: str = OPTICAL_FRAME,
    ) -> None:
        self._client, self._frame = client, frame
        self.images: Any = client.node.create_publisher(kind, topic, qos)
        self.infos = client.node.create_publisher(CameraInfo, camera_info_topic(topic), info_qos)

    def wait_for_node(self, timeout: float = 30.0) -> None:
        self._client.until(
            lambda: self.images.get_subscription_count() and self.infos.get_subscription_count(), timeout
        )

    def header(self) -> Header:
        return Header(stamp=self._client.node.get_clock().now().to_msg(), frame_id=self._frame)

    def show(self, rgb: np.ndarray, camera: Camera) -> Header:
        header = self.header()
        self.images.publish(image_message(make, header, rgb))
        self.infos.publish(info_message(make, header, camera))
        return header

    def close(self) -> None:
        self._client.node.destroy_publisher(self.images)
        self._client.node.destroy_publisher(self.infos)
