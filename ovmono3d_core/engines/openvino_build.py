"""Turns exported graphs into a checked OpenVINO engine. Runs in a child process."""

from pathlib import Path

import numpy as np

from ovmono3d_core import samples
from ovmono3d_core.engines import check
from ovmono3d_core.engines.graphs import Layout, copy_companions
from ovmono3d_core.engines.interface import View
from ovmono3d_core.engines.openvino_backend import OpenVinoBackend, compiled_view
from ovmono3d_core.engines.openvino_int8 import compress_weights, quantize
from ovmono3d_core.engines.openvino_models import compile_model, core, options_for, ov, save_compiled
from ovmono3d_core.engines.refusal import refuse
from ovmono3d_core.io.images import read_rgb

_COMMON_FRAMES = ((640, 480), (1280, 720))  # stored compiled, so that such cameras start sooner


def build(graphs_folder: str, engine_folder: str, precision: str) -> None:
    graphs, engine = Path(graphs_folder), Path(engine_folder)
    copy_companions(graphs, engine)
    text, image, decoder = (
        core().read_model(graphs / f"{name}.onnx") for name in ("text", "image", "decoder")
    )
    if precision == "int8":
        layout = Layout.read(graphs)
        compress_weights(text)  # 250 MB less memory, and no slower
        image = quantize(image, [[view] for view in _calibration_views(layout)])
        for width, height in (layout.view_size(*frame) for frame in _COMMON_FRAMES):
            compiled = compile_model(image, options_for(precision, 0), [(1, height, width, 3)])
            save_compiled(compiled, compiled_view(engine, height, width))
    ov.save_model(image, engine / "image.xml", compress_to_fp16=False)
    for name, model in (("text", text), ("decoder", decoder)):
        save_compiled(compile_model(model, options_for("fp32", 0)), engine / f"{name}.blob")
    refuse(engine, check.disagreement(OpenVinoBackend(engine, precision)))


def _calibration_views(layout: Layout) -> list[np.ndarray]:
    """The bundled pictures, mirrored so that the check does not see the very same pixels."""
    views = []
    for path in sorted(samples.FOLDER.glob("*.jpg")):
        rgb = read_rgb(path)
        size = layout.view_size(3 * layout.side, 2 * layout.side)
        views.append(View(0, 0, rgb.shape[1], rgb.shape[0], *size).pixels(rgb[:, ::-1])[None])
    return views
