"""The scene model's examples and training."""

import numpy as np
import pytest
import torch
from transformers import Dinov2Config, Dinov2Model

from ovmono3d_core import Camera
from ovmono3d_core.detections import Detections
from ovmono3d_core.io.datasets import open_dataset
from ovmono3d_core.networks.crop_design import Design
from ovmono3d_core.training import scene_task
from ovmono3d_core.training.recipe import TrainingRecipe


@pytest.mark.parametrize("seed", range(8))
def test_the_depth_map_and_the_boxes_follow_the_pixels(seed):
    camera = Camera([[300, 0, 160], [0, 300, 120], [0, 0, 1]], 320, 240).mounted(None, 20, 4)
    rgb, depth = np.full((240, 320, 3), 10, np.uint8), np.full((48, 64), 5.0)
    rgb[80:160, 90:160], depth[16:32, 18:32] = 250, 2
    box = Detections.without_covariance(
        ["box"], [1], [[90, 80, 160, 160]], [[0, 0, 3]], [[1] * 3], [np.eye(3)]
    )
    made = scene_task.example(rgb, depth, camera, box, Design(cells=8), np.random.default_rng(seed))
    assert made["shown"].sum() == 1 and made["log_ranges"][0] == pytest.approx(np.log(3))
    middle = (made["boxes"][0, 1::-1] + 1) / 2
    ranges = np.exp(made["log_map"]).reshape(24, 24)
    assert ranges[tuple((24 * middle).astype(int))] == pytest.approx(2, rel=0.05)
    assert made["crops"][tuple((112 * middle).astype(int))].mean() > 120
    assert 5 < ranges.max() < 6.1  # along the ray, not the optical axis


@pytest.mark.parametrize("cached_views", [0, 3])
def test_it_learns_ranges_and_its_file_gives_them_back(labelled, tmp_path, cached_views):
    torch.manual_seed(0)
    config = Dinov2Config(hidden_size=64, num_hidden_layers=1, num_attention_heads=1, image_size=70)
    Dinov2Model(config).save_pretrained(tmp_path)
    options = {"backbone": str(tmp_path), "layers": 1, "cells": 3, "rank": 1, "cached_views": cached_views}
    recipe = TrainingRecipe(model="scene", options=options, data=[{"path": str(labelled)}], steps=1)
    dataset, rng = open_dataset(labelled), np.random.default_rng(0)

    def make(recipe):
        return scene_task.SceneTask(recipe, [dataset.frames], tmp_path, torch.device("cpu"))

    def error(task):
        with torch.no_grad():
            task.model.eval()
            return task.evaluate(dataset)["range_error"]

    task = make(recipe)
    rows = [task.example(0, index % 6, rng) for index in range(12)]
    batch = {name: torch.from_numpy(np.concatenate([row[name] for row in rows])) for name in rows[0]}
    optimizer, before = torch.optim.Adam(task.model.parameters(), 1e-3), error(task)
    task.model.train()
    for _ in range(40):
        optimizer.zero_grad()
        sum(task.model(batch).values()).backward()
        optimizer.step()
    assert error(task) < before / 2
    task.save(path := tmp_path / "scene.safetensors")
    assert error(make(recipe.replace(init=str(path), options={}))) == pytest.approx(error(task), abs=0.3)
