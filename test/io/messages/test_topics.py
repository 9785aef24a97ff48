import pytest

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.messages.topics import camera_topics


@pytest.mark.parametrize(
    ("images", "names"),
    [
        ("", [""]),
        ("/front/image_raw,", [""]),
        ("/front/image_raw, /left/image_raw", ["front", "left"]),
        ("/r2/front/color/image_raw,/r2/left/image_raw/compressed", ["front", "left"]),
        ("/cam/image_0, /cam/image_1", ["image_0", "image_1"]),
        ("/zed/left/image, /zed/right/image, /rear/image", ["zed_left", "zed_right", "rear_image"]),
    ],
)
def test_cameras_are_named_by_what_differs(images, names):
    assert [camera.name for camera in camera_topics(images)] == names


def test_companions_go_by_position():
    front, left = camera_topics("/front/image, /left/image", "", ", /left/depth")
    assert (front.depth, left.depth, left.info) == ("", "/left/depth", "")
    with pytest.raises(InputError, match="one entry for each of the 2"):
        camera_topics("/front/image, /left/image", "", "/left/depth")
    with pytest.raises(InputError, match="twice"):
        camera_topics("/front/image, front/image")
