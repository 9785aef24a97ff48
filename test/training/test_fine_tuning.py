"""Fine-tuning keeps the starting weights unless others are surely better on frames held out."""

import json
import logging

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from ovmono3d_core.errors import InputError
from ovmono3d_core.training.fine_tuning import Selection, split_frames, sure_gain
from ovmono3d_core.training.paper_task import PaperTask
from ovmono3d_core.training.recipe import TrainingRecipe


@pytest.fixture
def tune(train, labelled, tmp_path, caplog):
    """Fine-tunes barely trained weights on four copies of the frames, and gives the resulting weights."""
    document = json.loads(labelled.read_text())
    for key, name in (("images", "id"), ("annotations", "image_id")):
        document[key] = [row | {name: row[name] + 6 * copy} for copy in range(4) for row in document[key]]
    for image in document["images"]:
        image["file_path"] = str(labelled.parent / image["file_path"])
    (data := tmp_path / "copies.json").write_text(json.dumps(document))
    assert train("start") == 0
    caplog.set_level(logging.INFO, "ovmono3d_core")
    start = f"init={tmp_path / 'start/weights.safetensors'}", "options={boxes: 4}", f"data.0.path={data}"

    def run(output, *changes, status=0):
        assert train(output, *start, "checkpoint_every=3", *changes) == status
        return load_file(tmp_path / output / "weights.safetensors")

    run.start = load_file(tmp_path / "start/weights.safetensors")
    return run


@pytest.mark.parametrize("count", [4, 8, 30, 99, 200, 5000])
def test_the_split_keeps_every_frame_once_and_holds_out_runs(count):
    (trained, few), (held_out, none) = split_frames([list(range(count)), ["a", "b"]], 0.25)
    assert sorted(trained + held_out) == list(range(count)) and (few, none) == (["a", "b"], [])
    assert len(held_out) == min(max(round(count / 4), 2), 200)
    assert np.count_nonzero(np.diff(held_out) > 1) == (len(held_out) - 1) // 10


def test_too_few_frames_are_refused():
    with pytest.raises(InputError, match="4 labelled frames or more"):
        split_frames([[1, 2, 3]], 0.25)


def test_the_same_gain_is_sure_on_many_frames_and_not_on_two():
    assert sure_gain(np.array([0.5, 1.5])) < 0 < sure_gain(np.array([0.5, 1.5] * 10)) < 1


def test_harmful_training_keeps_the_starting_weights(tune, caplog, monkeypatch):
    monkeypatch.setattr(TrainingRecipe, "rate_at", lambda *_: -0.001)  # uphill
    torch.testing.assert_close(tune("run"), tune.start, atol=0, rtol=0)
    assert "the starting weights are kept" in caplog.text


def test_helpful_training_is_kept_and_never_sees_the_held_out_frames(tune, caplog, monkeypatch):
    example, seen = PaperTask.example, {True: set(), False: set()}

    def note(task, source, index, rng):
        seen[task.model.training].add(index)
        return example(task, source, index, rng)

    monkeypatch.setattr(PaperTask, "example", note)
    assert not torch.equal(tune("run")["head.output.bias"], tune.start["head.output.bias"])
    assert seen[False] == set(range(18, 24)) and seen[True] and not seen[True] & seen[False]
    before, after = next(line for line in caplog.text.splitlines() if line.startswith("loss")).split()[1:]
    assert float(after) < float(before) and "6 held-out frames" in caplog.text


def test_a_resumed_run_remembers_its_best_weights(tune, monkeypatch):
    consider = Selection.consider

    def only_at_step_3(stop):
        def patched(selection, step):
            if step == 3:
                consider(selection, step)
            elif stop:
                raise KeyboardInterrupt

        return patched

    monkeypatch.setattr(Selection, "consider", only_at_step_3(stop=True))
    best = tune("run", status=130)
    monkeypatch.setattr(Selection, "consider", only_at_step_3(stop=False))
    torch.testing.assert_close(tune("run"), best, atol=0, rtol=0)
    assert not torch.equal(best["head.output.bias"], tune.start["head.output.bias"])


def test_a_checkpoint_from_before_frames_were_held_out_goes_on_as_it_began(tune, tmp_path):
    unjudged, path = tune("run", "hold_out=0"), tmp_path / "run/checkpoint.pt"
    state = torch.load(path)
    del state["best"], state["recipe"]["hold_out"]
    torch.save(state, path)
    torch.testing.assert_close(tune("run"), unjudged, atol=0, rtol=0)
