import cv2
import numpy as np
import pytest
import yaml

from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Distortion
from ovmono3d_core.io.messages.camera_info import camera_from_info, read_calibration

K, D = np.array([[529.5, 0, 365], [0, 531.25, 265], [0, 0, 1]]), (-0.25, 0.08, 1e-3, -2e-05, 0.0)
P = np.column_stack([K, np.zeros(3)])


def opencv(suffix, d=D, **more):
    storage = cv2.FileStorage(suffix, cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    values = {"time": "Mon 10:00", "image_width": 730, "image_height": 530, "camera_matrix": K}
    for name, value in (values | {"distortion_coefficients": np.array(d)[:, None]} | more).items():
        storage.write(name, value)
    return storage.releaseAndGetString()


def ini(name="narrow_stereo/left"):
    blocks = {"camera matrix": K, "distortion": [D], "rectification": np.eye(3), "projection": P}
    text = f"# oST version 5.0 parameters\n\n\n[image]\n\nwidth\n730\n\nheight\n530\n\n[{name}]\n"
    for key, rows in blocks.items():
        text += f"\n{key}\n" + "".join(" ".join(f"{x:f}" for x in row) + " \n" for row in rows)
    return text


def kalibr(name="cam0", model="radtan", projection="pinhole"):
    lens = {"camera_model": projection, "distortion_coeffs": list(D[:4]), "distortion_model": model}
    more = {"intrinsics": [529.5, 531.25, 365, 265], "resolution": [730, 530], "rostopic": "/cam/image_raw"}
    return yaml.safe_dump({name: {"T_cam_imu": np.eye(4).tolist(), **lens, **more}}, default_flow_style=None)


def echo(case=str.lower):
    matrices = {
        case(name): np.ravel(value).tolist() for name, value in zip("dkrp", (D, K, np.eye(3), P), strict=True)
    }
    header = {"stamp": {"sec": 1, "nanosec": 0}, "frame_id": "cam"}
    roi = {"x_offset": 0, "y_offset": 0, "height": 0, "width": 0, "do_rectify": False}
    message = {"header": header, "height": 530, "width": 730, "distortion_model": "plumb_bob", **matrices}
    return yaml.safe_dump(message | {"binning_x": 0, "binning_y": 0, "roi": roi}, sort_keys=False) + "---\n"


FILES = {
    "OpenCV YAML": opencv(".yml"),
    "OpenCV 4 YAML": "%YAML:1.0\n" + opencv(".yml").partition("\n")[2],
    "OpenCV XML": opencv(".xml"),
    "OpenCV JSON": opencv(".json"),
    "INI": ini(),
    "Kalibr": kalibr(),
    "echo": "A message was lost!!!\n\ttotal count change:1\n---\n" + 2 * echo() + echo()[:200],
    "ROS 1 echo": echo(str.upper),
}


@pytest.fixture
def read(tmp_path):
    def camera(text, name="", **how):
        (tmp_path / "file").write_text(text, **how)
        return camera_from_info(read_calibration(tmp_path / f"file{name}"), 730, 530, False)

    return camera


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_format_gives_the_same_camera(read, kind, encoding):
    camera = read(FILES[kind], encoding=encoding, newline="\n" if encoding == "utf-8" else "\r\n")
    assert (camera.K.tolist(), camera.distortion.coefficients[:4]) == (K.tolist(), D[:4])
    assert not camera.distortion.fisheye


@pytest.mark.parametrize("text", [kalibr(model="equidistant"), opencv(".xml", D[:4], fisheye_model=1)])
def test_a_fisheye_stays_one(read, text):
    assert read(text).distortion == Distortion(D[:4], fisheye=True)


@pytest.mark.parametrize(("text", "name"), [(kalibr() + kalibr("cam1"), "cam1"), (ini("a") + ini("b"), "b")])
def test_one_of_several_cameras_must_be_chosen(read, text, name):
    with pytest.raises(InputError, match=f", {name}. Choose"):
        read(text)
    first, _, second = text.rpartition("529.5")
    assert read(f"{first}600.0{second}" if name == "cam1" else text, f":{name}").K[0, 0] == (
        600 if name == "cam1" else 529.5
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (kalibr(projection="omni"), "'omni' model"),
        (kalibr(model="fov"), "'fov'"),
        (opencv(".yml", D[:4]), "fisheye's or a pinhole's"),
        (opencv(".yml", (-40, 0, 0, 0, 0)), "no lens has"),
        (opencv(".xml")[:300], "cut short"),
        (echo()[:-80], "cut short"),
        ("just words", "Kalibr's camchain"),
    ],
)
def test_what_cannot_be_used_is_explained(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


@pytest.mark.parametrize("kind", FILES)
def test_cut_or_corrupted_bytes_give_a_camera_or_a_clear_error(tmp_path, kind):
    whole, rng = FILES[kind].encode(), np.random.default_rng(0)
    for trial in range(80):
        data = bytearray(whole[: rng.integers(len(whole))] if trial % 2 else whole)
        for place in rng.integers(len(whole), size=0 if trial % 2 else 2):
            data[place] = rng.choice(list(b"\0\xff\n\t -:[]{}<>&*!#e.09"))
        (tmp_path / "file").write_bytes(data)
        try:
            info = read_calibration(tmp_path / "file")
        except InputError as error:
            assert "<unicode string>" not in str(error) and "\n" not in str(error)
        else:
            assert info.k.tolist() == K.ravel().tolist() or not trial % 2
