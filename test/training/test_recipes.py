"""Recipes, and the frames that they draw."""

from pathlib import Path

import numpy as np
import pytest

from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.io.datasets.frames import outlines
from ovmono3d_core.training.data import Batches, frame_chances, training_frames
from ovmono3d_core.training.gdino_task import GroundingDinoOptions
from ovmono3d_core.training.paper_task import PaperOptions
from ovmono3d_core.training.recipe import read_recipe
from ovmono3d_core.training.whole_frames import labels_of

SHIPPED = Path(__file__).parents[2] / "training"


def frames_of(recipe):
    return [training_frames(source, recipe) for source in recipe.data]


@pytest.mark.parametrize(
    ("pattern", "options"), [("paper*", PaperOptions), ("gdino3d*", GroundingDinoOptions)]
)
def test_the_papers_recipes_differ_and_share_its_data(pattern, options):
    recipes = [read_recipe(path) for path in SHIPPED.glob(pattern)]
    assert len({(options(**recipe.options), recipe.fraction) for recipe in recipes}) == len(recipes) > 1
    assert {(len(recipe.data), recipe.steps, recipe.only) for recipe in recipes} == {(12, 116000, ("base",))}


def test_schedules(recipe):
    paper = read_recipe(SHIPPED / "paper_mae.yaml")
    rates = [paper.rate_at(step) for step in (1812, 3625, 69599, 69600, 92800)]
    assert rates == pytest.approx([0.006, 0.012, 0.012, 0.0012, 0.00012])
    assert paper.options["short_sides"] == list(range(280, 1009, 28))
    assert read_recipe(recipe, ["learning_rate=2e-3"]).rate_at(3) == pytest.approx(1e-3)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ("stpes=3", "stpes: no such setting"),
        ("version=2", "version"),
        ("data=[]", "at least one source"),
        ("data.0.fraction=0", r"data\.0: fraction"),
        ("data.3.path=x", r"--set data\.3"),
        ("steps", "KEY=VALUE"),
        ("steps=[", "not YAML"),
    ],
)
def test_mistakes_are_named(recipe, change, complaint):
    with pytest.raises(InputError, match=complaint):
        read_recipe(recipe, [change])


def test_a_recipe_cannot_extend_itself(tmp_path):
    (tmp_path / "loop.yaml").write_text("extends: ./loop.yaml")
    with pytest.raises(InputError, match="extends itself"):
        read_recipe(tmp_path / "loop.yaml")


@pytest.mark.parametrize(
    ("change", "count", "labels"),
    [
        ("without=[Chair]", 4, {"table", "tram"}),
        ("only=base", 6, {"chair", "table"}),
        ("only=tram", 2, {"tram"}),
    ],
)
def test_categories_are_left_out(recipe, change, count, labels):
    (frames,) = frames_of(read_recipe(recipe, [change]))
    assert len(frames) == count
    assert {label for frame in frames for label in frame.truths.boxes.labels} == labels


def test_a_smaller_fraction_is_part_of_a_larger_one(recipe):
    small, large = (
        {frame.id for frame in frames_of(read_recipe(recipe, changes))[0]}
        for changes in (["fraction=0.5", "data.0.fraction=0.5"], ["fraction=0.5"])
    )
    assert (len(small), len(large)) == (2, 3) and small < large


def test_frames_are_drawn_by_weight_and_rarity(recipe, labelled):
    sources = f"data=[{{path: {labelled}, weight: 3}}, {{path: {labelled}, fraction: 0.1}}]"
    rare = read_recipe(recipe, ["repeat_threshold=0.5"])
    chances = frame_chances(rare, frames_of(rare))
    assert chances / chances[0] == pytest.approx([1, 1, np.sqrt(1.5)] * 2)

    class Places:
        def example(self, source, index, rng):
            return {"place": np.array([6 * source + index])}

    weighted = read_recipe(recipe, [sources])
    drawn = Batches(Places(), weighted, frames_of(weighted), range(2000))[0]["place"]
    assert np.bincount(drawn) / 2000 == pytest.approx([0.125] * 6 + [0.25], abs=0.025)


def test_mirrored_cuboids_project_onto_their_mirrored_boxes(recipe):
    for frame in frames_of(read_recipe(recipe))[0]:
        K, truths = labels_of(frame, mirrored=True)
        boxes, _ = outlines(Camera(K, 160, 120), truths.corners)
        np.testing.assert_allclose(boxes, truths.boxes2d, atol=1e-6)
        np.testing.assert_allclose(160 - boxes[:, 0], frame.truths.boxes.boxes2d[:, 2])
        np.testing.assert_allclose(np.linalg.det(truths.rotations), 1)
