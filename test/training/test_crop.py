import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from scipy.spatial.transform import Rotation
from transformers import Dinov2Config, Dinov2Model

from ovmono3d_core import Camera
from ovmono3d_core.cli.main import main
from ovmono3d_core.detections import Detections
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.crops import OUTSIDE
from ovmono3d_core.geometry.cuboid import corners, outlines, upright_rotations
from ovmono3d_core.geometry.windows import Windows
from ovmono3d_core.io.datasets.omni3d import to_omni3d
from ovmono3d_core.io.images import write_rgb
from ovmono3d_core.lift.head import head_alone, network_inputs
from ovmono3d_core.networks.crop_backbone import CropBackbone
from ovmono3d_core.networks.crop_design import Design, Estimates, read_design, stored_model, weights_path
from ovmono3d_core.networks.crop_lift import CropLift
from ovmono3d_core.training.crop_cache import TokenCache, read_example
from ovmono3d_core.training.crop_examples import candidates, example
from ovmono3d_core.training.crop_loss import CropLosses, surface_depths
from ovmono3d_core.training.crop_styles import restyled

DESIGN = Design(layers=1, cells=3, rank=4)
CAMERA = Camera([[300, 0, 160], [0, 300, 120], [0, 0, 1]], 320, 240).mounted(1.5, 15, 5)


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    torch.manual_seed(0)
    model = Dinov2Model(
        Dinov2Config(hidden_size=64, num_hidden_layers=1, num_attention_heads=1, image_size=70)
    )
    model.save_pretrained(folder := tmp_path_factory.mktemp("backbone"))
    return model.eval(), folder


@pytest.fixture
def scene():
    """Two cuboids, each with a bright dot at its projected centre."""
    centers, sizes = np.array([[-0.8, 0.1, 4], [1.2, 0, 6]]), np.array([[1.2, 0.5, 0.8], [0.6, 0.6, 1.7]])
    rotations = upright_rotations(CAMERA.up, np.array([0.6, -1.9]))
    boxes, _ = outlines(CAMERA, corners(centers, sizes, rotations))
    rgb = np.zeros((240, 320, 3), np.uint8)
    for x, y in CAMERA.project(centers).round().astype(int):
        rgb[y - 4 : y + 5, x - 4 : x + 5] = 255
    return rgb, Detections.without_covariance(["crate", "post"], [1, 1], boxes, centers, sizes, rotations)


