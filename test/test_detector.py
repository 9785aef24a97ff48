from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from ovmono3d_core import Camera, Detector, samples
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.boxes2d import box_iou
from ovmono3d_core.geometry.ground import UPRIGHT, level_axes
from ovmono3d_core.io.images import read_rgb
from ovmono3d_core.networks.crop_design import read_design, weights_path

RGB, CAMERA = samples.demo_frame()
MOTORCYCLE = np.array([[115.0, 60, 685, 450]])


def made_up_camera(rgb):
    height, width = rgb.shape[:2]
    return Camera([[width, 0, width / 2], [0, width, height / 2], [0, 0, 1]], width, height)


@pytest.mark.usefixtures("replaying")
def test_the_motorcycle_is_where_stereo_puts_it(detector):
    from skimage.data import stereo_motorcycle

    depth = 994.978 * 0.193001 / (stereo_motorcycle()[2] + 31.086)
    surface = np.median(depth[200:350, 250:550][depth[200:350, 250:550] > 0])
    detector.prompts = ["Motorcycle"]
    alone, with_depth = detector(RGB, CAMERA)[0], detector(RGB, CAMERA, depth)[0]
    assert alone.labels == ["Motorcycle"]
    assert box_iou(alone.boxes2d, MOTORCYCLE)[0, 0] > 0.75
    # Stereo makes this motorcycle 1.5 m long, far under the usual size. The 95% ellipsoid must hold it.
    assert abs(alone.centers[0, 2] - (surface + 0.3)) < np.sqrt(7.81 * alone.covariances[0, 2, 2])
    detector.configure(sizes={"motorcycle": (1.5, 0.6, 0.95)})
    assert detector(RGB, CAMERA).centers[0, 2] == pytest.approx(surface + 0.3, rel=0.17)
    assert with_depth.centers[0, 2] == pytest.approx(surface + 0.3, rel=0.1)


@pytest.mark.parametrize("canvas", [(500, 2100), (1300, 741)])
def test_boxes_are_in_source_pixels_on_wide_and_tall_frames(detector, canvas):
    rgb = np.full((*canvas, 3), 110, np.uint8)
    rgb[-500:, -741:] = RGB
    shift = [canvas[1] - 741, canvas[0] - 500] * 2
    overlaps = box_iou(detector(rgb, made_up_camera(rgb), prompts=["motorcycle"]).boxes2d, MOTORCYCLE + shift)
    assert overlaps.max() > 0.55  # a cuboid's outline is looser than the object's
    assert (overlaps > 0.2).sum() == 1


@pytest.mark.parametrize(("turns", "roll"), [(1, 90), (2, 180), (3, -90)])
@pytest.mark.usefixtures("replaying")
def test_a_camera_on_its_side_or_upside_down_sees_the_same_world(detector, turns, roll):
    detector.prompts = ["motorcycle"]
    level = detector(RGB, made_up_camera(RGB).mounted(None, 0, 0))[0]
    rgb = np.rot90(RGB, turns)
    height, width = rgb.shape[:2]
    camera = Camera([[741, 0, width / 2], [0, 741, height / 2], [0, 0, 1]], width, height)
    camera = camera.mounted(None, 0, roll)
    rolled = detector(rgb, camera)[0]
    assert rolled.scores == pytest.approx(level.scores, rel=0.1)
    ahead, *across = rolled.centers[0] @ level_axes(camera.up)
    level_ahead, *level_across = level.centers[0] @ level_axes(UPRIGHT)
    # The crops are a pixel apart, and the network's range moves a few percent with that.
    assert ahead == pytest.approx(level_ahead, rel=0.06) and across == pytest.approx(level_across, abs=0.04)


@pytest.mark.usefixtures("replaying")
def test_the_prior_lifter_keeps_the_detectors_own_boxes_and_lift_sets_them_aside(detector):
    (found,) = Detector(["motorcycle"], lifter="prior", max_detections=1)(RGB, CAMERA).boxes2d
    assert box_iou(found[None], MOTORCYCLE)[0, 0] > 0.85
    lifted = detector(RGB, CAMERA, prompts=["motorcycle"])
    assert lifted.tight_boxes2d[0] == pytest.approx(found) and lifted.boxes2d[0] != pytest.approx(
        found, abs=5
    )


@pytest.mark.parametrize(
    ("weights", "terms"),
    [("full", "non-commercial"), ("large", "non-commercial"), ("open", "used commercially")],
)
def test_the_shipped_weights_are_small_and_name_their_terms(weights, terms):
    assert weights_path(weights).stat().st_size < 8e6
    assert terms in read_design(weights_path(weights)).terms


