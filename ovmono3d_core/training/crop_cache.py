"""Augmented examples whose crops have been through the frozen backbone: a CPU can train a head on them."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ovmono3d_core.io.outputs import atomic_output
from ovmono3d_core.networks.adapted import AdaptedModel

_FORMAT = 2
Example = dict[str, np.ndarray]


class TokenCache:
    def __init__(self, network: AdaptedModel, root: Path, device: torch.device) -> None:
        self._network, self._device = network, device
        network.backbone.requires_grad_(False).to(device)
        digest = hashlib.sha256(network.design.model_dump_json(exclude={"terms"}).encode())
        for weight in network.backbone.parameters():
            digest.update(weight.cpu().contiguous().numpy())
        self._folder = root / f"tokens-v{_FORMAT}-{digest.hexdigest()[:16]}"

    def obtain(self, identity: str, make: Callable[[np.random.Generator], Example]) -> Path:
        digest = hashlib.sha256(identity.encode()).hexdigest()[:24]
        path = self._folder / f"{digest}.npz"
        if not path.exists():
            made = make(np.random.default_rng(int(digest, 16)))
            arrays: dict[str, Any] = {"tokens": self._tokens(made.pop("crops"), made["geometry"])} | made
            with atomic_output(path, (OSError,)) as partial:
                np.savez(partial, **arrays)
        return path

    def _tokens(self, *inputs: np.ndarray) -> np.ndarray:
        tokens = self._network.tokens(*(torch.from_numpy(values).to(self._device) for values in inputs))
        return tokens.half().cpu().numpy()


def read_example(path: Path) -> Example:
    with np.load(path) as stored:
        return dict(stored)
