"""Fills the paper's model from the released checkpoint, from a file of ours, or from a pretrained ViT."""

import json
import math
import pickle
import re
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from ovmono3d_core.errors import InputError
from ovmono3d_core.networks.crop_design import FORMAT
from ovmono3d_core.networks.paper_input import Shape
from ovmono3d_core.networks.paper_lift import PaperLift

State = dict[str, Tensor]
BACKBONES = ("dinov2", "vit_mae", "clip", "dpt")

# Each table is applied from the top: a pattern, and what it becomes.
_RELEASED_NAMES = {
    r"^backbone\.net\.vit\.": "backbone.",
    r"cls_token": "class_token",
    r"pos_embed": "positions",
    r"patch_embed\.proj": "patches",
    r"\.(attn|mlp)\.": ".",
    r"ls(\d)\.gamma": r"scale\1",
    r"^backbone\.simfp_2": "pyramid.0",
    r"^backbone\.simfp_3": "pyramid.1",
    r"^backbone\.simfp_4": "pyramid.2",
    r"^roi_heads\.cube_head\.": "head.",
    r"feature_generator\.fc1": "hidden.0",
    r"feature_generator\.fc2": "hidden.2",
}
_RELEASED_UNUSED = (
    r"proposal_generator\.|roi_heads\.(box_head\.|box_predictor\.|priors_)"  # a closed-set 2D detector
    r"|backbone\.net\.vit\.(norm\.|mask_token)"
)
_RELEASED_OUTPUTS = {"center_deltas": 2, "center_depth": 1, "dims": 3, "pose": 6, "uncertainty": 1}
_HUB_NAMES = {
    r"^(dinov2|vit|dpt|vision_model)\.": "",
    r"^embeddings\.(cls_token|class_embedding)": "class_token",
    r"^embeddings\.position_embedding(s|\.weight)": "positions",
    r"^embeddings\.patch_embedding(s\.projection)?": "patches",
    r"^pre_layrnorm": "norm",
    r"^encoder\.layers?": "blocks",
    r"layernorm_before|layer_norm1": "norm1",
    r"layernorm_after|layer_norm2": "norm2",
    r"attention\.attention\.([qkv])\w+|self_attn\.([qkv])_proj": r"qkv.\1\2",
    r"attention\.output\.dense|self_attn\.out_proj": "proj",
    r"intermediate\.dense|mlp\.fc1": "fc1",
    r"output\.dense|mlp\.fc2": "fc2",
    r"layer_scale(\d)\.lambda1": r"scale\1",
}


class _Inert(dict):
    """Stands in for each class or function that a pickle names beyond tensors and plain data."""

    def __init__(self, *_: Any) -> None: ...

    def __setstate__(self, _: Any) -> None: ...


def read_state(path: Path) -> Any:
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        # A training checkpoint also holds a scheduler and the like, whose classes need not be installed.
        strangers = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        with torch.serialization.safe_globals([(_Inert, name) for name in strangers]):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError:
        raise InputError(f"{path} cannot be read without running code from it, so it is refused") from None
    except (SafetensorError, RuntimeError, ValueError, EOFError, OSError) as error:
        raise InputError(f"{path} is not a whole checkpoint: {error!s:.120}") from None


def _renamed(state: State, table: dict[str, str]) -> State:
    for pattern, new in table.items():
        state = {re.sub(pattern, new, name): value for name, value in state.items()}
    return state


def fill(module: nn.Module, state: State, origin: Path) -> None:
    """Strictly: every weight is there, in its shape, and nothing else is."""
    wanted = module.state_dict()
    for problem, names in {
        "lacks": wanted.keys() - state.keys(),
        "has unknown": state.keys() - wanted.keys(),
        "has the wrong shape for": {n for n in wanted.keys() & state if wanted[n].shape != state[n].shape},
    }.items():
        if names:
            raise InputError(f"{origin} {problem} {len(names)} of the weights, such as {min(names)!r:.80}")
    typed = {name: value.to(wanted[name].dtype) for name, value in state.items()}
    module.load_state_dict(typed, assign=next(module.parameters()).is_meta)


