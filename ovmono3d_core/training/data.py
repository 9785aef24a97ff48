"""A recipe's frames, and the batches drawn from them. A batch depends only on the seed and the step."""

import gc
import math
from collections import Counter
from collections.abc import Generator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from ovmono3d_core.errors import InputError
from ovmono3d_core.evaluation.groups import GROUPS
from ovmono3d_core.io.bags import TopicSettings, TruthSettings, is_bag, open_bag_dataset
from ovmono3d_core.io.datasets import Dataset, Frame, open_dataset
from ovmono3d_core.io.messages.frame_settings import FrameSettings
from ovmono3d_core.prompts import prompt_key
from ovmono3d_core.settings import CameraSettings, SettingsT
from ovmono3d_core.training.recipe import Data, Source, TrainingRecipe
from ovmono3d_core.training.task import Task


def open_data(data: Data, limit: int | None = None) -> Dataset:
    path, unused = Path(data.path).expanduser(), dict(data.bag)

    def take(kind: type[SettingsT]) -> SettingsT:
        return kind(**{name: unused.pop(name) for name in kind.model_fields if name in unused})

    if is_bag(path):
        settings = take(TruthSettings), take(TopicSettings), take(CameraSettings), take(FrameSettings)
        dataset = open_bag_dataset(path, *settings)
    else:
        dataset = open_dataset(path)
    if unused:
        raise InputError(f"bag.{next(iter(unused))}: no such setting for {path}")
    if not dataset.categories:
        raise InputError(f"{path} has no labels; for a bag, name them with bag: {{truth_topic: TOPIC}}")
    if limit is None or limit >= dataset.length:
        return dataset
    return replace(dataset, frames=list(islice(dataset.frames, limit)), length=limit)


def learnable(frame: Frame) -> np.ndarray:
    """Which of a frame's truths have a cuboid to learn from."""
    if frame.truths is None:
        return np.zeros(0, dtype=bool)
    boxes = frame.truths.boxes
    has_area = (boxes.boxes2d[:, 2:] > boxes.boxes2d[:, :2]).all(axis=1)
    return ~frame.truths.ignored & boxes.sizes.all(axis=1) & (boxes.centers[:, 2] > 0) & has_area


def training_frames(source: Source, recipe: TrainingRecipe) -> list[Frame]:
    """The frames that have something to learn from. A smaller fraction is a subset of a larger one."""
    dataset, frames = open_data(source), []
    wanted = {name for key in map(prompt_key, recipe.only) for name in GROUPS.get(key, [key])}
    left_out = set(map(prompt_key, recipe.without)) | (set(dataset.categories) - wanted if wanted else set())
    for frame in dataset.frames:
        if frame.truths is not None and not left_out.isdisjoint(labels := frame.truths.boxes.labels):
            frame = replace(frame, truths=frame.truths[np.array([name not in left_out for name in labels])])
        if learnable(frame).any():
            frames.append(frame)
    if not frames:
        raise InputError(f"{source.path} has no frame with a 3D box to learn from")
    count = math.ceil(recipe.fraction * source.fraction * len(frames))
    order = np.random.default_rng(recipe.seed).permutation(len(frames))
    return [frames[index] for index in sorted(order[:count])]


def frame_chances(recipe: TrainingRecipe, frames: list[list[Frame]]) -> np.ndarray:
    """How likely each frame is to be drawn, source after source, with LVIS's repeat factors."""
    present = [
        [set(frame.truths.boxes.labels if frame.truths else ()) for frame in source] for source in frames
    ]
    counts = Counter(label for source in present for labels in source for label in labels)
    enough = recipe.repeat_threshold * sum(map(len, frames))
    chances = [
        np.sqrt([max(1, enough / min(counts[label] for label in labels)) for labels in source])
        for source in present
    ]
    if any(source.weight for source in recipe.data):
        chances = [
            part / part.sum() * (source.weight or 1)
            for part, source in zip(chances, recipe.data, strict=True)
        ]
    joined = np.concatenate(chances)
    return joined / joined.sum()


@dataclass
class Batches:
    """This process's slots of each step's batch."""

    task: Task
    recipe: TrainingRecipe
    frames: list[list[Frame]]
    slots: range

    def __post_init__(self) -> None:
        self._cumulative = np.cumsum(frame_chances(self.recipe, self.frames))[:-1]
        self._starts = np.cumsum([0, *map(len, self.frames)])

    def _example(self, step: int, slot: int) -> dict[str, np.ndarray]:
        rng = np.random.default_rng([self.recipe.seed, step, slot])
        place = np.searchsorted(self._cumulative, rng.random(), side="right")
        source = int(np.searchsorted(self._starts, place, side="right")) - 1
        return self.task.example(source, int(place - self._starts[source]), rng)

    def __getitem__(self, step: int) -> dict[str, np.ndarray] | InputError:
        try:
            examples = [self._example(step, slot) for slot in self.slots]
        except InputError as error:
            return error  # if raised here, the loader would bury its message in a traceback
        return {name: np.concatenate([example[name] for example in examples]) for name in examples[0]}

    def stream(self, first_step: int, device: torch.device) -> Generator[dict[str, torch.Tensor], None, None]:
        loader = torch.utils.data.DataLoader(
            self,
            batch_size=None,
            sampler=range(first_step, self.recipe.steps),
            num_workers=self.recipe.workers,
            pin_memory=device.type == "cuda",
            multiprocessing_context="fork" if self.recipe.workers else None,
        )
        # Workers inherit one thread each: resizing a thread pool after a fork can hang. Frozen objects
        # are not touched by their collectors, so the labels stay in shared pages.
        threads = cv2.getNumThreads()
        cv2.setNumThreads(1)
        gc.freeze()
        with threadpool_limits(1, "blas"):
            batches = iter(loader)
        gc.unfreeze()
        cv2.setNumThreads(threads)
        for batch in batches:
            if isinstance(batch, InputError):
                raise batch
            yield {name: values.to(device, non_blocking=True) for name, values in batch.items()}
