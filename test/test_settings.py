import json

import pytest

from ovmono3d_core.prompts import singular_key
from ovmono3d_core.settings import DetectorSettings


@pytest.mark.parametrize(
    "pair",
    [
        "Chairs/chair",
        "boxes/box",
        "benches/bench",
        "buses/bus",
        "vases/vase",
        "batteries/battery",
        "cookies/cookie",
        "ties/tie",
        "shelves/shelf",
        "knives/knife",
        "valves/valve",
        "gloves/glove",
        "shoes/shoe",
        "tomatoes/tomato",
        "people/person",
        "policemen/policeman",
        "wine glasses/wine glass",
        "boxes on shelves/box on shelves",
        "bags of chips/bag of chips",
        "people wearing hats/person wearing hats",
        "dining tables/dining table",
        "axes/axe",
    ],
)
def test_a_plural_is_looked_for_in_the_singular(pair):
    plural, singular = pair.split("/")
    assert singular_key(plural) == singular_key(singular) == singular


@pytest.mark.parametrize("name", ["bus", "glass", "glasses", "scissors", "lens", "chest of drawers", "椅子"])
def test_what_only_looks_plural_stays(name):
    assert singular_key(name) == name


def test_a_preset_never_overrides_a_given_value_even_the_default():
    default = DetectorSettings()
    given = {"weights": default.weights, "score_threshold": default.score_threshold}
    settings = DetectorSettings(preset="accurate", **given)
    assert "owlv2" in settings.detector and settings.model_dump(include=set(given)) == given
    assert dict(DetectorSettings(**dict(settings))) == dict(settings.replace()) == dict(settings)


def test_the_threshold_follows_the_detector(tmp_path):
    assert DetectorSettings(detector="IDEA-Research/grounding-dino-tiny").score_threshold == 0.25
    assert DetectorSettings(detector="google/owlv2-base-patch16").score_threshold == 0.1
    for kind, expected in ("grounding-dino", 0.25), ("owlvit", DetectorSettings().score_threshold):
        (tmp_path / "config.json").write_text(json.dumps({"model_type": kind}))
        assert DetectorSettings(detector=str(tmp_path)).score_threshold == expected
