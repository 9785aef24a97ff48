"""Exports the YOLO peer to OpenVINO. Its process is the only one that sees `ultralytics`."""

import sys
from pathlib import Path

import numpy as np
import torch

from ovmono3d_core import samples
from ovmono3d_core.engines.openvino.library import ov
from ovmono3d_core.evaluation.speed.convert import to_openvino


def export(folder: Path) -> None:
    """YOLOE-S with fixed prompts folds into YOLO11-S, and random weights take as long as trained ones."""
    import nncf
    from ultralytics.nn.tasks import DetectionModel

    torch.manual_seed(0)
    model = DetectionModel("yolo11s.yaml", nc=len(samples.BENCH_PROMPTS), verbose=False)
    pictures = [rgb.transpose(2, 0, 1)[None] / np.float32(255) for rgb, _ in samples.vga_frames()]
    batch = torch.from_numpy(np.concatenate(pictures))
    with torch.no_grad():
        for layer in model.modules():  # without real statistics the activations would fade to denormals
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1
        model.train()(batch)
        model = model.eval().fuse(verbose=False)
        model.model[-1].export, model.model[-1].format = True, "openvino"
        model(batch[:1])
    graph = to_openvino(model, batch[:1])
    ov.save_model(graph, folder / "float.xml")
    ov.save_model(
        nncf.quantize(graph, nncf.Dataset(pictures), fast_bias_correction=True), folder / "int8.xml"
    )


if __name__ == "__main__":
    export(Path(sys.argv[1]))
