"""The fastest peer: YOLOE-S's 2D network on OpenVINO, in floating point and in INT8."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from ovmono3d_core import cache
from ovmono3d_core.engines.openvino.library import core, ov
from ovmono3d_core.errors import EngineError
from ovmono3d_core.evaluation.speed.turns import Peer
from ovmono3d_core.settings import DetectorSettings

# Without their own requirements, which would bring a second torch and a second OpenCV.
_PACKAGES = (
    "ultralytics==8.4.190 torchvision nncf==3.5.0 joblib psutil pydot requests rich scikit-learn "
    "threadpoolctl"
)
_SIZE = 640, 480


def is_exported(settings: DetectorSettings) -> bool:
    return cache.is_whole(_entry(settings))


def yolo_peers(settings: DetectorSettings) -> list[Peer]:
    """YOLOE-S in floating point, and in INT8. The first call fetches `ultralytics` to export them."""
    folder = cache.obtain(_entry(settings), _export)
    return [_compiled(folder / f"{precision}.xml", settings.threads) for precision in ("float", "int8")]


def _entry(settings: DetectorSettings) -> Path:
    return cache.cache_root(settings.cache_dir) / "peers" / cache.entry_name("yolo11s", _PACKAGES)


def _export(folder: Path) -> None:
    """`ultralytics` is AGPL and has telemetry, so it runs offline from a folder that is then deleted."""
    with TemporaryDirectory() as packages:
        search_path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), packages]))
        own = {"PYTHONPATH": search_path, "YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": packages, "NNCF_CI": "1"}
        for command in (
            ["pip", "install", "--no-deps", "--target", packages, *_PACKAGES.split()],
            [f"{__package__}.yolo_export", str(folder)],
        ):
            run = subprocess.run(
                [sys.executable, "-m", *command], env=os.environ | own, capture_output=True, text=True
            )
            if run.returncode:
                raise EngineError(f"cannot export the YOLO peer: {run.stderr.strip()[-600:]}")


def _compiled(path: Path, threads: int) -> Peer:
    """Only its network is timed: its NMS is left out, in its favour."""
    steps = ov.preprocess.PrePostProcessor(core().read_model(path))
    steps.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
    steps.input().model().set_layout(ov.Layout("NCHW"))
    steps.input().preprocess().convert_element_type(ov.Type.f32).scale(255.0)
    compiled = core().compile_model(steps.build(), "CPU", {"INFERENCE_NUM_THREADS": threads})
    request = compiled.create_infer_request()

    def find(rgb: np.ndarray) -> np.ndarray:
        return request.infer([cv2.resize(rgb, _SIZE)[None]], share_inputs=True, share_outputs=True)[0]

    precision = (
        "int8" if path.stem == "int8" else compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    )
    return Peer(f"YOLOE-S's network on OpenVINO {precision}, 2D only", find)
