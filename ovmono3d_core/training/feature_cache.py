"""A frozen backbone's feature maps on disk, under the hash of its weights and of its input."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import torch

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.outputs import atomic_output
from ovmono3d_core.networks.paper_lift import PaperLift


class FeatureCache:
    def __init__(self, model: PaperLift, root: Path, device: torch.device, count: int) -> None:
        """Refuses at once if the maps of `count` pictures cannot fit."""
        shape, self._backbone, self._device = model.shape, model.backbone.to(device), device
        digest = hashlib.sha256(
            shape.model_dump_json(exclude={"channels", "head_width", "short_side"}).encode()
        )
        for weight in self._backbone.parameters():
            digest.update(weight.detach().cpu().contiguous().numpy())
        self._folder = root / f"features-v1-{digest.hexdigest()[:16]}"
        self._folder.mkdir(parents=True, exist_ok=True)
        missing = count - sum(1 for _ in self._folder.glob("*.npy"))
        needed, free = missing * 2 * shape.width * self._backbone.grid**2, shutil.disk_usage(root).free
        if needed > free:
            raise InputError(
                f"the features need {needed / 1e9:.0f} GB, and {root} has {free / 1e9:.0f} GB free; "
                "set OVMONO3D_CACHE to another folder, or options.cache_features to false"
            )

    def obtain(self, pixels: np.ndarray) -> Path:
        """A .npy file of 1xCxHxW half floats."""
        path = self._folder / f"{hashlib.sha256(pixels.data).hexdigest()[:32]}.npy"
        if not path.exists():
            features = self._backbone(torch.from_numpy(pixels).to(self._device))
            with atomic_output(path, (OSError,)) as partial:
                np.save(partial, features.half().cpu().numpy())
        return path
