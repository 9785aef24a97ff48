import io
import resource
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from rosbags.rosbag2 import StoragePlugin, Writer
from scipy.spatial.transform import Rotation

from ovmono3d_core import Camera, Detections
from ovmono3d_core.io.bags import TopicSettings, TruthSettings, open_bag_dataset
from ovmono3d_core.io.bags.convert import header_message, transform_message
from ovmono3d_core.io.messages.camera_info import info_message
from ovmono3d_core.io.messages.detections import detections_message
from ovmono3d_core.io.messages.frame_settings import FrameSettings
from ovmono3d_core.io.messages.images import image_message
from ovmono3d_core.io.messages.types import make_stored as make
from ovmono3d_core.io.messages.types import typestore
from ovmono3d_core.samples import demo_frame
from ovmono3d_core.settings import CameraSettings


class Recording:
    """A robot that drives along odom's x at 1 m/s, with its camera 1.2 m up. Times are in seconds."""

    camera = Camera([[50, 0, 32], [0, 50, 24], [0, 0, 1]], 64, 48)
    mount = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 1.2], [0, 0, 0, 1]])

    def __init__(self, folder):
        self.folder, self.messages = folder, []

    @staticmethod
    def header(seconds, frame="camera_optical"):
        return header_message(round(seconds * 1e9), frame)

    def add(self, topic, logged, message):
        self.messages.append((topic, round(logged * 1e9), message))
        return message

    def message(self, stamp, boxes, frame="camera_optical"):
        return detections_message(make, self.header(stamp, frame), boxes)

    def image(self, stamp, logged=None, topic="/camera/image", rgb=None, frame="camera_optical"):
        rgb = np.full((48, 64, 3), round(stamp * 10) % 256, np.uint8) if rgb is None else rgb
        header = self.header(stamp, frame)
        if topic.endswith("compressed"):
            Image.fromarray(rgb).save(png := io.BytesIO(), "png")
            data = np.frombuffer(png.getvalue(), np.uint8)
            message = make("sensor_msgs/msg/CompressedImage", header=header, format="png", data=data)
        else:
            message = image_message(make, header, rgb)
        return self.add(topic, logged or stamp, message)

    def info(self, stamp, logged=None, topic="/camera/camera_info", camera=None, frame="camera_optical"):
        return self.add(
            topic, logged or stamp, info_message(make, self.header(stamp, frame), camera or self.camera)
        )

    def tf(self, stamp, parent, child, matrix, logged=None, topic="/tf"):
        transform = transform_message(round(stamp * 1e9), parent, child, matrix)
        self.add(topic, logged or stamp, make("tf2_msgs/msg/TFMessage", transforms=[transform]))

    def odometry(self, stamp, x, yaw=0.0, logged=None):
        pose = np.eye(4)
        pose[:3, :3], pose[0, 3] = Rotation.from_rotvec([0, 0, yaw]).as_matrix(), x
        self.tf(stamp, "odom", "base", pose, logged)

    def boxes(self, topic, stamp, centers, frame="odom", logged=None, label="Chair"):
        count = len(centers)
        rest = np.zeros((count, 4)), centers, np.ones((count, 3)), np.tile(np.eye(3), (count, 1, 1))
        boxes = Detections.without_covariance([label] * count, np.full(count, 0.5), *rest)
        self.add(topic, logged or stamp, self.message(stamp, boxes, frame))

    def drive(self, frames=3):
        self.tf(0, "base", "camera_optical", self.mount, 100, "/tf_static")
        self.info(100)
        for step in range(frames + 1):
            self.odometry(99.97 + step / 10, step / 10 - 0.03)
        for step in range(frames):
            self.image(100 + step / 10)
        return self

    def save(self, name="bag", plugin=StoragePlugin.MCAP, compression=None):
        writer, connections = Writer(self.folder / name, version=9, storage_plugin=plugin), {}
        if compression:
            writer.set_compression(*compression)
        with writer:
            for topic, logged, message in sorted(self.messages, key=lambda entry: entry[1]):
                kind = message.__msgtype__
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, kind, typestore=typestore())
                writer.write(connections[topic], logged, typestore().serialize_cdr(message, kind))
        return writer.path


@pytest.fixture
def recording(tmp_path):
    return Recording(tmp_path)


@pytest.fixture
def motorcycle(recording, commands_share_detector):
    """A drive that sees the demo picture."""

    recording.rgb, recording.camera = demo_frame()
    recording.drive(0).odometry(100.27, 0.27)
    for stamp in (100, 100.1):
        recording.image(stamp, stamp + 0.02, "/camera/image/compressed", recording.rgb)
    return recording


@pytest.fixture
def opened():
    def opened(path, **options):
        kinds = TruthSettings, TopicSettings, CameraSettings, FrameSettings
        settings = [
            kind(**{key: options[key] for key in options if key in kind.model_fields}) for kind in kinds
        ]
        return open_bag_dataset(path, *settings)

    return opened


@pytest.fixture
def files_limited_to():
    """In its block a write past this size fails, as on a full disk."""

    @contextmanager
    def limited(size):
        before = resource.prlimit(0, resource.RLIMIT_FSIZE)
        resource.prlimit(0, resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.prlimit(0, resource.RLIMIT_FSIZE, before)

    return limited


@pytest.fixture
def public_data():
    folder = Path(__file__).parents[4] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public datasets are not in ../shared/data")
    return folder
