import json

import pytest
from huggingface_hub import constants

from ovmono3d_core import Detector
from ovmono3d_core.engines.weights import model_file, model_folder
from ovmono3d_core.errors import EngineError
from ovmono3d_core.settings import DetectorSettings


@pytest.fixture(autouse=True)
def hub_cache(tmp_path, monkeypatch):
    """Offline, with nothing fetched."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    return tmp_path / "hub"


def cached(hub_cache, kind, *files):
    repository, commit = hub_cache / "models--lab--model", "a" * 40
    snapshot = repository / "snapshots" / commit
    snapshot.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    (snapshot / "config.json").write_text(json.dumps({"model_type": kind}))
    for name in files:
        (snapshot / name).touch()
    return snapshot


@pytest.mark.parametrize("weights", ["model.safetensors", "pytorch_model.bin"])
def test_a_model_is_found_by_hub_name_or_folder(hub_cache, weights):
    snapshot = cached(hub_cache, "owlv2", weights)
    assert model_folder("lab/model") == model_folder(str(snapshot)) == snapshot


def test_a_file_is_found_by_hub_name_folder_or_path(hub_cache):
    path = cached(hub_cache, "", "lift.pth") / "lift.pth"
    assert {model_file(str(model), "lift.pth", "weights") for model in ("lab/model", path.parent, path)} == {
        path
    }


def test_a_download_that_stopped_before_the_weights_is_not_a_model(hub_cache):
    cached(hub_cache, "sam")
    with pytest.raises(EngineError, match=r"lab/model is not on this machine.*`segmenter`"):
        model_folder("lab/model", ["sam"], "segmenter")


def test_the_wrong_type_is_refused_before_its_weights_are_looked_for(hub_cache):
    cached(hub_cache, "bert")
    with pytest.raises(EngineError, match="type 'bert'; `detector` takes owlvit, owlv2, grounding-dino"):
        Detector(detector="lab/model")


@pytest.mark.parametrize("text", ["", "{", "3"])
def test_a_damaged_config_is_named(tmp_path, text):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(EngineError, match=r"config\.json is damaged"):
        model_folder(str(tmp_path))


@pytest.mark.parametrize(
    ("preset", "model"),
    [
        ("fast", "google/owlvit-base-patch32"),
        ("accurate", "google/owlv2-base-patch16-ensemble"),
        ("paper", "IDEA-Research/grounding-dino-base"),
    ],
)
def test_a_preset_that_cannot_be_had_names_its_model_and_the_ways_to_supply_it(tmp_path, preset, model):
    with pytest.raises(EngineError, match=f"^{model} .*the network, set `detector` to the path.* or copy"):
        Detector(preset=preset, cache_dir=str(tmp_path))


def test_a_preset_gives_way_to_the_users_own_settings():
    settings = DetectorSettings(preset="paper", detector="/models/dino", score_threshold=0)
    assert (settings.detector, settings.score_threshold) == ("/models/dino", 0)
    assert (settings.lifter, settings.weights) == ("lift", "uva-cv-lab/ovmono3d_lift")
