"""The training loop. Between two log lines it never waits for the GPU."""

import logging
import math
import time
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from pathlib import Path

import filelock
import numpy as np
import torch
import yaml
from safetensors import SafetensorError
from tabulate import tabulate
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from ovmono3d_core.cache import cache_root
from ovmono3d_core.errors import EngineError, InputError
from ovmono3d_core.evaluation.process_group import ProcessGroup
from ovmono3d_core.io.datasets import Dataset
from ovmono3d_core.io.outputs import atomic_output, write_file
from ovmono3d_core.training.checkpoint import read_checkpoint, save_checkpoint
from ovmono3d_core.training.data import Batches, open_data, training_frames
from ovmono3d_core.training.fine_tuning import Best, Selection, split_frames
from ovmono3d_core.training.recipe import TrainingRecipe
from ovmono3d_core.training.task import task_class

CHECKPOINT, WEIGHTS, RECIPE = "checkpoint.pt", "weights.safetensors", "recipe.yaml"
log = logging.getLogger(__name__)


def _optimizer(recipe: TrainingRecipe, trained: list[Tensor]) -> torch.optim.Optimizer:
    groups = [
        {"params": [value for value in trained if value.ndim > 1], "weight_decay": recipe.weight_decay},
        {"params": [value for value in trained if value.ndim <= 1], "weight_decay": 0.0},
    ]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=0.9, fused=True)
    return torch.optim.AdamW(groups, fused=True)


