"""Keeps fine-tuning from making the weights worse, by judging every checkpoint on frames held out."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import t as student_t
from torch import Tensor

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.datasets import Frame
from ovmono3d_core.training.task import Task

# Shares of the way from the starting weights to a checkpoint's. Part of the way often beats both ends
# (WiSE-FT; Wortsman and others, 2022).
BLENDS = (0.25, 0.5, 1.0)
_FEWEST_FRAMES, _MOST_HELD_OUT = 4, 200  # of one source
_RUN_LENGTH = 10
_EXAMPLES_A_FRAME = 4
_CONFIDENCE = 0.99  # high, since the best of many candidates is taken


def split_frames(sources: list[list[Frame]], share: float) -> tuple[list[list[Frame]], list[list[Frame]]]:
    """Each source's frames to train on, and those held out.

    The latter are runs of neighbours, evenly spaced: in a recording, a lone frame has near copies beside it.
    """
    trained, held_out = [], []
    for frames in sources:
        count = (
            min(max(round(share * len(frames)), 2), _MOST_HELD_OUT) if len(frames) >= _FEWEST_FRAMES else 0
        )
        runs = np.arange(count) // _RUN_LENGTH + 1
        places = set((np.arange(count) + (len(frames) - count) * runs // runs.max(initial=1)).tolist())
        trained.append([frame for place, frame in enumerate(frames) if place not in places])
        held_out.append([frames[place] for place in sorted(places)])
    if not any(held_out):
        raise InputError(
            f"fine-tuning needs {_FEWEST_FRAMES} labelled frames or more, to hold some out; "
            "hold_out: 0 trains without that check"
        )
    return trained, held_out


def sure_gain(gains: np.ndarray) -> float:
    """The lower confidence bound of the mean of two or more frames' gains. NaN if any is."""
    standard_error = gains.std(ddof=1) / np.sqrt(len(gains))
    return float(gains.mean() - student_t.ppf(_CONFIDENCE, len(gains) - 1) * standard_error)


class Best(NamedTuple):
    """The best weights so far. At step 0 they are the starting ones."""

    values: list[Tensor]
    step: int = 0
    blend: float = 0.0
    gain: float = 0.0  # from `sure_gain`


class Selection:
    """Chooses among the starting weights and their blends with each checkpoint.

    Args:
        task: Its model must still hold the starting weights.
        trained: The model's parameters that training changes.
        held_out: The (source, index) of each frame that is not trained on.
    """

    def __init__(self, task: Task, trained: list[Tensor], held_out: list[tuple[int, int]]) -> None:
        self._task, self._trained, self._held_out = task, trained, held_out
        self.start = [value.detach().clone() for value in trained]
        self.best = Best(self.start)
        self._start_losses = self.losses(self.start)

    @contextmanager
    def using(self, values: list[Tensor]) -> Iterator[None]:
        """The model holds `values`, in evaluation mode, until the block ends."""
        model, own = self._task.model, [value.detach().clone() for value in self._trained]
        was_training = model.training
        with torch.no_grad():
            try:
                self._load(values)
                model.eval()
                yield
            finally:
                self._load(own)
                model.train(was_training)

    def _load(self, values: list[Tensor]) -> None:
        for parameter, value in zip(self._trained, values, strict=True):
            parameter.copy_(value)

    def losses(self, values: list[Tensor]) -> np.ndarray:
        """The loss on each held-out frame, always on the same examples of it."""
        with self.using(values):
            return np.array(
                [float(sum(self._task.model(self._batch(*at)).values())) for at in self._held_out]
            )

    def _batch(self, source: int, index: int) -> dict[str, Tensor]:
        rng = np.random.default_rng([source, index])
        examples = [self._task.example(source, index, rng) for _ in range(_EXAMPLES_A_FRAME)]
        joined = {name: np.concatenate([example[name] for example in examples]) for name in examples[0]}
        return {name: torch.from_numpy(array).to(self._trained[0].device) for name, array in joined.items()}

    def consider(self, step: int) -> None:
        """Replaces `best` if a blend with the model's present weights is surely better."""
        usable = np.isfinite(self._start_losses)  # a frame whose objects are all too small has no loss
        for blend in BLENDS if usable.sum() > 1 else ():
            values = [
                start.lerp(now.detach(), blend) for start, now in zip(self.start, self._trained, strict=True)
            ]
            gain = sure_gain((self._start_losses - self.losses(values))[usable])
            if gain > self.best.gain:
                self.best = Best(values, step, blend, gain)
