import json
from contextlib import nullcontext

import av
import numpy as np
import pytest

pytest.importorskip("ovmono3d.msg", reason="the ROS package is not built and sourced: use `make test`")

import rclpy
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import CameraInfo, Image
from vision_msgs.msg import Detection3DArray

from ovmono3d_core.cli.main import main
from ovmono3d_core.io.bags.reader import Bag
from ovmono3d_core.io.messages.detections import detections_from_message
from ovmono3d_ros.harness import BUILD_SECONDS, Client, NodeProcess, Player, private_ros

FRAMES = 5  # at 10 Hz: two key frames, and three that are followed
# No other test's: a prompt's embedding depends in its last bits on those that it was first encoded with.
PROMPTS = ["red motorcycle", "wooden bench"]


def test_the_node_a_bag_and_a_video_give_the_same_tracks(motorcycle, tmp_path):
    recording, rgb, recording.messages = motorcycle, motorcycle.rgb, []
    with av.open(tmp_path / "clip.mov", "w") as container:
        video = container.add_stream("png", 10)  # lossless
        encoder = video.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = *rgb.shape[:2], "rgb24"
        for step in range(FRAMES):
            recording.info(100 + step / 10)
            recording.image(100 + step / 10, rgb=(shifted := np.roll(rgb, 6 * step, axis=1)))
            container.mux(video.encode(av.VideoFrame.from_ndarray(shifted, "rgb24")))
        container.mux(video.encode(None))
    options = ["--prompts", ", ".join(PROMPTS), "--camera-height=1.1", "--camera-pitch-deg=15", "--track"]
    assert main(["bag", "detect", str(recording.save()), "-o", str(tmp_path / "out"), *options]) == 0
    options += ["--intrinsics", ",".join(map(str, recording.camera.K.flat[[0, 4, 2, 5]]))]
    assert main(["detect", str(tmp_path / "clip.mov"), "--json", str(tmp_path / "clip.json"), *options]) == 0
    bag, records = Bag(tmp_path / "out"), json.loads((tmp_path / "clip.json").read_text())

    def read(topic, kind):  # by ROS's own deserializer
        return [deserialize_message(bytes(record.data), kind) for record in bag.records([topic])]

    frames = zip(read("/camera/camera_info", CameraInfo), read("/camera/image", Image), strict=True)
    parameters = {
        "prompts": PROMPTS,
        "camera_height": 1.1,
        "camera_pitch_deg": 15.0,
        "track": True,
        "background_key_frames": False,
    }
    ros = nullcontext() if rclpy.ok() else private_ros()  # the node's own tests keep theirs for the session
    with ros, NodeProcess("/replay", parameters) as node, Client("/replay", node) as client:
        answers, player = client.record(Detection3DArray, "ovmono3d/detections"), Player(client)
        player.wait_for_node(BUILD_SECONDS)

        def answered():  # a message sent before both ends have found each other is lost
            player.show(np.zeros_like(rgb), recording.camera)
            client.pause(0.5)
            return answers

        client.until(answered, 120)
        for info, image in frames:
            player.infos.publish(info)
            client.pause(0.5)  # on a busy machine it can come late if a large image follows at once
            player.images.publish(image)
            client.until(lambda header=image.header: answers[-1].header == header)

    pairs = zip(answers[-FRAMES:], read("/ovmono3d/detections", Detection3DArray), strict=True)
    for number, (live, stored) in enumerate(pairs):
        assert live.header == stored.header
        assert [box.id for box in live.detections] == [box.id for box in stored.detections] != []
        one, other = detections_from_message(live), detections_from_message(stored)
        assert one.labels == other.labels
        for name in ("scores", "centers", "sizes", "rotations", "covariances"):
            assert getattr(one, name) == pytest.approx(getattr(other, name), abs=1e-6)
        filmed = [record for record in records if record["frame"] == number]
        assert [(str(record["id"]), record["label"]) for record in filmed] == [
            (box.id, label) for box, label in zip(stored.detections, other.labels, strict=True)
        ]
        for name in ("score", "center", "size", "rotation", "covariance"):
            values = np.array([record[name] for record in filmed])
            assert values == pytest.approx(getattr(other, f"{name}s"), abs=1e-6)
