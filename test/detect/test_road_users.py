import numpy as np
import pytest

from ovmono3d_core.detect.road_users import RoadUsers
from ovmono3d_core.detect.selection import Boxes
from ovmono3d_core.settings import DetectorSettings

SIZES = {"car": (4.4, 1.8, 1.55), "pedestrian": (0.7, 0.6, 1.72), "worker": (0.7, 0.6, 1.72)}
RIDER, BICYCLE, BESIDE = (110, 50, 150, 140), (90, 100, 180, 160), (190, 50, 230, 160)


def road_users(*prompts, negatives=()):
    return RoadUsers(prompts, negatives, np.array([SIZES.get(name, (1.8, 0.6, 1.7)) for name in prompts]))


def assembled(prompts, *rows, negatives=()):
    """Rows and results are a name, a score and a box."""
    users = road_users(*prompts, negatives=negatives)
    names, (labels, scores, boxes) = [*prompts, *negatives], zip(*rows, strict=True)
    queries = np.array([[*names, *users.parts].index(label) for label in labels])
    found = users.assemble(Boxes(np.array(boxes, float), np.array(scores), queries), 640)
    return [(names[query], round(score, 3), tuple(box)) for box, score, query in zip(*found, strict=True)]


@pytest.mark.parametrize(
    ("prompts", "parts"),
    [
        (["car", "person"], []),
        (["Pedestrians"], ["person"]),
        (["cyclist", "bicycle", "motorcyclist"], ["person", "motorcycle"]),
        (["cyclist", "worker"], ["bicycle"]),
    ],
)
def test_only_missing_parts_are_looked_for(prompts, parts):
    assert road_users(*prompts).parts == parts


def test_a_person_on_a_bicycle_is_one_cyclist_and_one_beside_it_a_pedestrian():
    rows = ("person", 0.2, RIDER), ("bicycle", 0.2, BICYCLE), ("person", 0.4, BESIDE)
    cyclist = "cyclist", 0.3, (90, 50, 180, 160)
    assert assembled(["pedestrian", "cyclist"], *rows) == [("pedestrian", 0.4, BESIDE), cyclist]
    assert assembled(["car", "cyclist"], *rows) == [cyclist]
    assert assembled(["cyclist", "bicycle"], *rows) == [cyclist, ("bicycle", 0.2, BICYCLE)]
    assert assembled(["pedestrian"], *rows[:2], negatives=["cyclist"]) == [cyclist]


@pytest.mark.parametrize(("rider", "machine"), [("cyclist", "bicycle"), ("motorcyclist", "motorcycle")])
def test_a_parked_machine_is_no_rider_however_clearly_it_is_seen(rider, machine):
    ((_, score, _),) = assembled([rider], (machine, 1.0, BICYCLE))
    assert score < DetectorSettings().score_threshold
