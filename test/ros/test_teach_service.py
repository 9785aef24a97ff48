import numpy as np
from ovmono3d.srv import Teach

from ovmono3d_core.io.images import write_rgb

MOTORCYCLE = [115.0, 60.0, 685.0, 450.0]


def teach(rig, **request):
    return rig.client.call(Teach, "teach", **request)


def test_a_box_in_the_current_image_teaches_a_prompt_which_can_be_saved_and_loaded(rig, tmp_path):
    saved = str(tmp_path / "taught.safetensors")
    rig.set(prompts=["part 7"])
    assert not rig.labels()
    for request, cause in [
        ({"prompt": "part 8", "box": MOTORCYCLE}, "none of the prompts"),
        ({"prompt": "part 7"}, "covers nothing of the image"),
        ({"save_to": saved}, "nothing has been taught"),
    ]:
        answer = teach(rig, **request)
        assert not answer.success and cause in answer.message
    try:
        assert teach(rig, prompt="part 7", box=MOTORCYCLE, save_to=saved).success
        taught = rig.boxes()
        assert "part 7" in taught.labels
    finally:
        assert teach(rig, prompt="part 7", forget=True).success
    assert not rig.labels()
    rig.set(taught_file=saved)
    assert np.allclose(rig.boxes().centers, taught.centers)


def test_examples_are_a_parameter_and_bad_ones_change_nothing(rig, tmp_path):
    folder = tmp_path / "a, b=c"
    folder.mkdir()
    changes = {"prompts": ["part 7"], "examples": [f"part 7={folder}"]}
    assert "has no pictures" in rig.client.set(**changes).reason
    assert rig.labels() == {"motorcycle"}
    write_rgb(folder / "one.png", rig.rgb[60:450, 115:685])
    rig.set(**changes)
    assert rig.labels() == {"part 7"}
