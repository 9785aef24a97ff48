"""GEO's geometry on ray-cast cuboids, and its networks small and with random weights."""

import json

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from scipy.spatial import KDTree

from ovmono3d_core import Camera
from ovmono3d_core.errors import EngineError
from ovmono3d_core.geometry.cuboid import corners, upright_rotations
from ovmono3d_core.geometry.ground import up_from_angles
from ovmono3d_core.lift.geo import GeoLifter
from ovmono3d_core.lift.geo_fit import dbscan, fit_cuboid, unproject
from ovmono3d_core.lift.lifter import LiftInput
from ovmono3d_core.lift.prior import lift_with_priors
from ovmono3d_core.lift.size_table import read_table
from ovmono3d_core.networks.metric_depth import MetricDepth
from ovmono3d_core.networks.sam import Mask, Segmenter
from ovmono3d_core.settings import DetectorSettings

WIDTH, HEIGHT = 160, 120
K = [[150, 0, 80], [0, 150, 60], [0, 0, 1]]
RGB = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), dtype=np.uint8)
TINY = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2}


class Scene:
    """One cuboid, with a wall far behind it."""

    def __init__(self, size, distance, pitch, yaw, roll=0, distortion=None):
        self.camera = Camera(K, WIDTH, HEIGHT, up=up_from_angles(pitch, roll), distortion=distortion)
        self.size, self.center = np.array(size), distance * np.array([0.1, 0.0, 1.0])
        self.rotation = upright_rotations(self.camera.up, np.radians(yaw))
        rays = self.camera.rays(np.stack(np.meshgrid(range(WIDTH), range(HEIGHT)), axis=-1) + 0.5)
        faces = self.center @ self.rotation + np.outer([-0.5, 0.5], size)
        crossings = faces / (rays @ self.rotation)[:, :, None]
        near, far = crossings.min(axis=2).max(axis=-1), crossings.max(axis=2).min(axis=-1)
        self.mask = near < far
        self.depth = np.where(self.mask, near * rays[..., 2], 2 * distance).astype(np.float32)
        outline = self.camera.project(corners(self.center, self.size, self.rotation))
        self.box = np.hstack([outline.min(axis=0), outline.max(axis=0)])

    def fit(self, mask=None):
        logits = np.float32(self.mask if mask is None else mask) - 0.5
        return fit_cuboid(unproject(self.camera, self.depth, self.box, logits, np.ones(2)), self.camera.up)


def lift(lifter, scene, depth, count=1, label="sofa"):
    names, entries = read_table()
    priors, boxes = entries.rows([names.index(label)] * count), np.tile(scene.box, (count, 1))
    seen = LiftInput(RGB, scene.camera, depth, [label] * count, np.ones(count), boxes, priors)
    return lifter(seen), seen


@pytest.mark.parametrize("scale", [0.05, 1, 20])
@pytest.mark.parametrize("distortion", [None, [-0.3, 0.1, 0, 0]])
def test_a_cuboid_is_measured_upright_from_a_tilted_camera_at_any_scale(scale, distortion):
    scene = Scene(np.array([2, 0.8, 0.7]) * scale, 4 * scale, 40, 75, roll=10, distortion=distortion)
    center, size, rotation = scene.fit()
    np.testing.assert_allclose(center, scene.center, atol=0.04 * scale)
    np.testing.assert_allclose(size, scene.size, atol=0.12 * scale)
    np.testing.assert_allclose(rotation[:, 2], scene.camera.up)
    assert abs(rotation[:, 0] @ scene.rotation[:, 0]) > 0.995


def test_holes_flying_pixels_and_a_mask_that_spills_onto_the_wall_change_little():
    rng, scene = np.random.default_rng(0), Scene([2, 0.8, 0.7], 4, 40, 75)
    center, size, _ = scene.fit()
    draw = rng.random(scene.depth.shape)
    scene.depth = np.where(draw < 0.3, rng.choice([0, np.nan, np.inf, -1], draw.shape), scene.depth)
    scene.depth = np.where(draw > 0.97, rng.uniform(1, 8, draw.shape), scene.depth)
    spoilt = scene.fit(scene.mask | np.roll(scene.mask, 2, axis=1))
    np.testing.assert_allclose(spoilt[0], center, atol=0.1)
    np.testing.assert_allclose(spoilt[1], size, atol=0.2)