def test_the_untrained_backbone_is_the_librarys(backbone):
    model, folder = backbone
    crops = torch.randint(256, (2, 42, 42, 3), dtype=torch.uint8)
    pixels = (crops / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    expected = model.layernorm(model.encoder(model.embeddings(pixels.permute(0, 3, 1, 2))).last_hidden_state)
    assert torch.allclose(CropBackbone(folder, DESIGN).eval()(crops, torch.zeros(2)), expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_targets_follow_the_pixels_through_every_augmentation(scene, seed):
    rgb, truths = scene
    choices = candidates(truths, np.ones(2, bool), np.zeros(0))
    made = example(rgb, CAMERA, truths, choices, Design(), np.random.default_rng(seed))
    assert np.allclose(np.linalg.det(made["rotations"]), 1, atol=1e-5)
    assert np.allclose(made["rotations"][:, :, 2], made["ups"], atol=1e-5)
    places = (
        (made["centers"][:, :2] / made["centers"][:, 2:] / made["geometry"][:, 3:] + 1) * Design().side / 2
    )
    places, made["crops"] = (values[made["framing"] == 1] for values in (places, made["crops"]))
    seen = [crop[y, x].mean() for crop, (x, y) in zip(made["crops"], places.astype(int), strict=True)]
    assert len(seen) > 1 and min(seen) > 100


def test_a_detected_box_is_matched_to_a_truth_of_its_own_label(scene):
    _, truths = scene
    crate, post = truths.boxes2d
    part = [*crate[:2], *(crate[:2] + crate[2:]) / 2]
    detected = np.array([[*post + 1, 0.5, 1], [*part, 0.5, 0], [*part, 0.5, 1], [0, 0, 9, 9, 0.5, 0]])
    rows = candidates(truths, np.zeros(2, bool), detected)
    assert rows[:, 4].tolist() == [1, 0] and np.allclose(rows[:, :4], detected[:2, :4])


@pytest.mark.parametrize("seed", range(5))
def test_cube_depths_lie_on_the_near_faces(seed):
    rotation = torch.tensor(Rotation.random(random_state=seed).as_matrix()).float()
    center, size, half = torch.tensor([0.1, -0.1, 5]), torch.tensor([2, 1, 1.5]), 0.3
    (depths,) = surface_depths(torch.full((1, 2), half), 7, center[None], size[None], rotation[None])
    steps = (2 * np.arange(7) + 1) / 7 - 1
    rays = torch.tensor([[half * x, half * y, 1] for y in steps for x in steps]).float()
    along = torch.linspace(3, 7, 2001)
    inside = (((rays[:, None] * along[:, None] - center) @ rotation).abs() <= size / 2).all(dim=2)
    assert 5 < inside.any(dim=1).sum() < 49
    assert torch.allclose(depths, along[inside.int().argmax(dim=1)] * inside.any(dim=1), atol=0.003)


def test_it_learns_two_cuboids_and_its_file_gives_them_back(backbone, scene, tmp_path):
    rgb, truths = scene
    rgb[:, 160:, 0] = 255
    torch.manual_seed(0)
    losses, windows = (
        CropLosses(CropLift(backbone[1], DESIGN), fronts=True),
        Windows.around(CAMERA, truths.boxes2d),
    )
    inputs = network_inputs(rgb, CAMERA, windows, DESIGN)
    targets = {
        "centers": (windows.frames @ truths.centers[..., None])[..., 0],
        "sizes": truths.sizes,
        "rotations": windows.frames @ truths.rotations,
        "ups": windows.frames @ CAMERA.up,
    } | dict.fromkeys(("matched", "framing", "fronted"), np.ones(2))
    inputs = {name: torch.from_numpy(values) for name, values in inputs.items()}
    batch = inputs | {name: torch.tensor(values).float() for name, values in targets.items()}
    optimizer = torch.optim.Adam(losses.parameters(), 5e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 100)
    for _ in range(100):
        optimizer.zero_grad()
        sum(losses(batch).values()).backward()
        optimizer.step()
        schedule.step()

    losses.network.save(path := tmp_path / "weights.safetensors")
    loaded = CropLift(backbone[1], read_design(path))
    loaded.load(path)
    loaded.backbone.merge()
    estimates = Estimates(*(output.detach().numpy() for output in loaded.eval()(*inputs.values())))
    gaps = corners(*head_alone(estimates, windows))[:, :, None] - truths.corners[:, None]
    assert np.linalg.norm(gaps, axis=-1).min(axis=1).max() < 0.15
    lefts = -windows.frames[:, 0]
    fronts = estimates.fronts[:, :1] * np.cross(lefts, CAMERA.up) + estimates.fronts[:, 1:] * lefts
    assert ((fronts * truths.rotations[..., 0]).sum(axis=1) > 0.95 * np.linalg.norm(fronts, axis=1)).all()
    assert np.allclose(np.exp(estimates.cube_depths[:, 0]), targets["centers"][:, 2], rtol=0.05)

    with pytest.raises(InputError, match="do not fit"):
        CropLift(backbone[1], DESIGN.replace(rank=2)).load(path)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(InputError, match="not a weights file"):
        read_design(path)


def test_ranks_may_cache_one_example_at_once(backbone, scene, tmp_path, monkeypatch):
    rgb, truths = scene
    choices, both_wrote, savez = (
        candidates(truths, np.ones(2, bool), np.zeros(0)),
        threading.Barrier(2),
        np.savez,
    )
    monkeypatch.setattr(np, "savez", lambda path, **arrays: (savez(path, **arrays), both_wrote.wait(60)))
    cache = TokenCache(CropLift(backbone[1], DESIGN).requires_grad_(False), tmp_path, torch.device("cpu"))

    def obtain(_):
        return cache.obtain("frame", lambda rng: example(rgb, CAMERA, truths, choices, DESIGN, rng))

    with ThreadPoolExecutor(2) as ranks:
        (path,) = set(ranks.map(obtain, range(2)))
    assert list(path.parent.iterdir()) == [path] and len(read_example(path)["tokens"])


def test_the_fine_tuning_recipe_changes_the_shipped_head_and_not_its_backbone(scene, tmp_path, detector):
    rgb, truths = scene
    write_rgb(tmp_path / "scene.png", rgb)
    keys = "category_name", "bbox2D_trunc", "center_cam", "dimensions", "R_cam"
    columns = [values.tolist() for values in (truths.boxes2d, truths.centers, *to_omni3d(truths))]
    labels = [
        dict(zip(keys, row, strict=True), image_id=0) for row in zip(truths.labels, *columns, strict=True)
    ]
    image = {"id": 0, "file_path": "scene.png", "width": 320, "height": 240, "K": CAMERA.K.tolist()}
    data = tmp_path / "train.json"
    data.write_text(json.dumps({"images": [image], "annotations": labels, "categories": []}))

    recipe = Path(__file__).parents[2] / "training/finetune.yaml"
    changes = f"data.0.path={data}", "steps=2", "batch=1", "warmup=0", "workers=0", "options.cached_views=1"
    changes += ("hold_out=0",)
    assert (
        main(["train", str(recipe), "--output", str(tmp_path / "run"), *(f"--set={c}" for c in changes)]) == 0
    )
    before, after = load_file(weights_path("open")), load_file(tmp_path / "run/weights.safetensors")
    changed = {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}
    assert "guesses" in changed and "backbone" not in changed
    terms = read_design(tmp_path / "run/weights.safetensors").terms
    assert terms.startswith("They were fine-tuned") and read_design(weights_path("open")).terms in terms


@pytest.mark.parametrize("seed", range(4))
def test_a_hidden_part_is_out_of_sight_and_the_targets_stay_whole(scene, seed):
    """One object fills a bright box. What is left of it in the crop must be where the targets say."""
    truths = scene[1][:1]
    rgb = np.zeros((240, 320, 3), np.uint8)
    x1, y1, x2, y2 = truths.boxes2d[0].round().astype(int)
    rgb[y1:y2, x1:x2] = 255
    choices = np.array([[*truths.boxes2d[0], 0, 1, 1]])
    whole, hidden = (
        example(rgb, CAMERA, truths, choices, Design(), np.random.default_rng(seed), share)
        for share in (0, 1)
    )
    assert np.allclose(np.linalg.norm(hidden["centers"], axis=1), np.linalg.norm(truths.centers), atol=1e-4)
    assert np.median(hidden["geometry"][:, 3:].prod(1) / whole["geometry"][:, 3:].prod(1)) < 0.85
    # The centre lies towards the hidden side, where the crop's margin is covered.
    offsets = hidden["centers"][:, :2] / hidden["centers"][:, 2:] / hidden["geometry"][:, 3:]
    covered = []
    for crop, offset in zip(hidden["crops"], offsets, strict=True):
        axis = np.abs(offset).argmax()
        rim = np.take(crop, -1 if offset[axis] > 0 else 0, axis=1 - axis)[30:54]
        covered.append(np.abs(rim - crop[42, 42].astype(int)).max() > 5)
    assert np.mean(covered) >= 0.7


def test_what_is_visible_is_cropped_as_well_as_the_outline(scene):
    _, truths = scene
    visible = truths.boxes2d - [[0, 0, 0, 20], [0, 0, 0, 0]]
    rows = candidates(replace(truths, tight_boxes2d=visible), np.ones(2, bool), np.zeros(0))
    assert np.allclose(rows[:, :4], [*truths.boxes2d, visible[0]]) and rows[:, 4].tolist() == [0, 1, 0]


def test_restyling_keeps_shapes_and_the_border():
    torch.manual_seed(0)
    crops = torch.full((64, 42, 42, 3), 40, dtype=torch.uint8)
    crops[:, 12:30, 12:30], crops[:, :, :5] = 200, torch.tensor(OUTSIDE, dtype=torch.uint8)
    styled = restyled(crops)
    assert torch.equal(styled[:, :, :5], crops[:, :, :5].float()) and styled[:, 21, 21, 0].std() > 5
    assert (styled[:, 15:27, 15:27].mean((1, 2, 3)) > styled[:, 33:, 8:].mean((1, 2, 3)) + 40).all()


def test_weights_from_before_fronts_load_and_say_that_the_front_is_unknown(backbone, scene, tmp_path):
    CropLift(backbone[1], DESIGN).save(path := tmp_path / "weights.safetensors")
    older = {name: value for name, value in load_file(path).items() if not name.startswith("front.")}
    save_file(older, tmp_path / "older.safetensors", stored_model(path))
    (network := CropLift(backbone[1], DESIGN)).load(tmp_path / "older.safetensors")
    inputs = network_inputs(scene[0], CAMERA, Windows.around(CAMERA, scene[1].boxes2d), DESIGN).values()
    assert not Estimates(*network(*map(torch.from_numpy, inputs))).fronts.any()
