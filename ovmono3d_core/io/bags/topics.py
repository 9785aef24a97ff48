"""Which of a bag's topics are a camera's."""

from pydantic import Field

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.bags.reader import CAMERA_INFO, IMAGE_TYPES, TF, Bag
from ovmono3d_core.io.messages.camera_info import camera_info_topic
from ovmono3d_core.io.messages.video import header_of
from ovmono3d_core.settings import Settings

_DEPTH_ENCODINGS = ("16UC1", "32FC1", "64FC1", "compressedDepth")


class TopicSettings(Settings):
    """Which of a bag's topics are the camera's."""

    image_topic: str = Field(
        "",
        description="Images, compressed images or video. Empty: the bag's only camera. "
        "`bag detect` takes several, separated by commas, and then as many of the next two.",
    )
    camera_info_topic: str = Field("", description="Empty: the one beside the image's, or the only one.")
    depth_topic: str = Field(
        "",
        description="Depth, raw or compressed: registered to the image, or with its own CameraInfo. "
        "Empty: none.",
    )
    depth_tolerance: float = Field(
        0.05, ge=0, le=0.5, description="Largest gap between the stamps of an image and its depth (seconds)."
    )


def choose_image_topic(bag: Bag, named: str) -> str:
    """The one that was named, or else the only one that is not depth or a copy of another."""
    if named:
        return bag.named(named, *IMAGE_TYPES)
    topics = [topic for topic in bag.topics(*IMAGE_TYPES) if not _is_derived(bag, topic)]
    # image_transport publishes its other forms under the raw topic.
    topics = [topic for topic in topics if topic.rpartition("/")[0] not in topics]
    if not topics:
        listed = ", ".join(f"{topic} ({kind})" for topic, kind in sorted(bag.types.items())) or "none"
        raise bag.error(f" has no colour or grey image topic. Its topics: {listed:.2000}")
    if len(topics) > 1:
        raise InputError(
            f"{bag.path} has several image topics; choose with --image-topic: {', '.join(topics)}"
        )
    return topics[0]


def _is_derived(bag: Bag, topic: str) -> bool:
    """Whether a topic is depth or the node's debug image, and so not a camera's picture."""
    try:
        image = bag.message(bag.first(topic))
    except InputError:
        return False  # reported with its place, if this topic is the one
    encoding = image.format if hasattr(image, "format") else image.encoding
    return topic.endswith("/debug_image") or any(name in encoding for name in _DEPTH_ENCODINGS)


def choose_info_topic(bag: Bag, named: str, image_topic: str) -> str:
    if named:
        return bag.named(named, CAMERA_INFO)
    topics = bag.topics(CAMERA_INFO)
    if camera_info_topic(image_topic) in topics:
        return camera_info_topic(image_topic)
    if not topics:
        raise bag.error(" has no CameraInfo; give the calibration with --calibration-file")
    # The only CameraInfo of a bag may still be another camera's, which its frame gives away.
    frames = {topic: header_of(bag.message(bag.first(topic))).frame_id for topic in (image_topic, *topics)}
    matching = [topic for topic in topics if frames[topic] in ("", frames[image_topic])]
    if len(matching) != 1:
        raise InputError(
            f"{bag.path}: cannot tell which CameraInfo goes with {image_topic}; "
            f"choose with --camera-info-topic: {', '.join(topics)}"
        )
    return matching[0]


def choose_tf_topics(bag: Bag, image_topic: str) -> list[str]:
    """The TF topics for a camera.

    Other namespaces' are left out, since another robot may use the same frame names.
    """
    topics = bag.topics(TF)
    return [topic for topic in topics if image_topic.startswith(topic.rpartition("/")[0] + "/")] or topics


def is_static(tf_topic: str) -> bool:
    return tf_topic.endswith("tf_static")
