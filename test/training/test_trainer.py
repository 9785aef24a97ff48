"""`ovmono3d train`, on the paper's model made tiny."""

import json
import resource

import filelock
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ovmono3d_core.cli.main import main
from ovmono3d_core.networks.paper_lift import Backbone
from ovmono3d_core.training.paper_task import PaperTask


@pytest.fixture
def weights(tmp_path):
    return lambda output: load_file(tmp_path / output / "weights.safetensors")


def curve(folder, tag):
    return {event.step: event.value for event in EventAccumulator(str(folder)).Reload().Scalars(tag)}


def test_it_learns_from_features_that_are_computed_once(train, labelled, tmp_path, monkeypatch):
    passes, forward = [], Backbone.forward
    monkeypatch.setattr(Backbone, "forward", lambda *arguments: passes.append(1) or forward(*arguments))
    options = "options.cache_features=true", "options.mirror=false", "options.jitter=0"
    scoring = f"evaluate={{data: [{{path: {labelled}}}], every: 100}}"
    schedule = "steps=200", "learning_rate=0.01", "clip=1", "checkpoint_every=1000"
    assert train("run", *options, scoring, *schedule) == 0
    scores = curve(tmp_path / "run", f"{labelled}/ap3d")
    assert list(scores) == [100, 200] and scores[200] > 60
    assert list(curve(tmp_path / "run", "loss/cube")) == [50, 100, 150, 200]
    assert len(passes) == 6


def test_cached_features_train_as_fresh_ones_do(train, weights):
    assert (
        train("fresh", "optimizer=sgd") == train("cached", "optimizer=sgd", "options.cache_features=1") == 0
    )
    torch.testing.assert_close(weights("cached"), weights("fresh"), atol=1e-5, rtol=0)


def test_a_run_stopped_while_saving_resumes_exactly(train, weights, monkeypatch, capsys):
    assert train("whole") == 0
    save = torch.save

    def stop_at_step_4(state, path):
        save(state, path)
        if state["step"] == 4:
            path.write_bytes(path.read_bytes()[:100])
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", stop_at_step_4)
        assert train("broken") == 130
    assert not torch.equal(weights("broken")["head.output.bias"], weights("whole")["head.output.bias"])
    assert train("broken", "seed=1") == 1
    assert "a run with another seed" in capsys.readouterr().err
    assert train("broken", "workers=2") == 0
    torch.testing.assert_close(weights("broken"), weights("whole"), atol=0, rtol=0)


def test_two_processes_train_as_one(train, weights, recipe, in_two_processes, tmp_path):
    """A batch of three gives them unequal shares."""
    changes = "optimizer=sgd", "learning_rate=0.05"
    assert train("one", *changes) == 0
    in_two_processes("train", recipe, "--output", tmp_path / "two", *(f"--set={c}" for c in changes))
    torch.testing.assert_close(weights("two"), weights("one"), atol=1e-5, rtol=0)
    assert curve(tmp_path / "two", "loss/total") == pytest.approx(curve(tmp_path / "one", "loss/total"), 1e-5)


def test_two_processes_evaluate_as_one(labelled, in_two_processes, tmp_path):
    def words(name):
        outputs = "--json", tmp_path / f"{name}.json", "--save-predictions", tmp_path / f"{name}-boxes.json"
        return "eval", labelled, "--boxes=truth", "--lifter=prior", "--limit=5", *outputs

    assert main(list(map(str, words("one")))) == 0
    in_two_processes(*words("two"))
    one, two = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("one", "two"))
    assert two["timing"]["frames"] == 5 and "2 processes" in " ".join(two["notes"])
    assert two | {"timing": 0, "notes": 0} == one | {"timing": 0, "notes": 0}
    assert (tmp_path / "two-boxes.json").read_text() == (tmp_path / "one-boxes.json").read_text()


def test_a_loss_that_is_not_finite_stops_it_and_is_not_saved(train, weights, monkeypatch, capsys):
    example, made = PaperTask.example, []

    def spoil_step_3(*arguments):
        made.append(example(*arguments))
        return made[-1] | {"sizes": made[-1]["sizes"] * (np.float32("nan") if len(made) == 7 else 1)}

    monkeypatch.setattr(PaperTask, "example", spoil_step_3)
    assert train("run") == 1
    assert "the loss (cube) is not finite at step 3" in capsys.readouterr().err
    assert all(value.isfinite().all() for value in weights("run").values())


def test_fine_tuning_on_a_bag_starts_from_the_given_weights(train, weights, labelled, tmp_path):
    assert train("first") == main(["bag", "convert", str(labelled), "--output", str(tmp_path / "bag")]) == 0
    start = f"init={tmp_path / 'first/weights.safetensors'}", "options={}", f"data.0.path={tmp_path / 'bag'}"
    assert train("second", *start, "hold_out=0", "learning_rate=1e-6", "steps=2", "workers=1") == 0
    change = (weights("second")["head.output.bias"] - weights("first")["head.output.bias"]).abs().max()
    assert 0 < change < 1e-5


def test_a_full_disk_is_named_and_leaves_the_last_weights(train, tmp_path, capsys):
    assert train("run") == 0
    weights, limits = (
        (tmp_path / "run/weights.safetensors").read_bytes(),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(weights) // 2, limits[1]))
    try:
        assert train("run") == train("run", "--overwrite", "seed=1") == 1
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert capsys.readouterr().err.count("cannot write") == 2
    assert (tmp_path / "run/weights.safetensors").read_bytes() == weights
    assert not list((tmp_path / "run").glob(".partial*"))


def test_nothing_is_overwritten_unasked(train, tmp_path, capsys):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/weights.safetensors").write_text("precious")
    assert train("run") == 1 and "already exists" in capsys.readouterr().err
    with filelock.FileLock(tmp_path / "run/.lock"):
        assert train("run", "--overwrite") == 1 and "another run" in capsys.readouterr().err
    assert (tmp_path / "run/weights.safetensors").read_text() == "precious"
    assert train("run", "--overwrite") == 0


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ("model=cube", "must be one of crop, paper"),
        ("options.size=60", "multiple of 16"),
        ("options.jiter=0", "options: jiter: no such setting"),
        ("init=weights.safetensors", "options.backbone cannot go with init"),
        ("without=chair, table, tram", "no frame with a 3D box"),
        ("data.0.bag.truth_topic=/boxes", "bag.truth_topic: no such setting"),
    ],
)
def test_mistakes_are_named(train, capsys, change, complaint):
    assert train("run", change) == 1
    assert complaint in capsys.readouterr().err


def test_a_workers_complaint_is_one_line(train, labelled, tmp_path, capsys):
    (tmp_path / "moved.json").write_bytes(labelled.read_bytes())
    assert train("run", f"data.0.path={tmp_path / 'moved.json'}", "workers=1") == 1
    assert capsys.readouterr().err.endswith("no such image, under any suffix\n")
