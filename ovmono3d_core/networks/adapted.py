"""A model on a `CropBackbone`, and its weights file."""

from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from ovmono3d_core.errors import InputError
from ovmono3d_core.networks.crop_backbone import CropBackbone
from ovmono3d_core.networks.crop_design import FORMAT, Design


class AdaptedModel(nn.Module):
    kind: str  # the `model` of its recipe
    optional: tuple[str, ...] = ()  # prefixes of the parameters that a file may lack

    def __init__(self, backbone_folder: Path, design: Design) -> None:
        super().__init__()
        self.design, self.backbone = design, CropBackbone(backbone_folder, design)

    def tokens(self, crops: Tensor, geometry: Tensor) -> Tensor:
        """Of N windows (uint8, channels last) with their `Windows.geometry`."""
        return self.backbone(crops, (geometry[:, 3] / geometry[:, 4]).log())

    def trained(self) -> dict[str, Tensor]:
        """All but the backbone's large matrices, which come from the hub."""
        return {name: value for name, value in self.named_parameters() if not name.endswith(".original")}

    def save(self, path: Path) -> None:
        tensors = {name: value.detach().half().cpu() for name, value in self.trained().items()}
        metadata = {"format": FORMAT, "model": self.kind, "design": self.design.model_dump_json()}
        save_file(tensors, path, metadata)

    def load(self, path: Path) -> None:
        own = self.trained()
        stored = {name: own[name] for name in own if name.startswith(self.optional)} | load_file(path)
        if {name: value.shape for name, value in stored.items()} != {n: v.shape for n, v in own.items()}:
            raise InputError(f"the weights in {path} do not fit a model of {self.design}")
        self.load_state_dict(stored, strict=False)