def test_roadside_mode_needs_the_pitch_and_stands_boxes_on_the_road(detector):
    detector.configure(prompts=["motorcycle"], mode="roadside")
    with pytest.raises(InputError, match="camera_pitch_deg"):
        detector.lift(RGB, CAMERA, MOTORCYCLE, ["motorcycle"])
    camera = CAMERA.mounted(1.1, 12, 0)
    (corners,) = detector.lift(RGB, camera, MOTORCYCLE, ["motorcycle"]).corners
    assert (corners @ camera.up).min() == pytest.approx(-1.1)


@pytest.mark.usefixtures("replaying")
def test_a_higher_threshold_keeps_every_box_that_scored_over_it(detector):
    detector.configure(prompts=["motorcycle", "cardboard box", "bench", "wheel"])
    scores = detector(RGB, CAMERA).scores
    assert len(scores) > 3
    for count in (1, 2, 3):
        detector.configure(score_threshold=scores[count - 1 : count + 1].mean())
        assert detector(RGB, CAMERA).scores == pytest.approx(scores[:count])


@pytest.mark.usefixtures("replaying")
def test_finding_in_2d_and_then_lifting_gives_the_same_cuboids(detector):
    detector.prompts = ["motorcycle", "cardboard box"]
    found, flat = detector(RGB, CAMERA), detector.detect2d(RGB, CAMERA)
    lifted = detector.lift(RGB, CAMERA, flat.boxes2d, flat.labels, flat.scores)
    assert lifted.scores.tolist() == flat.scores.tolist() and (lifted.boxes2d == flat.boxes2d).all()
    rows = box_iou(found.tight_boxes2d, flat.boxes2d).argmax(axis=1)
    assert len(found) > 1 and lifted.centers[rows] == pytest.approx(found.centers)


def test_threads_that_share_a_detector_get_their_own_results(detector):
    def centers(job):
        return detector(job[0], CAMERA, prompts=job[1]).centers

    jobs = [(RGB, "motorcycle"), (RGB[:, ::-1], "cardboard box")]
    with ThreadPoolExecutor(4) as pool:
        for together, alone in zip(pool.map(centers, 2 * jobs), 2 * list(map(centers, jobs)), strict=True):
            assert len(alone) and together == pytest.approx(alone)


@pytest.mark.usefixtures("replaying")
def test_a_plural_finds_what_the_singular_does(detector):
    one, many = (detector(RGB, CAMERA, prompts=name) for name in ("cardboard box", "Cardboard boxes"))
    assert many.centers == pytest.approx(one.centers) and set(many.labels) == {"Cardboard boxes"}


def test_a_size_outlasts_its_prompt(detector):
    detector.configure(prompts="chairs", sizes={"Chair": (1, 1, 1)})
    detector.prompts = "table"
    assert detector.settings.sizes == {"Chair": (1, 1, 1)}


def test_no_two_boxes_of_one_label_are_the_same_and_rotations_are_exact(detector):
    detector.configure(prompts=["motorcycle", "cardboard box"], score_threshold=1e-4)
    found = detector(RGB, CAMERA)
    alike = np.array(found.labels)[:, None] == found.labels
    assert np.triu(box_iou(found.boxes2d, found.boxes2d) * alike, 1).max() <= 0.65
    assert np.allclose(found.rotations @ found.rotations.transpose(0, 2, 1), np.eye(3), atol=1e-9)


@pytest.mark.usefixtures("replaying")
def test_the_demo_has_one_motorcycle_and_no_rider(detector):
    assert detector(RGB, CAMERA, prompts=samples.DEMO_PROMPTS).labels.count("motorcycle") == 1
    assert not len(detector(RGB, CAMERA, prompts=["cyclist", "motorcyclist"]))


def test_a_flat_thing_of_given_size_lies_flat(detector):
    detector.configure(sizes={"pallet": (1.2, 0.8, 0.14), "tray": (0.4, 0.3, 0.01)})
    camera = CAMERA.mounted(1.1, 12, 0)
    found = detector.lift(RGB, camera, [[300, 100, 380, 400]] * 2, ["pallet", "tray"])
    assert found.rotations[:, :, 2] @ camera.up == pytest.approx([1, 1])


def test_absent_things_are_not_found(detector):
    assert not len(detector(RGB, CAMERA, prompts=["giraffe", "pizza", "sailboat", "piano", "toothbrush"]))


