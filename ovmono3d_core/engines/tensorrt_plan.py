"""Which engines run on which memory for a frame. All data, so that it can be tested without a GPU."""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from ovmono3d_core.engines.gpu_views import MAX_BATCH, TOP_K, batches, resizings
from ovmono3d_core.engines.graphs import Layout
from ovmono3d_core.engines.interface import View
from ovmono3d_core.engines.network import GPU_ROWS, Examples
from ovmono3d_core.limits import MAX_PROMPTS

ENGINES = ("resize", "find", "text")
MAX_FRAME_SIDE = 4096  # GPU memory is set aside for the largest frame
MAX_SENTENCES = 64
_MOST_QUERIES = 2 * MAX_PROMPTS + 3  # with the negative prompts, and the parts of road users
ALIGNMENT = 256  # bytes; TensorRT asks it of every tensor

Shape = tuple[int, ...]
Profile = dict[str, tuple[Shape, Shape, Shape]]
Area = Literal["upload", "work", "download"]  # the first and last cross the bus, in one copy each


class Tensor(NamedTuple):
    area: Area
    offset: int
    shape: Shape
    dtype: type

    @property
    def size(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def within(self, memory: np.ndarray) -> np.ndarray:
        """Its place in the bytes of its area."""
        return memory[self.offset : self.offset + self.size].view(self.dtype).reshape(self.shape)


class Step(NamedTuple):
    engine: str
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


@dataclass(eq=False)
class Plan:
    arguments: list[Tensor] = field(default_factory=list)
    constants: dict[Tensor, np.ndarray] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    results: list[Tensor] = field(default_factory=list)
    sizes: dict[Area, int] = field(default_factory=lambda: {"upload": 0, "work": 0, "download": 0})

    def argument(self, shape: Shape, dtype: type) -> Tensor:
        self.arguments.append(self.place("upload", shape, dtype))
        return self.arguments[-1]

    def constant(self, values: np.ndarray) -> Tensor:
        tensor = self.place("upload", values.shape, values.dtype.type)
        self.constants[tensor] = values
        return tensor

    def result(self, shape: Shape) -> Tensor:
        self.results.append(self.place("download", shape, np.float32))
        return self.results[-1]

    def place(self, area: Area, shape: Shape, dtype: type) -> Tensor:
        tensor = Tensor(area, self.sizes[area], shape, dtype)
        self.sizes[area] += math.ceil(tensor.size / ALIGNMENT) * ALIGNMENT
        return tensor


def profiles(layout: Layout, embedding: int) -> dict[str, Profile]:
    """The least, usual and greatest shape of each engine's inputs: no frame or prompt needs a rebuild."""
    side, patch, most = layout.side, layout.patch, MAX_FRAME_SIDE
    usual, longest = layout.view_size(4 * side, 3 * side)[1], max(most // 2, side)
    return {
        "resize": {
            "source": ((1, 1, 3), (720, 1280, 3), (most, most, 3)),
            "ys": ((1,), (usual,), (longest,)),
            "xs": ((1,), (side,), (longest,)),
        },
        "find": {
            "views": ((1, patch, patch, 3), (1, usual, side, 3), (MAX_BATCH, side, side, 3)),
            "queries": ((1, embedding), (8, embedding), (_MOST_QUERIES, embedding)),
        },
        "text": {"ids": ((1, 2), (MAX_SENTENCES // 2, layout.context), (MAX_SENTENCES, layout.context))},
    }


def network_profile(examples: Examples) -> Profile:
    shapes = zip(*map(examples.shapes, (GPU_ROWS[0], GPU_ROWS[0], GPU_ROWS[-1])), strict=True)
    return {f"input{index}": three for index, three in enumerate(shapes) if index >= examples.shared}


def plan_network(examples: Examples, rows: int) -> Plan:
    plan, step = Plan(), Step("network", {}, {})
    for index, (shape, example) in enumerate(zip(examples.shapes(rows), examples.inputs, strict=True)):
        step.inputs[f"input{index}"] = plan.argument(shape, example.dtype.type)
    for index, example in enumerate(examples.outputs):
        step.outputs[f"output{index}"] = plan.result((rows, *example.shape[1:]))
    plan.steps.append(step)
    return plan


def plan_text(ids_shape: Shape, embedding: int) -> Plan:
    """Token ids in, embeddings out."""
    plan = Plan()
    ids, embeddings = plan.argument(ids_shape, np.int64), plan.result((ids_shape[0], embedding))
    plan.steps.append(Step("text", {"ids": ids}, {"embeddings": embeddings}))
    return plan


@lru_cache(maxsize=16)
def plan_frame(frame_shape: Shape, views: tuple[View, ...], queries_shape: Shape) -> Plan:
    """The frame and the queries in, each batch's table of candidates out."""
    plan = Plan()
    frame, queries = plan.argument(frame_shape, np.uint8), plan.argument(queries_shape, np.float32)
    # Each view is resized straight into its batch, which patches of 14 pixels would leave misaligned.
    aligned = all(view.height * view.width * 3 % ALIGNMENT == 0 for view in views)
    for batch in batches(views, MAX_BATCH if aligned else 1):
        pixels = plan.place("work", (len(batch), batch[0].height, batch[0].width, 3), np.uint8)
        for index, view in enumerate(batch):
            slot = Tensor(
                "work", pixels.offset + index * pixels.size // len(batch), pixels.shape[1:], np.uint8
            )
            _plan_resizing(plan, frame, view, slot)
        found = plan.result((len(batch), TOP_K, 6))
        plan.steps.append(Step("find", {"views": pixels, "queries": queries}, {"found": found}))
    return plan


def _plan_resizing(plan: Plan, source: Tensor, view: View, destination: Tensor) -> None:
    left, top, right, bottom = view[:4]
    halves = [plan.place("work", (*size, 3), np.uint8) for size in resizings(view)[:-1]]
    for resized in [*halves, destination]:
        height, width = resized.shape[:2]
        ys, xs = plan.constant(_samples(top, bottom, height)), plan.constant(_samples(left, right, width))
        plan.steps.append(Step("resize", {"source": source, "ys": ys, "xs": xs}, {"resized": resized}))
        source, (left, top, right, bottom) = resized, (0, 0, width, height)


def _samples(start: int, stop: int, count: int) -> np.ndarray:
    """Where the centres of `count` new pixels fall among the old ones."""
    centers = start + (np.arange(count) + 0.5) * (stop - start) / count - 0.5
    return centers.clip(start, stop - 1).astype(np.float32)