def _resample_positions(state: State, name: str, shape: Shape) -> None:
    """As DINOv2 does it: by a scale factor with 0.1 added, which is not the same as to a size."""
    if name not in state or state[name].shape[-1] != shape.width:
        return
    positions, grid = state[name].float().reshape(1, -1, shape.width), shape.size // shape.patch
    if (side := math.isqrt(positions.shape[1] - 1)) != grid and side**2 + 1 == positions.shape[1]:
        square = positions[:, 1:].mT.unflatten(2, (side, side))
        square = nn.functional.interpolate(square, scale_factor=(grid + 0.1) / side, mode="bicubic")
        positions = torch.cat([positions[:, :1], square.flatten(2).mT], dim=1)
    state[name] = positions


def _released(path: Path, shape: Shape) -> State:
    saved = read_state(path)
    state = saved.get("model") if isinstance(saved, dict) else None
    if not isinstance(state, dict):
        raise InputError(f"{path} is not the paper's checkpoint: it has no weights under 'model'")
    state = {
        name: value
        for name, value in state.items()
        if isinstance(value, Tensor) and not re.match(_RELEASED_UNUSED, name)
    }
    state = _renamed(state, _RELEASED_NAMES)
    for kind, row in (("weight", (shape.head_width,)), ("bias", ())):
        parts = {f"head.bbox_3D_{part}.{kind}": (rows, *row) for part, rows in _RELEASED_OUTPUTS.items()}
        if all(name in state and state[name].shape == wanted for name, wanted in parts.items()):
            state[f"head.output.{kind}"] = torch.cat([state.pop(name) for name in parts])
    _resample_positions(state, "backbone.positions", shape)
    return state


def load(path: Path, shape: Shape) -> PaperLift:
    with torch.device("meta"):
        model = PaperLift(shape)
    fill(model, read_state(path) if path.suffix == ".safetensors" else _released(path, shape), path)
    return model


def save(module: nn.Module, path: Path, model: str, settings: str) -> None:
    """`settings` is what `stored_settings` gives back. Tied weights are written once for each name."""
    state = {name: value.to("cpu", copy=True).contiguous() for name, value in module.state_dict().items()}
    save_file(state, path, {"format": FORMAT, "model": model, "settings": settings})


def from_backbone(folder: Path, shape: Shape) -> PaperLift:
    """An untrained model on the ViT in a `transformers` folder, which overrides that part of `shape`."""
    config = json.loads((folder / "config.json").read_bytes())
    is_clip = config["model_type"] == "clip"
    config = config["vision_config"] if is_clip else config
    state: State = {}
    for path in sorted(folder.glob("*.safetensors")) or sorted(folder.glob("pytorch_model*.bin")):
        state |= _renamed(read_state(path), _HUB_NAMES)
    if not {"patches.weight", "blocks.0.fc1.weight", "blocks.0.qkv.q.bias"} <= state.keys():
        raise InputError(f"{folder} does not hold a plain ViT, as DINOv2 S to L, MAE, CLIP and DPT-L are")

    width, _, patch, _ = state["patches.weight"].shape
    if shape.size % (2 * patch):
        raise InputError(f"size ({shape.size}) must be a multiple of {2 * patch}, twice the backbone's patch")
    processor = folder / "preprocessor_config.json"
    colours = json.loads(processor.read_bytes()) if processor.is_file() else {}
    shape = shape.replace(
        patch=patch,
        width=width,
        mlp_width=len(state["blocks.0.fc1.weight"]),
        layers=sum(bool(re.fullmatch(r"blocks\.\d+\.fc1\.weight", name)) for name in state),
        heads=config.get("num_attention_heads", 12),  # CLIP's file leaves out what is at its default
        activation=config.get("hidden_act", "quick_gelu"),
        norm_eps=config.get("layer_norm_eps", 1e-5),
        norm_first=is_clip,
        mean=colours.get("image_mean", shape.mean),
        std=colours.get("image_std", shape.std),
    )
    model = PaperLift(shape)
    state.setdefault("patches.bias", torch.zeros(width))
    state["class_token"] = state["class_token"].reshape(1, 1, width)
    _resample_positions(state, "positions", shape)
    for block in (f"blocks.{number}" for number in range(shape.layers)):
        for kind in ("weight", "bias"):
            state[f"{block}.qkv.{kind}"] = torch.cat([state[f"{block}.qkv.{part}.{kind}"] for part in "qkv"])
        for scale in ("scale1", "scale2"):
            state.setdefault(f"{block}.{scale}", torch.ones(width))
    wanted = model.backbone.state_dict()
    fill(model.backbone, {name: value for name, value in state.items() if name in wanted}, folder)
    return model
