"""The backend for GPUs without TensorRT. It runs the modules that are exported, on the CPU too."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ovmono3d_core.engines import usage
from ovmono3d_core.engines.export import write_companions
from ovmono3d_core.engines.gpu import UnavailableError
from ovmono3d_core.engines.gpu_cache import entry_for, refuse_if_wrong
from ovmono3d_core.engines.gpu_views import TOP_K, batches, resizings, unpack
from ovmono3d_core.engines.graphs import Layout
from ovmono3d_core.engines.interface import Candidates, View
from ovmono3d_core.engines.refusal import obtain_engine
from ovmono3d_core.engines.torch_replay import (
    DEVICE,
    RECORDING,
    Replay,
    autocast,
    describe,
    on_device,
    ready_for,
)
from ovmono3d_core.engines.weights import model_folder
from ovmono3d_core.networks import owlvit

log = logging.getLogger(__name__)


class TorchBackend:
    name = "torch"

    def __init__(self, folder: Path, precision: str, parts: owlvit.Parts | None = None) -> None:
        self.folder, self.precision = folder, precision
        self.warnings: list[str] = []
        self._layout = Layout.read(folder)
        image_side, decoder, text_side = parts or owlvit.parts(owlvit.load(folder))
        self._image_side = ready_for(precision, image_side)
        self._decoder, self._text_side = decoder.to(DEVICE), text_side.to(DEVICE)
        self._shapes: object = None

    def embed(self, ids: np.ndarray) -> np.ndarray:
        with RECORDING:
            return self._text_side(on_device(ids)).cpu().numpy()

    def find(self, rgb: np.ndarray, views: Sequence[View], queries: np.ndarray) -> list[Candidates]:
        if (shapes := (rgb.shape, tuple(views), queries.shape)) != self._shapes:
            self._shapes, self._replay = shapes, Replay(partial(self._tables, tuple(views)))
        with usage.inside(self.folder):
            tables = self._replay(rgb, queries)
        return unpack(tables, views, self._layout)

    def _tables(self, views: Sequence[View], frame: Tensor, queries: Tensor) -> list[Tensor]:
        tables = []
        for batch in batches(views):
            pixels = torch.stack([view_pixels(frame, view) for view in batch])
            with autocast(self.precision):
                patches = self._image_side(pixels)
            boxes, scores, best = self._decoder(patches.float(), queries)
            table = torch.cat([boxes, scores[..., None], best[..., None].float()], dim=-1)
            order = scores.topk(min(TOP_K, scores.shape[1])).indices
            tables.append(table.gather(1, order[..., None].expand(-1, -1, 6)))
        return tables


def view_pixels(frame: Tensor, view: View) -> Tensor:
    """`View.pixels`, on the frame's device."""
    planes = frame[view.top : view.bottom, view.left : view.right].permute(2, 0, 1)[None].float()
    for size in resizings(view):
        planes = (functional.interpolate(planes, size, mode="bilinear") + 0.5).floor()
    return planes[0].permute(1, 2, 0).to(torch.uint8)


def open_torch(model: str, home: Path, precision: str, threads: int, needs_gpu: bool) -> TorchBackend:
    if DEVICE == "cpu" and needs_gpu:
        raise UnavailableError(f"torch {torch.__version__} finds no GPU")
    if DEVICE == "cpu" and threads:
        torch.set_num_threads(threads)
    parts = None

    def build(folder: Path) -> None:
        """In this process, which has torch anyway. With weights in the entry, no start asks the hub."""
        nonlocal parts
        log.info("Fetching %s and checking it on torch in %s (done once, then cached)", model, precision)
        loaded = owlvit.load(model_folder(model))
        loaded.save_pretrained(folder)
        loaded.tokenizer.save_pretrained(folder)
        write_companions(loaded, parts := owlvit.parts(loaded), folder)
        refuse_if_wrong(TorchBackend(folder, precision, parts))

    entry = obtain_engine(entry_for(home, f"torch-{precision}", describe()), build)
    return TorchBackend(entry, precision, parts)
