"""Slower peers: two ways of running OWL-ViT for 2D boxes only, and the paper's backbone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from transformers import Dinov2Config, Dinov2Model, OwlViTProcessor, logging

from ovmono3d_core.engines.openvino.library import core, ov
from ovmono3d_core.evaluation.speed.convert import to_openvino
from ovmono3d_core.evaluation.speed.turns import Peer
from ovmono3d_core.networks import owlvit

_THRESHOLD = 0.1
_PAPER_SIDE = 896


class _UnchangedImageSide(torch.nn.Module):
    def __init__(self, model: Any, queries: torch.Tensor) -> None:
        super().__init__()
        self.model, self.queries = model, queries

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        grid = self.model.image_embedder(pixels)[0]
        features = grid.flatten(1, 2)
        logits = self.model.class_predictor(features, self.queries)[0]
        return logits.sigmoid(), self.model.box_predictor(features, grid)


def peers(folder: Path, prompts: Sequence[str]) -> list[Peer]:
    """OWL-ViT compiled with OpenVINO, and OWL-ViT in stock `transformers`."""
    model, processor = owlvit.load(folder), OwlViTProcessor.from_pretrained(folder, local_files_only=True)
    return [_compiled(model, processor, prompts), _stock(model, processor, prompts)]


def _compiled(model: Any, processor: Any, prompts: Sequence[str]) -> Peer:
    """NanoOWL's recipe on OpenVINO: the text cached, the image side compiled, in BF16 if the CPU has it."""
    side = model.config.vision_config.image_size
    queries = owlvit.TextSide(model)(owlvit.token_ids(model, prompts))
    logging.set_verbosity_error()  # tracing reads every attribute, and one warns of a loss that is never used
    graph = to_openvino(_UnchangedImageSide(model, queries[None]).eval(), torch.zeros(1, 3, side, side))
    steps = ov.preprocess.PrePostProcessor(graph)
    steps.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
    steps.input().model().set_layout(ov.Layout("NCHW"))
    mean, std = processor.image_processor.image_mean, processor.image_processor.image_std
    steps.input().preprocess().convert_element_type(ov.Type.f32).scale(255.0).mean(list(mean)).scale(
        list(std)
    )
    compiled = core().compile_model(steps.build(), "CPU")
    request = compiled.create_infer_request()

    def find(rgb: np.ndarray) -> np.ndarray:
        scores, boxes = request.infer([cv2.resize(rgb, (side, side))[None]]).to_tuple()
        return boxes[scores.max(axis=-1) > _THRESHOLD]

    precision = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    return Peer(f"OWL-ViT's image side on OpenVINO {precision}, 2D only", find)


def _stock(model: Any, processor: Any, prompts: Sequence[str]) -> Peer:
    device, dtype = ("cuda", torch.float16) if torch.cuda.is_available() else ("cpu", torch.float32)
    model = model.to(device, dtype)

    def find(rgb: np.ndarray) -> np.ndarray:
        inputs = processor(text=[list(prompts)], images=rgb, return_tensors="pt").to(device)
        with torch.inference_mode():
            outputs = model(**{**inputs, "pixel_values": inputs["pixel_values"].to(dtype)})
        return outputs.pred_boxes[outputs.logits.sigmoid().amax(-1) > _THRESHOLD].cpu().numpy()

    return Peer(f"Stock transformers on {device} {str(dtype).removeprefix('torch.')}, 2D only", find)


def paper_backbone() -> Peer:
    """The paper's backbone with random weights, which take as long as the real ones and need no download."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = Dinov2Model(Dinov2Config(image_size=518)).eval().to(device)

    def find(rgb: np.ndarray) -> np.ndarray:
        pixels = torch.from_numpy(cv2.resize(rgb, (_PAPER_SIDE, _PAPER_SIDE))).to(device)
        with torch.inference_mode():
            return model(pixels.permute(2, 0, 1)[None] / 255).pooler_output.cpu().numpy()

    return Peer(f"The paper's LIFT backbone alone: DINOv2-B at 896x896, {device} float32", find, every=10)
