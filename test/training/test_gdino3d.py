"""G-DINO-3D on the library's own Grounding DINO, small and with random weights."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from ovmono3d_core import Detector
from ovmono3d_core.io.datasets import open_dataset
from ovmono3d_core.networks.cube_head import decode
from ovmono3d_core.networks.grounding_dino import Found
from ovmono3d_core.training.gdino_task import GroundingDinoLosses, GroundingDinoOptions

folder = runpy.run_path(str(Path(__file__).parents[1] / "detect/test_grounding_dino.py"))["folder"]


@pytest.mark.parametrize("fine_tune", [False, True])
def test_it_trains_and_is_scored(train, folder, labelled, tmp_path, caplog, fine_tune):
    options = f"options={{detector: {folder}, fine_tune: {fine_tune}, head_width: 16}}"
    scoring = f"evaluate={{data: [{{path: {labelled}}}], limit: 2}}"
    assert train("run", "model=gdino3d", options, scoring, "steps=2", "batch=2") == 0
    assert "ap3d_base" in caplog.text and ("overlap" in caplog.text) == fine_tune

    saved = load_file(tmp_path / "run/weights.safetensors")
    assert saved["head.output.bias"][:12].all()
    first = GroundingDinoLosses(GroundingDinoOptions(detector=str(folder)), []).detector.state_dict()
    changed = [not torch.equal(value, saved[f"detector.{name}"]) for name, value in first.items()]
    assert np.mean(changed) > 0.8 if fine_tune else not any(changed)

    frame, weights = open_dataset(labelled).frames[0], tmp_path / "run/weights.safetensors"
    model = GroundingDinoLosses(GroundingDinoOptions(detector=str(folder), head_width=16), []).eval()
    model.load(weights)
    with torch.no_grad():
        features = model.find(model.detector.pixels(frame.load_rgb()), ["chair"]).features
    settings = {"detector": str(folder), "weights": str(weights), "cache_dir": str(tmp_path / "cache")}
    found = Detector("chair", score_threshold=0, **settings)(frame.load_rgb(), frame.camera)
    boxes, intrinsics = torch.ones(len(features), 4), torch.ones(1, 4)
    sizes = decode(model.head(features), boxes, intrinsics)[0].sizes.detach().numpy()
    assert len(found) and (np.abs(found.sizes[:, None] - sizes).max(axis=2).min(axis=1) < 1e-5).all()

    init = f"init={tmp_path / 'run/weights.safetensors'}"
    assert train("on", "model=gdino3d", options, init, "steps=1", "batch=1", "learning_rate=1e-9") == 0
    torch.testing.assert_close(load_file(tmp_path / "on/weights.safetensors"), saved)


def test_each_truth_is_lifted_from_the_query_that_found_it(folder):
    model = GroundingDinoLosses(GroundingDinoOptions(detector=str(folder), fine_tune=True, head_width=4), [])
    boxes = torch.tensor([[0.1, 0.1, 0.3, 0.3], [0.5, 0.5, 0.9, 0.7], [0.5, 0.5, 0.9, 0.7]])
    found = Found(boxes, torch.tensor([[1.0, 0], [0, 0], [0, 1]]), torch.zeros(3, model.detector.width))
    queries, losses = model.match(found, boxes[[1, 0]], torch.tensor([1, 0]))
    assert queries.tolist() == [2, 0]
    assert [loss.item() for loss in losses.values()] == pytest.approx([0, 0, 0], abs=1e-5)

    cubes, _ = model.lift(found, queries, torch.tensor([0.5, 1, 0.5, 0.5]), torch.zeros(3, 100, 200))
    np.testing.assert_allclose(cubes.rays.detach(), [[0.4, 0.1, 1], [-0.6, -0.3, 1]], atol=1e-6)