def test_a_negative_prompt_suppresses_the_look_alike(detector):
    cup = read_rgb(samples.FOLDER / "coffee.jpg")
    rgb = np.hstack([cup, cup[..., ::-1]])[:, 100:-100]  # a red cup, and a blue one
    detector.configure(prompts=["cup"], score_threshold=0.15)
    assert len(detector(rgb, made_up_camera(rgb))) == 2
    detector.configure(negative_prompts=["blue cup"])
    found = detector(rgb, made_up_camera(rgb))
    assert found.labels == ["cup"] and found.boxes2d[0, 2] < 500


def test_any_wording_is_a_label_and_threshold_zero_gives_the_best(detector):
    long = "a red motorcycle with a black seat that stands on its kickstand in a cluttered garage"
    prompts = [long, "Огнетушитель красный", "椅子", "wheel!", "<|endoftext|> {0} %s"]
    detector.configure(prompts=prompts, score_threshold=0, max_detections=60)
    found = detector(RGB, CAMERA)
    assert len(found) == 60
    assert {long, "wheel!"} <= set(found.labels) <= set(prompts)
    assert (np.diff(found.scores) <= 0).all()


def test_the_end_of_a_long_prompt_counts(detector):
    start = "a large old dusty thing that somebody left at the far end of the room, namely a "
    chair, piano = detector.models.detector2d.queries([start + "chair", start + "piano"], [])
    assert chair @ piano < 0.99


@pytest.mark.usefixtures("replaying")
def test_thresholds_by_prompt_and_range_limits(detector):
    detector.configure(prompts=["motorcycle", "cardboard box"], prompt_thresholds={"Cardboard Box": 1.0})
    assert set(detector(RGB, CAMERA).labels) == {"motorcycle"}
    detector.configure(prompt_thresholds={}, min_range=4.0, max_detections=2)
    ranges = np.linalg.norm(detector(RGB, CAMERA).centers, axis=1)
    assert len(ranges) == 2 and (ranges >= 4).all()


def test_given_sizes_set_the_scale_of_lifted_boxes(detector):
    real = detector.lift(RGB, CAMERA, MOTORCYCLE, ["motorcycle"])
    detector.configure(sizes={"motorcycle": real.sizes[0] / 10})
    model = detector.lift(RGB, CAMERA, MOTORCYCLE, ["motorcycle"])
    assert model.centers == pytest.approx(real.centers / 10, abs=0.05)
    assert not len(detector.lift(RGB, CAMERA, [], []))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"prompts": ["chair", " "]}, "prompts.1"),
        ({"prompts": ["x" * 201]}, "200 characters"),
        ({"prompts": [str(number) for number in range(5001)]}, "5000"),
        ({"prompts": ["mug"], "negative_prompts": ["Mug"]}, "in both"),
        ({"score_threshold": float("nan")}, "score_threshold"),
        ({"sizes": {"cup": (1, 0, 1)}}, "sizes.cup"),
        ({"sizes": {"chiar": (1, 1, 1)}}, "sizes: 'chiar' is none of the prompts"),
        ({"prompt_thresholds": {"desk": 0.5}}, "prompt_thresholds: 'desk' is none"),
        ({"treshold": 0.1}, "treshold: no such setting"),
        ({"detector": "other"}, "cannot change"),
    ],
)
def test_a_refused_change_leaves_the_old_settings(detector, changes, cause):
    detector.prompts = "chair, table"
    with pytest.raises(InputError, match=cause):
        detector.configure(**changes)
    assert detector.prompts == ["chair", "table"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((RGB / 255, CAMERA), "uint8"),
        ((RGB[..., 0], CAMERA), "HxWx3"),
        ((cv2.resize(RGB, (370, 250)), CAMERA), "camera is for 741x500"),
        ((RGB, CAMERA, np.ones((500, 741), np.uint16)), "metres"),
        ((RGB, CAMERA, np.ones((480, 848))), "registered"),
    ],
)
def test_a_bad_frame_is_refused(detector, arguments, cause):
    with pytest.raises(InputError, match=cause):
        detector(*arguments, prompts=["chair"])


@pytest.mark.parametrize("box", [[10, 10, 5, 50], [800, 0, 900, 50], [0, 0, np.nan, 5], [1, 2, 3]])
def test_a_bad_2d_box_is_refused(detector, box):
    with pytest.raises(InputError, match="box"):
        detector.lift(RGB, CAMERA, [box], ["chair"])