class Trainer:
    """Carries on from the checkpoint in `output`, if there is one and `resume` is set."""

    def __init__(
        self, recipe: TrainingRecipe, output: Path, group: ProcessGroup, resume: bool = True
    ) -> None:
        if recipe.batch < group.size:
            raise InputError(f"batch ({recipe.batch}) is too small to share among {group.size} processes")
        self.recipe, self.output, self.group = recipe, output, group
        make_task = task_class(recipe.model)
        state = read_checkpoint(output / CHECKPOINT, recipe) if resume else None
        self.step = state["step"] if state else 0
        if len(set(group.gather(self.step))) > 1:
            raise InputError(f"the machines see different checkpoints in {output}; they must share it")

        on_gpu = torch.cuda.is_available()
        self.device = torch.device("cuda" if on_gpu else "cpu")
        self.bf16 = recipe.mixed_precision and on_gpu and torch.cuda.is_bf16_supported(False)
        frames = [training_frames(source, recipe) for source in recipe.data]
        # A run that began without holding frames out has trained on them.
        judged = bool(recipe.init and recipe.hold_out) and (state is None or bool(state.get("best")))
        frames, held_out = split_frames(frames, recipe.hold_out) if judged else (frames, [[] for _ in frames])
        self.held_out = [frame for source in held_out for frame in source]
        self.datasets = [open_data(data, recipe.evaluate.limit) for data in recipe.evaluate.data]
        torch.manual_seed(recipe.seed)
        # The held-out frames come last in each source, where no batch reaches.
        sources = [first + last for first, last in zip(frames, held_out, strict=True)]
        self.task = make_task(recipe, sources, cache_root() / "training", self.device)
        self.batches = Batches(self.task, recipe, frames, range(group.rank, recipe.batch, group.size))

        self.model = model = self.task.model.to(self.device).train()
        self.trained = [value for value in model.parameters() if value.requires_grad]
        self.optimizer = _optimizer(recipe, self.trained)
        self.selection = None
        if judged and group.leads:
            places = [(n, i) for n, source in enumerate(sources) for i in range(len(frames[n]), len(source))]
            self.selection = Selection(self.task, self.trained, places)
            if state:
                self.selection.best = Best(**state["best"])
        if state:
            model.load_state_dict(model.state_dict() | state["model"])
            self.optimizer.load_state_dict(state["optimizer"])
        if group.size > 1:
            model = torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
        self.forward = torch.compile(model) if recipe.compile else model
        self.figures: dict[str, dict[str, float]] = {}  # the last evaluation of each dataset

    def run(self) -> None:
        recipe = self.recipe
        with ExitStack() as stack:
            batches = stack.enter_context(closing(self.batches.stream(self.step, self.device)))
            if self.group.leads:
                self._begin(stack)
            recent, since = [], time.perf_counter()
            for batch in batches:
                recent.append(self._learn(batch))
                self.step += 1
                if self.group.leads:
                    self.progress.update()
                scoring = self._due(recipe.evaluate.every)
                saving = self._due(recipe.checkpoint_every) or scoring
                if saving or self._due(recipe.log_every):
                    self._log(recent, since)
                    if saving:
                        self._save()
                    if scoring and self.step < recipe.steps:
                        self._evaluate()
                    recent, since = [], time.perf_counter()
            with self._kept_weights():
                self._evaluate()
            if self.selection:
                self._report(self.selection)

    def _begin(self, stack: ExitStack) -> None:
        recipe, output = self.recipe, self.output
        output.mkdir(parents=True, exist_ok=True)
        try:
            stack.enter_context(filelock.FileLock(output / ".lock", timeout=0))
        except filelock.Timeout:
            raise InputError(f"another run is training in {output}; choose another --output") from None
        if self.step:  # it may have been killed between the two files
            self._save_weights()
        else:
            (output / CHECKPOINT).unlink(missing_ok=True)
        write_file(output / RECIPE, yaml.safe_dump(recipe.model_dump(mode="json"), sort_keys=False))
        log.info(
            "Training %.1f M parameters on %d frames (%d x %s), from step %d of %d",
            sum(value.numel() for value in self.trained) / 1e6,
            sum(map(len, self.batches.frames)),
            *(self.group.size, self.device, self.step, recipe.steps),
        )
        self.board = stack.enter_context(SummaryWriter(str(output), purge_step=self.step + 1))
        self.progress = stack.enter_context(
            tqdm(total=recipe.steps, initial=self.step, unit="step", disable=None, leave=False)
        )
        stack.enter_context(logging_redirect_tqdm())

    def _due(self, every: int) -> bool:
        return self.step == self.recipe.steps or (every > 0 and self.step % every == 0)

    def _learn(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        recipe, group = self.recipe, self.group
        seed = hash((recipe.seed, self.step, group.rank)) % 2**63  # dropout, too, repeats after a resume
        (torch.cuda if self.device.type == "cuda" else torch.default_generator).manual_seed(seed)
        for parameters in self.optimizer.param_groups:
            parameters["lr"] = recipe.rate_at(self.step)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            losses = self.forward(batch)
        if group.size > 1:  # processes have different numbers of objects, and each object counts alike
            rows = len(next(iter(batch.values())))
            total = torch.full((), float(rows), device=self.device)
            torch.distributed.all_reduce(total)
            losses = {name: loss * (rows * group.size / total) for name, loss in losses.items()}
        loss = torch.stack([part.float() for part in losses.values()]).sum()
        loss.backward()
        if recipe.clip:
            torch.nn.utils.clip_grad_norm_(self.trained, recipe.clip)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return {name: part.detach().float() for name, part in {"total": loss, **losses}.items()}

    def _log(self, recent: list[dict[str, Tensor]], since: float) -> None:
        table = torch.stack([torch.stack([losses[name] for losses in recent]) for name in recent[0]])
        if self.group.size > 1:
            torch.distributed.all_reduce(table)
        means = dict(zip(recent[0], (table.mean(1) / self.group.size).tolist(), strict=True))
        if not math.isfinite(means["total"]):
            first = int(table[0].isfinite().int().argmin())
            parts = [name for name, row in zip(means, table, strict=True) if not row[first].isfinite()]
            raise self._diverged(f"the loss ({', '.join(parts[1:])})", self.step - len(recent) + first + 1)
        if self.group.leads:
            speed = len(recent) * self.recipe.batch / (time.perf_counter() - since)
            self._record("loss", means)
            self._record("run", {"learning_rate": self.recipe.rate_at(self.step - 1), "frames_per_s": speed})
            log.info("step %d: %s (%.0f frames/s)", self.step, _listed(means), speed)

    def _record(self, group: str, figures: dict[str, float]) -> None:
        for name, value in figures.items():
            self.board.add_scalar(f"{group}/{name}", value, self.step)

    def _diverged(self, what: str, step: int) -> EngineError:
        return EngineError(
            f"{what} is not finite at step {step}, and nothing was saved from then on. "
            "Lower learning_rate, set clip or warmup, or look for a wrong label."
        )

    def _save(self) -> None:
        if not torch.stack([value.isfinite().all() for value in self.trained]).all():
            raise self._diverged("a weight", self.step)
        if self.group.leads:
            if self.selection:
                self.selection.consider(self.step)
            best = self.selection.best if self.selection else None
            save_checkpoint(
                self.output / CHECKPOINT, self.recipe, self.step, self.model, self.optimizer, best
            )
            self._save_weights()

    def _kept_weights(self) -> AbstractContextManager[None]:
        return self.selection.using(self.selection.best.values) if self.selection else nullcontext()

    def _save_weights(self) -> None:
        with self._kept_weights(), atomic_output(self.output / WEIGHTS, (SafetensorError,)) as partial:
            self.task.save(partial)

    def _report(self, selection: Selection) -> None:
        """Logs the figures of the held-out frames, before and after."""
        frames, best = self.held_out, selection.best
        labels = {label for frame in frames if frame.truths for label in frame.truths.boxes.labels}
        dataset = Dataset("held out", "frames", tuple(sorted(labels)), frames, len(frames))
        columns = []
        for values in (selection.start, best.values):
            with selection.using(values):
                figures = self.task.evaluate(dataset)
            columns.append({"loss": float(np.nanmean(selection.losses(values)))} | figures)
        before, after = columns
        rows = [(name, value, after.get(name)) for name, value in before.items()]
        log.info(tabulate(rows, (f"{len(frames)} held-out frames", "Before", "After"), floatfmt=".2f"))
        if best.step:
            log.info(
                "Kept the weights %.0f%% of the way from the start to step %d.", 100 * best.blend, best.step
            )
        else:
            log.warning(
                "No checkpoint was surely better on the held-out frames, so the starting weights are kept. "
                "More frames, and more varied ones, would help."
            )

    def _evaluate(self) -> None:
        if self.group.leads:
            self.model.eval()
            for dataset in self.datasets:
                with torch.no_grad():
                    self.figures[dataset.name] = figures = self.task.evaluate(dataset)
                self._record(dataset.name, figures)
                log.info("step %d, %s: %s", self.step, dataset.name, _listed(figures))
            self.model.train()
        self.group.gather(None)


def _listed(figures: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in figures.items())
