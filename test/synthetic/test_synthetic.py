import json
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from ovmono3d_core.cli.main import main
from ovmono3d_core.errors import EngineError, InputError
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.cuboid import corners
from ovmono3d_core.geometry.ground import angles_from_up
from ovmono3d_core.io.datasets import open_dataset
from ovmono3d_core.io.datasets.omni3d import from_omni3d

trimesh = pytest.importorskip("trimesh")
pytest.importorskip("meshoptimizer")
pytest.importorskip("moderngl")

from ovmono3d_core.synthetic.dataset import SCENES, Recipe, compose, render_dataset  # noqa: E402
from ovmono3d_core.training.rendering.labels import annotations  # noqa: E402
from ovmono3d_core.training.rendering.library import POSITION_STEPS, load_library  # noqa: E402
from ovmono3d_core.training.rendering.renderer import Renderer  # noqa: E402
from ovmono3d_core.training.rendering.scene import Item, PlacedCamera, about_z  # noqa: E402
from ovmono3d_core.training.rendering.sources import kind_of  # noqa: E402
from ovmono3d_core.training.rendering.stage import Lens, Stage, Stock  # noqa: E402


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A library whose one given mesh is a car that lies diagonally, away from its origin."""
    root = tmp_path_factory.mktemp("synthetic")
    pose = trimesh.transformations.rotation_matrix(0.5, (0, 1, 0), (7, 0, 2))
    trimesh.creation.box((1.8, 1.5, 4.4), pose).export(root / "a.glb")
    Image.linear_gradient("L").save(root / "a.png")
    (root / "meshes.csv").write_text("file,category,place,source,licence\na.glb,Car,road,A maker,MIT\n")
    (root / "pictures.csv").write_text(
        "file, use, source, licence\r\na.png, photo, Us, CC0\r\n\r\n", "utf-8-sig"
    )
    lists = ["--meshes", f"{root}/meshes.csv", "--pictures", f"{root}/pictures.csv"]
    assert main(["synth", "library", f"{root}/library", *lists]) == 0
    assert main(["synth", "library", f"{root}/library", *lists]) == 1  # never overwritten
    return root / "library"


@pytest.fixture(scope="module")
def stock(folder):
    return Stock(load_library(folder))


@pytest.fixture(scope="module")
def renderer(stock):
    with suppress(ImportError):  # later tests load it through torch, and it crashes if Mesa was loaded first
        import triton  # noqa: F401
    try:
        renderer = Renderer(stock.library)
    except EngineError as error:
        pytest.skip(str(error))
    yield renderer
    renderer.close()


def test_meshes_are_straightened_credited_and_fill_their_cuboids(stock, folder):
    (car,) = stock.assets["road", "car"]
    assert stock.library.assets[car].size == pytest.approx((4.4, 1.8, 1.5), abs=0.01)
    assert "/a.glb\tA maker\tMIT" in (folder / "CREDITS.tsv").read_text()
    for vertices in stock.library.vertices:
        assert (vertices["position"].max(axis=0) == POSITION_STEPS / 2).all()
        assert (vertices["position"].min(axis=0) == -POSITION_STEPS / 2).all()


@pytest.mark.parametrize(
    ("name", "category"),
    [
        ("Van /a.obj", "van"),
        ("Vanity /a.obj", "sink"),
        ("Desk lamp /a.obj", "lamp"),
        ("Couch /a.obj", "sofa"),
    ],
)
def test_categories_come_from_whole_names(name, category):
    assert kind_of(name)["category"] == category


def test_labels_agree_with_the_rendered_mask(stock, renderer):
    _, scene = compose(stock, Recipe(scenes=("table",)), np.random.default_rng(0))
    camera = Camera([[300, 0, 150], [0, 300, 130], [0, 0, 1]], 320, 240).mounted(1.5, 10, 5)
    view, (car,) = PlacedCamera(camera, np.array([0, 0, 1.5]), 0.0), stock.assets["road", "car"]
    spots = (6, 0, 0.5), (9, 0.9, 0.5), (5, -2.6, 0.5), (-5, 0, 0.5)  # in front, hidden, cut, behind
    items = [Item(car, "car", np.array([1.5, 0.8, 1]), np.array(spot), about_z(0.4)) for spot in spots]
    scene = replace(scene, view=view, items=items)
    rendering = renderer.render(scene)
    front, hidden, cut = rows = annotations(0, scene, rendering, {"car": 0})

    sizes, rotations = from_omni3d([row["dimensions"] for row in rows], [row["R_cam"] for row in rows])
    pixels = camera.project(corners(np.array([row["center_cam"] for row in rows]), sizes, rotations))
    assert front["bbox2D_tight"] == pytest.approx([*pixels[0].min(axis=0), *pixels[0].max(axis=0)], abs=1.5)
    alone = renderer.render(replace(scene, items=items[1:2])).mask
    assert hidden["visibility"] == pytest.approx((rendering.mask == 2).sum() / (alone == 1).sum(), abs=0.03)
    assert hidden["visibility"] < 0.9 < 0.97 < min(front["visibility"], cut["visibility"])
    rows, columns = np.nonzero(rendering.mask == 1)
    rays = camera.rays(np.column_stack([columns, rows]))
    local = (rays * (rendering.depth[rows, columns] / rays[:, 2])[:, None] - front["center_cam"]) @ rotations[
        0
    ]
    assert np.abs(local / sizes[0]).max(axis=1) == pytest.approx(0.5, abs=0.06)  # depth is on the cuboid
    assert front["truncation"] == 0 and cut["truncation"] > 0.2


def test_a_warp_changes_the_shape_and_leaves_the_cuboid_tight(stock, renderer):
    _, scene = compose(stock, Recipe(scenes=("table",)), np.random.default_rng(0))
    camera = Camera([[3000, 0, 160], [0, 3000, 120], [0, 0, 1]], 320, 240).mounted(0.5, 0, 0)
    bottle = Item(stock.assets["table", "bottle"][0], "bottle", np.ones(3), np.array([20, 0, 0.5]), np.eye(3))
    scene = replace(scene, view=PlacedCamera(camera, np.array([0, 0, 0.5]), 0.0))
    plain, warped = (
        renderer.render(replace(scene, items=[replace(bottle, warp=(warp,) * 3)])).mask > 0
        for warp in (0, 0.8)
    )
    assert warped.sum() > 1.05 * plain.sum()
    assert all(abs(plain.any(axis).sum() - warped.any(axis).sum()) <= 3 for axis in (0, 1))


def test_piled_things_rest_on_one_another(stock):
    stage = Stage(stock, Lens(64, 48), np.random.default_rng(0))
    stage.put(book := stage.new("table", "book"), (0, 0, 0.7), 0.3)
    stage.pile(book, 3)
    heights, halves = np.array([(item.center[2], item.size[2] / 2) for item in stage.items]).T
    assert len(heights) == 4 and np.allclose(np.diff(heights), halves[1:] + halves[:-1])


@pytest.mark.parametrize("kind", SCENES)
def test_layouts_keep_to_the_recipe_and_above_the_ground(stock, kind):
    fewer, recipe = Stock(stock.library, ["desk"]), Recipe(scenes=(kind,), focal=(700, 800), pitch=(12, 14))
    for seed in range(5):
        _, scene = compose(fewer, recipe, np.random.default_rng(seed))
        assert 700 <= scene.view.camera.K[0, 0] <= 800
        assert 12 <= angles_from_up(scene.view.camera.up)[0] <= 14
        for item in filter(lambda item: item.category, scene.items):
            points = stock.library.vertices[item.asset]["position"] / POSITION_STEPS * item.size
            assert (points @ item.rotation[2]).min() + item.center[2] > -1e-6
            assert item.category != "desk"


def test_a_resumed_dataset_is_the_same_and_opens(folder, renderer, tmp_path, capsys):
    command = [
        "synth",
        "render",
        str(folder),
        str(tmp_path),
        "--frames",
        "2",
        "--scenes",
        "street",
        "--depth",
    ]
    assert main(command) == 0
    lost = [tmp_path / name for name in ("images/000001.jpg", "labels/000001.json", "train.json")]
    before = [path.read_bytes() for path in lost]
    for path in lost:
        path.unlink()
    assert main(command) == 0
    assert [path.read_bytes() for path in lost] == before
    assert main([*command, "--seed", "1"]) == 1
    assert "name another folder" in capsys.readouterr().err

    frames = list(open_dataset(tmp_path / "train.json").frames)
    assert sum(len(frame.truths.boxes) for frame in frames) == len(json.loads(before[2])["annotations"]) > 0
    for frame in frames:
        boxes, ground, depth = frame.truths.boxes, frame.camera.ground, frame.load_depth()
        assert 5 * np.array(depth.shape) == pytest.approx((frame.camera.height, frame.camera.width), abs=4)
        assert 0.3 < np.nanmedian(depth[depth > 0]) < 65
        assert boxes.centers @ ground[:3] + ground[3] == pytest.approx(boxes.sizes[:, 2] / 2, abs=1e-3)


def test_bad_input_is_refused(folder, tmp_path):
    for wrong in ({"scenes": ("moon",)}, {"focal": (900, 300)}, {"pitch": (0, float("nan"))}, {"seed": -1}):
        with pytest.raises(InputError):
            Recipe(**wrong)
    with pytest.raises(InputError, match="has no dessk"):
        render_dataset(folder, tmp_path, 1, Recipe(without=("dessk",)))
    with pytest.raises(InputError, match="not an asset library"):
        render_dataset(tmp_path, tmp_path, 1, Recipe())