def test_depth_may_have_another_resolution():
    scene = Scene([2, 0.8, 0.7], 4, 40, 75)
    center = scene.fit()[0]
    scene.depth = scene.depth.repeat(3, axis=0).repeat(3, axis=1)
    np.testing.assert_allclose(scene.fit()[0], center)


def test_dbscan_agrees_with_scikit_learn():
    reference, rng = pytest.importorskip("sklearn.cluster"), np.random.default_rng(0)
    for radius in np.geomspace(0.01, 1, 20):
        points = rng.normal(size=(200, 3)) * 0.2 + rng.integers(0, 2, (200, 3))
        expected, ours = (
            reference.DBSCAN(radius, min_samples=5).fit(points),
            dbscan(KDTree(points), radius, 5),
        )
        assert ((ours < 0) == (expected.labels_ < 0)).all()
        ours, theirs = ours[expected.core_sample_indices_], expected.labels_[expected.core_sample_indices_]
        assert ((ours[:, None] == ours) == (theirs[:, None] == theirs)).all()


@pytest.fixture(scope="module")
def sam(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sam")
    torch.manual_seed(0)
    vision = {"image_size": 128, "output_channels": 32, "num_pos_feats": 16, "global_attn_indexes": [1]}
    config = transformers.SamConfig(
        vision_config=TINY | vision | {"window_size": 4, "mlp_dim": 16, "initializer_range": 0.3},
        prompt_encoder_config={"hidden_size": 32, "image_size": 128},
        mask_decoder_config={"hidden_size": 32, "mlp_dim": 16, "iou_head_hidden_dim": 16},
        initializer_range=0.3,
    )
    transformers.SamModel(config).save_pretrained(folder)
    sizes = {"size": {"longest_edge": 128}, "pad_size": {"height": 128, "width": 128}}
    transformers.SamImageProcessor(**sizes).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("shape", [(60, 160), (120, 50), (100, 100)])
def test_the_points_are_the_pixels_of_the_librarys_own_mask(sam, shape):
    height, width = shape
    rgb, boxes = RGB[:height, :width], np.array([[11.0, 14, 45, 48]] * 9) + np.arange(9)[:, None] % 5
    processor, model = (
        transformers.SamProcessor.from_pretrained(sam),
        transformers.SamModel.from_pretrained(sam),
    )
    inputs = processor(Image.fromarray(rgb), input_boxes=[boxes.tolist()], return_tensors="pt")
    with torch.no_grad():
        coarse = model(**inputs).pred_masks
    (expected,) = processor.post_process_masks(
        coarse, inputs["original_sizes"], inputs["reshaped_input_sizes"]
    )

    camera = Camera(K, width, height)
    for box, mask, theirs in zip(boxes, Segmenter(sam, "cpu").masks(rgb, boxes), expected[:, 2], strict=True):
        ours = np.zeros(shape, bool)
        columns, rows = camera.project(unproject(camera, np.ones(shape), box, *mask).points).astype(int).T
        ours[rows, columns] = True
        left, top, right, bottom = box.astype(int)
        assert 0.05 < ours[top:bottom, left:right].mean() < 0.95
        assert (ours == theirs.numpy())[top:bottom, left:right].mean() > 0.96


def save_depth_model(folder, kind):
    torch.manual_seed(0)
    stages = {"out_indices": [1, 2, 3, 4], "reshape_hidden_states": False}
    neck = {"neck_hidden_sizes": [8] * 4, "fusion_hidden_size": 8}
    if kind == "depth_anything":
        config = transformers.DepthAnythingConfig(
            backbone_config=transformers.Dinov2Config(**TINY, **stages),
            reassemble_hidden_size=16,
            depth_estimation_type="metric",
            max_depth=20,
            initializer_range=0.1,
            **neck,
        )
        pictures = transformers.DPTImageProcessor(size=56, keep_aspect_ratio=True, ensure_multiple_of=14)
    elif kind == "zoedepth":
        beit = transformers.BeitConfig(
            **TINY, **stages, intermediate_size=16, use_relative_position_bias=True
        )
        heads = [
            {"name": name, "n_bins": 8, "min_depth": 0.001, "max_depth": 80} for name in ("nyu", "kitti")
        ]
        router = {
            "num_patch_transformer_layers": 4,
            "patch_transformer_hidden_size": 128,
            "patch_transformer_intermediate_size": 8,
            "patch_transformer_num_attention_heads": 1,
        }
        config = transformers.ZoeDepthConfig(
            bin_configurations=heads,
            **router,
            backbone_config=beit,
            bottleneck_features=8,
            bin_embedding_dim=8,
            **neck,
        )
        pictures = transformers.ZoeDepthImageProcessor(
            size={"height": 64, "width": 96}, ensure_multiple_of=32
        )
    elif kind == "glpn":
        config = transformers.GLPNConfig(
            depths=[1] * 4,
            hidden_sizes=[8] * 4,
            num_attention_heads=[1] * 4,
            decoder_hidden_size=8,
            initializer_range=0.2,
        )
        pictures = transformers.GLPNImageProcessor()
    else:
        parts = {
            f"{part}_model_config": {"model_type": "dinov2", "patch_size": 16, "image_size": 32} | TINY
            for part in ("image", "patch", "fov")
        }
        config = transformers.DepthProConfig(
            patch_size=32,
            fusion_hidden_size=8,
            intermediate_hook_ids=[1, 0],
            intermediate_feature_dims=[8, 8],
            scaled_images_feature_dims=[8] * 3,
            use_fov_model=True,
            num_fov_head_layers=1,
            **parts,
        )
        pictures = None
    model = transformers.AutoModelForDepthEstimation.from_config(config).eval()
    if pictures:
        pictures.save_pretrained(folder)
    else:
        model.head.layers[-2].bias.data += 0.5  # or its ReLU gives 0
    model.save_pretrained(folder)
    return model, pictures


@pytest.mark.parametrize("kind", ["depth_anything", "glpn"])
def test_depth_is_that_of_the_librarys_processor(tmp_path, kind):
    model, pictures = save_depth_model(tmp_path, kind)
    ours = MetricDepth(tmp_path, "cpu")
    for rgb in RGB[:64], RGB[:, :70], RGB[:, :HEIGHT]:
        with torch.no_grad():
            output = model(**pictures(Image.fromarray(rgb), return_tensors="pt"))
        (expected,) = pictures.post_process_depth_estimation(output, [rgb.shape[:2]])
        depth, expected = ours(rgb, 150), expected["predicted_depth"].numpy()
        assert np.abs(depth - expected).mean() < 0.3 * expected.std()


def test_zoedepths_mirrored_border_is_cut_off_again(tmp_path):
    save_depth_model(tmp_path, "zoedepth")
    estimate = MetricDepth(tmp_path, "cpu")
    assert (estimate(RGB, 150) > 0).all()

    def give_back_the_picture(_, __, inputs, output):
        output.predicted_depth = (inputs["pixel_values"][:, 0] + 1) * 127.5

    estimate._model.register_forward_hook(give_back_the_picture, with_kwargs=True)
    for height, width in (60, 160), (160, 90), (100, 100):
        ramp = np.add.outer(np.linspace(0, 125, height), np.linspace(0, 125, width))
        assert np.abs(estimate(np.uint8(np.dstack([ramp] * 3)), 150) - ramp).mean() < 1


def test_depth_pro_is_scaled_by_the_cameras_focal_length(tmp_path):
    model, _ = save_depth_model(tmp_path, "depth_pro")
    with torch.no_grad():
        inverse = model(torch.ones(1, 3, 128, 128)).predicted_depth.mean().item()
    depth = MetricDepth(tmp_path, "cpu")(np.full_like(RGB, 255), 2 * WIDTH)
    assert depth.shape == (HEIGHT, WIDTH)
    assert (1 / depth).mean() == pytest.approx(inverse / 2, rel=0.05)


@pytest.mark.parametrize("kind", ["dpt", "depth_anything"])
def test_a_relative_depth_model_is_refused_at_once(tmp_path, kind):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": kind}))
    with pytest.raises(EngineError, match="gives relative depth"):
        GeoLifter(DetectorSettings(depth_model=str(tmp_path)))


def test_the_depth_model_is_loaded_only_for_a_box_without_a_depth_image(sam, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "zoedepth"}')
    lifter = GeoLifter(DetectorSettings(segmenter=str(sam), depth_model=str(tmp_path)))
    scene = Scene([2, 0.8, 0.7], 4, 40, 75)
    assert len(lift(lifter, scene, scene.depth)[0]) == 1
    assert len(lift(lifter, scene, None, count=0)[0]) == 0
    with pytest.raises(EngineError, match="cannot be loaded"):
        lift(lifter, scene, None)

    save_depth_model(tmp_path, "depth_anything")
    found, _ = lift(lifter, scene, None)
    assert found.centers[0, 2] == pytest.approx(10, rel=0.2)  # untrained, it gives half of max_depth
    assert np.sqrt(found.covariances[0, 2, 2]) > 0.25 * found.centers[0, 2]


def test_the_depth_model_sees_a_camera_on_its_side_upright(sam, monkeypatch):
    scene, shown = Scene([2, 0.8, 0.7], 4, 40, 75, roll=90), []

    def estimate(rgb, _):
        shown.append(rgb)
        return np.rot90(scene.depth, -1)

    monkeypatch.setattr(GeoLifter, "_depth_model", staticmethod(estimate))
    lifter = GeoLifter(DetectorSettings(segmenter=str(sam)))
    assert (lift(lifter, scene, None)[0].centers == lift(lifter, scene, scene.depth)[0].centers).all()
    assert (shown[0] == np.rot90(RGB, -1)).all()


@pytest.mark.parametrize("hole", [0.0, np.nan, np.inf])
def test_a_box_with_no_valid_depth_gets_the_size_priors_answer(sam, hole):
    scene = Scene([2, 0.8, 0.7], 4, 40, 75)
    found, seen = lift(GeoLifter(DetectorSettings(segmenter=str(sam))), scene, np.full((HEIGHT, WIDTH), hole))
    expected = lift_with_priors(seen._replace(depth=None))
    np.testing.assert_allclose(found.centers, expected.centers, rtol=0.01, atol=0.01)
    np.testing.assert_allclose(found.covariances[:, 2, 2], expected.covariances[:, 2, 2], rtol=0.1)


def test_the_covariance_allows_for_what_is_hidden(sam, monkeypatch):
    rng, lifter, distances = np.random.default_rng(0), GeoLifter(DetectorSettings(segmenter=str(sam))), []
    names, entries = read_table()
    for label in ["sofa", "chair", "car", "cup"] * 10:
        size = np.exp(entries.log_size[names.index(label)] + rng.normal(0, 0.2, 3))
        scene = Scene(size, size.max() * rng.uniform(2.5, 5), rng.uniform(0, 40), rng.uniform(0, 180))
        unhidden = np.arange(HEIGHT)[:, None] < np.interp(rng.uniform(0.5, 1.3), [0, 1], scene.box[1::2])
        mask = Mask(np.float32(scene.mask & unhidden) - 0.5, np.ones(2))
        monkeypatch.setattr(Segmenter, "masks", lambda *_, mask=mask: [mask])
        found, _ = lift(lifter, scene, scene.depth, label=label)
        error = found.centers[0] - scene.center
        distances.append(error @ np.linalg.solve(found.covariances[0], error))
    assert np.mean(np.array(distances) < 7.81) >= 0.9  # the 95% ellipsoid
    assert np.median(distances) > 0.3
