import itertools
import os
import time
from contextlib import ExitStack

import numpy as np
import pytest

pytest.importorskip("ovmono3d.msg", reason="the ROS package is not built and sourced: use `make test`")

from diagnostic_msgs.msg import DiagnosticArray
from vision_msgs.msg import Detection3DArray

from ovmono3d_core.io.messages.camera_info import info_message
from ovmono3d_core.io.messages.detections import detections_from_message
from ovmono3d_core.io.messages.geometry import nanoseconds
from ovmono3d_core.io.messages.images import image_message
from ovmono3d_core.samples import demo_frame
from ovmono3d_ros.harness import BUILD_SECONDS, Client, NodeProcess, Player, private_ros
from ovmono3d_ros.messages import make
from ovmono3d_ros.settings import FIELDS, Config

PARAMETERS = {"prompts": ["motorcycle"], "track": False}  # most tests show one picture and want its own boxes
_numbers = itertools.count()


class Rig:
    """The real node in its own process, a camera that shows it the motorcycle, and what it says."""

    def __init__(self, client, node):
        self.client, self.node = client, node
        self.answers = client.record(Detection3DArray, "ovmono3d/detections")
        self._diagnostics = client.record(DiagnosticArray, "/diagnostics")
        self.rgb, self.camera = demo_frame()
        self.player = None
        self.forget()

    def forget(self):
        self.answers.clear()
        self._diagnostics.clear()
        self._log_start = len(self.node.log)

    @property
    def log(self):
        return self.node.log[self._log_start :]

    @property
    def statuses(self):
        name = f"{self.client.node.get_namespace()[1:]}/ovmono3d: detector"
        return [status for array in self._diagnostics for status in array.status if status.name == name]

    def has_said(self, text):
        return text in self.log or any(text in status.message for status in self.statuses)

    def says(self, text, timeout=30):
        self.client.until(lambda: self.has_said(text), timeout)

    def set(self, **values):
        result = self.client.set(**values)
        assert result.successful, result.reason

    def plug_in(self, **options):
        self.unplug()
        self.player = Player(self.client, **options)
        self.player.wait_for_node()

    def unplug(self):
        if self.player is not None:
            self.player.close()
            self.player = None

    def image(self, rgb=None, **changes):
        return changed(image_message(make, self.player.header(), self.rgb if rgb is None else rgb), changes)

    def info(self, camera=None, **changes):
        return changed(info_message(make, self.player.header(), camera or self.camera), changes)

    def send(self, image=None, info=None, stamp=None):
        """Publish one frame, with no CameraInfo if `info` is False. Returns its stamp."""
        image = image or self.image()
        image.header.stamp = stamp or self.player.header().stamp
        self.player.images.publish(image)
        if info is not False:  # after the image, as image_transport sends it
            info = info or self.info()
            info.header = image.header
            self.player.infos.publish(info)
        return image.header.stamp

    def send_until(self, test, period=2.0, **frame):
        """Frames are lost while DDS matches, so send again now and then. Returns the stamps sent."""
        stamps, due = [], 0

        def poll():
            nonlocal due
            if stamps and test(stamps):
                return True
            if time.monotonic() > due:
                stamps.append(self.send(**frame))
                due = time.monotonic() + period

        self.client.until(poll, 60)
        return stamps

    def answer_to(self, stamps):
        return next((answer for answer in self.answers if answer.header.stamp in stamps), None)

    def answer(self, **frame):
        self.answers.clear()
        return self.answer_to(self.send_until(self.answer_to, **frame))

    def boxes(self, **frame):
        """Nearest first, as the bicycle in the background may pass for a second motorcycle."""
        found = detections_from_message(self.answer(**frame))
        return found[np.argsort(found.centers[:, 2])]

    def labels(self, **frame):
        return set(self.boxes(**frame).labels)

    def range(self, **frame):
        found = self.boxes(**frame)
        return found.centers[found.labels.index("motorcycle"), 2]

    def refuses(self, text, **frame):
        """The node explains the fault and publishes nothing for the frame."""
        self.answers.clear()
        stamps = self.send_until(lambda _: self.has_said(text), **frame)
        self.client.pause(0.1)
        assert not self.answer_to(stamps)

    def stream(self, rate, before_each=lambda: None):
        timer = self.client.node.create_timer(1 / rate, lambda: (before_each(), self.send()))
        stack = ExitStack()
        stack.callback(self.client.node.destroy_timer, timer)
        return stack

    def now(self):
        return nanoseconds(self.player.header().stamp)


def changed(message, changes):
    for name, value in changes.items():
        setattr(message.header if name == "frame_id" else message, name, value)
    return message


def start_rig(stack, environment=None, remaps=(), **parameters):
    namespace = f"/test{next(_numbers)}"
    node = stack.enter_context(NodeProcess(namespace, PARAMETERS | parameters, remaps, environment))
    return Rig(stack.enter_context(Client(namespace, node)), node)


@pytest.fixture(scope="session")
def ros():
    os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"  # the node checks its messages' types, as Humble always does
    with private_ros():
        yield


@pytest.fixture
def start(ros):
    """Starts a node of the test's own."""
    with ExitStack() as stack:
        yield lambda **options: start_rig(stack, **options)


@pytest.fixture(scope="session")
def _shared_rig(ros):
    with ExitStack() as stack:
        rig = start_rig(stack)
        rig.says("Active", BUILD_SECONDS)
        rig.plug_in()
        yield rig


@pytest.fixture
def rig(_shared_rig):
    """One node for many tests, so each also shows that it recovered from all before."""
    rig, player = _shared_rig, _shared_rig.player
    subscriptions = list(rig.client.node.subscriptions)
    rig.forget()
    yield rig
    for subscription in list(rig.client.node.subscriptions):
        if subscription not in subscriptions:
            rig.client.node.destroy_subscription(subscription)
    defaults = {name: value for name, value in Config.defaults().parameters() if not FIELDS[name].frozen}
    rig.set(**defaults | PARAMETERS)
    if rig.player is not player:
        rig.plug_in()
    assert "Traceback" not in rig.log


@pytest.fixture
def listen(rig):
    """Records one of the node's topics, from when DDS has matched it."""

    def record(kind, name):
        messages = rig.client.record(kind, f"ovmono3d/{name}")
        rig.client.pause(0.1)  # which usually spares a second frame
        stamps = rig.send_until(lambda _: messages, period=1.0)
        rig.client.until(lambda: rig.answer_to(stamps[-1:]))
        rig.client.pause(0.1)
        return messages

    return record
