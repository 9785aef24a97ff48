"""Writes a model's ONNX graphs, tokenizer and FP32 reference results."""

import json
from pathlib import Path
from typing import Any

import torch

from ovmono3d_core.engines import check
from ovmono3d_core.engines.graphs import Layout
from ovmono3d_core.engines.interface import Candidates
from ovmono3d_core.engines.torch_export import write_onnx
from ovmono3d_core.engines.weights import model_folder
from ovmono3d_core.networks import owlvit


def write_companions(model: Any, parts: owlvit.Parts, folder: Path) -> None:
    vision, text = model.config.vision_config, model.config.text_config
    layout = Layout(vision.image_size, vision.patch_size, text.max_position_embeddings)
    (folder / "layout.json").write_text(json.dumps(layout._asdict()))
    model.tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))

    image_side, decoder, text_side = parts
    ids = owlvit.token_ids(model, check.PROMPTS)
    with torch.no_grad():
        queries = text_side(ids)
        results = []
        for rgb, view in check.pictures(layout):
            outputs = decoder(image_side(torch.from_numpy(view.pixels(rgb))[None]), queries)
            results.append(Candidates(*(output[0].numpy() for output in outputs)))
        check.save_reference(folder, ids.numpy(), queries.numpy(), results)


def export(model_name: str, destination: str) -> None:
    """Runs in a child process."""
    model, folder = owlvit.load(model_folder(model_name)), Path(destination)
    image_side, decoder, text_side = parts = owlvit.parts(model)
    write_companions(model, parts, folder)
    patch, ids = model.config.vision_config.patch_size, owlvit.token_ids(model, check.PROMPTS)
    views = torch.zeros((2, 3 * patch, 4 * patch, 3), dtype=torch.uint8)
    write_onnx(image_side, folder / "image.onnx", {"views": (views, 3)}, ["patches"])
    decoder_inputs = {"patches": (image_side(views), 3), "queries": (text_side(ids), 1)}
    write_onnx(decoder, folder / "decoder.onnx", decoder_inputs, ["boxes", "scores", "best"])
    write_onnx(text_side, folder / "text.onnx", {"ids": (ids, 2)}, ["embeddings"])
