"""Distils OWL-ViT into copies with fewer layers, on unlabelled photos. It needs a GPU.

    python benchmarks/distill.py PHOTOS OUTPUT [--layers 8 6 4] [--steps 3000]

Each student is a model folder, OUTPUT/LAYERS, which `detector` takes. Score it with benchmarks/coco.py.
"""

import argparse
import copy
import itertools
import math
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ovmono3d_core.engines.weights import model_folder
from ovmono3d_core.io.images import read_rgb
from ovmono3d_core.networks import owlvit
from ovmono3d_core.settings import DetectorSettings

STORED_SIDE = 448
VIEWS = (480, 672), (448, 672), (512, 672), (672, 480)  # rows and columns, as the detector cuts them


def views(photos: Tensor, count: int, size: tuple[int, int]) -> Tensor:
    """Random crops of photos. Half are of four side by side, as a few thousand alone are soon learnt."""
    device = photos.device
    four = photos[torch.randint(len(photos), (count, 2, 2), device=device)]
    mosaics = four.permute(0, 5, 1, 3, 2, 4).flatten(4, 5).flatten(2, 3).float()
    zoom, stretch, across, down, flip, single = torch.rand(6, count, device=device)
    reach = torch.where(single < 0.5, 0.5, 1.0)
    wide, tall = reach * (0.55 + 0.45 * zoom), reach * (0.55 + 0.45 * zoom) * (0.75 + 0.25 * stretch)
    left, top = wide - 1 + 2 * across * (reach - wide), tall - 1 + 2 * down * (reach - tall)
    moves = torch.stack([wide * (flip - 0.5).sign(), 0 * wide, left, 0 * wide, tall, top], dim=1)
    grid = functional.affine_grid(moves.reshape(-1, 2, 3), [count, 3, *size], align_corners=False)
    pixels = functional.grid_sample(mosaics, grid, padding_mode="border", align_corners=False)
    gains = (
        0.15 * torch.randn_like(pixels[:, :1, :1, :1]) + 0.04 * torch.randn_like(pixels[..., :1, :1])
    ).exp()
    return (pixels * gains).clamp(0, 255).permute(0, 2, 3, 1)


def shallower(teacher: Any, layers: int) -> Any:
    student = copy.deepcopy(teacher)
    encoder = student.owlvit.vision_model.encoder
    kept = np.linspace(0, len(encoder.layers) - 1, layers).round().astype(int)
    encoder.layers = torch.nn.ModuleList(encoder.layers[index] for index in kept).requires_grad_()
    student.config.vision_config.num_hidden_layers = layers
    for part in student.owlvit.vision_model.post_layernorm, student.layer_norm, student.box_head:
        part.requires_grad_()
    return student


def distillation_loss(patches: Tensor, wanted: Tensor, head: Any, names: Tensor) -> Tensor:
    """Features, boxes and the logits of everyday names should match, most of all where there are objects."""
    patches, wanted = patches.flatten(1, 2).float(), wanted.flatten(1, 2).float()
    logits, targets = (head(part[..., 4:], names[None], None)[0] for part in (patches, wanted))
    weights = targets.amax(dim=2).sigmoid().sqrt() + 0.01
    features = (patches - wanted)[..., 4:].square().mean(2) / wanted[..., 4:].var(dim=(0, 1)).mean()
    boxes = (patches - wanted)[..., :4].abs().mean(2)
    naming = functional.kl_div(
        logits.log_softmax(2), targets.log_softmax(2), reduction="none", log_target=True
    )
    scoring = functional.binary_cross_entropy_with_logits(logits, targets.sigmoid(), reduction="none")
    each = 2 * features + 3 * boxes + naming.sum(2)
    return (weights * each).sum() / weights.sum() + 20 * scoring.sum(2).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path, help="a folder of JPEG files")
    parser.add_argument("output", type=Path)
    parser.add_argument("--layers", type=int, nargs="+", default=[8, 6, 4])
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--batch", type=int, default=32)
    arguments = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.set_float32_matmul_precision("high")

    paths = sorted(arguments.photos.glob("*.jpg"))
    photos = torch.from_numpy(np.stack([cv2.resize(read_rgb(p), (STORED_SIDE,) * 2) for p in paths])).to(
        device
    )
    teacher = owlvit.load(model_folder(DetectorSettings().detector))
    names = owlvit.Decoder(teacher).rivals.T.to(device)  # type: ignore[index, union-attr]
    students = [shallower(teacher, layers) for layers in arguments.layers]
    sure, *learning = (owlvit.ImageSide(model).to(device) for model in (teacher, *students))
    trained = [[value for value in model.parameters() if value.requires_grad] for model in students]
    optimizer = torch.optim.AdamW(itertools.chain(*trained), betas=(0.9, 0.98), fused=True)
    head = teacher.class_head.to(device)

    for step in range(arguments.steps):
        rate = 1.5e-4 * min(1, (step + 1) / 100) * (1 + math.cos(math.pi * step / arguments.steps))
        optimizer.param_groups[0]["lr"] = rate
        pixels, losses = views(photos, arguments.batch, VIEWS[step % len(VIEWS)]), []
        with torch.no_grad(), torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            wanted = sure(pixels)
        for student, values in zip(learning, trained, strict=True):
            with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
                patches = student(pixels)
            losses.append(distillation_loss(patches, wanted, head, names))
            losses[-1].backward()
            torch.nn.utils.clip_grad_norm_(values, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if step % 200 == 0:
            print(f"step {step}:", *(f"{loss.item():.3f}" for loss in losses), flush=True)

    for layers, student in zip(arguments.layers, students, strict=True):
        student.cpu().save_pretrained(arguments.output / str(layers))
        student.tokenizer.save_pretrained(arguments.output / str(layers))


if __name__ == "__main__":
    main()
