"""`ovmono3d check`: builds, checks and times each GPU backend on this machine, and writes a report."""

import argparse
import json
import platform
import time
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ovmono3d_core import samples
from ovmono3d_core.cli import options
from ovmono3d_core.detect.owl import compare_candidates
from ovmono3d_core.detect.tiling import plan_views
from ovmono3d_core.detect.views import Candidates
from ovmono3d_core.detector import Detector
from ovmono3d_core.engines import usage
from ovmono3d_core.engines.backends import BACKENDS, choices, import_backend, survey
from ovmono3d_core.engines.gpu import RUNS_BEFORE_RECORDING, UnavailableError
from ovmono3d_core.errors import EngineError, InputError
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.io.outputs import write_file
from ovmono3d_core.settings import DetectorSettings

_SIZES = ((640, 480), (1242, 375), (1920, 1080))  # one view, views of two sizes, and a batch of five
_PROMPTS = ("motorcycle", "bench", "cardboard box", "wheel", "shelf")
_JETPACK = Path("/etc/nv_tegra_release")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("report", type=Path, help="the JSON file to write; nothing is sent anywhere")
    parser.add_argument("--frames", type=int, default=30, help="how many of each size to time (default: 30)")
    options.add_overwrite(parser)
    fixed = [name for name, field in DetectorSettings.model_fields.items() if field.frozen]
    options.add_settings(parser, DetectorSettings, "detector", fixed)


def run(arguments: argparse.Namespace) -> int:
    if arguments.frames < 1:
        raise InputError("--frames must be at least 1")
    options.claim_outputs(arguments, arguments.report)
    settings = options.read_settings(arguments, DetectorSettings)
    settings = settings.replace(prompts=_PROMPTS, score_threshold=0, max_detections=10)
    trials: dict[str, dict[str, Any]] = {}
    report = {
        "format": 1,
        "machine": f"{platform.platform()}, Python {platform.python_version()}",
        "jetpack": _JETPACK.read_text(encoding="utf-8").strip() if _JETPACK.exists() else None,
        "backends": survey(),
        "detector": settings.detector,
        "trials": trials,
    }
    for backend, precision in choices(settings, gpu=True):
        if not (BACKENDS[backend].gpu or settings.backend == backend):
            continue
        # Written first, so that the report also tells of a crash.
        trials[name := f"{backend} {precision}"] = {"verdict": "did not finish"}
        write_file(arguments.report, json.dumps(report, indent=1))
        try:
            import_backend(backend, needs_gpu=BACKENDS[backend].gpu)
            trials[name] = _trial(settings.replace(backend=backend, precision=precision), arguments.frames)
        except EngineError as error:
            verdict = "not usable" if isinstance(error, UnavailableError) else "failed"
            trials[name] = {"verdict": verdict, "reason": str(error)}
        print(f"{name}: {trials[name]['verdict']}. {trials[name]['reason']}")
        for size, times in trials[name].get("median_ms", {}).items():
            print(
                f"  {size}: {times['frame']:.1f} ms a frame, {times['networks']:.1f} ms of it in the networks"
            )
    write_file(arguments.report, json.dumps(report, indent=1))
    print(f"Wrote {arguments.report}")
    verdicts = {trial["verdict"] for trial in trials.values()}
    return 0 if verdicts - {"not usable"} == {"passed"} else 1


def _trial(settings: DetectorSettings, count: int) -> dict[str, Any]:
    """The sizes take turns, as cameras do. The replayed results are then compared with the CPU's in FP32."""
    started, detector = time.perf_counter(), Detector(**dict(settings))
    start_seconds, frames = time.perf_counter() - started, [_frame(*size) for size in _SIZES]
    seconds = np.zeros((RUNS_BEFORE_RECORDING + 1 + count, len(frames), 2))
    for turn, index in np.ndindex(seconds.shape[:2]):
        usage.seconds.clear()
        started = time.perf_counter()
        detector(*frames[index])
        seconds[turn, index] = time.perf_counter() - started, sum(usage.seconds.values())
    mirrored = [np.ascontiguousarray(rgb[:, ::-1]) for rgb, _ in frames]  # pixels that no graph has seen
    actual, warnings = _candidates(detector, mirrored), detector.warnings
    detector.close()
    reference = Detector(**dict(settings.replace(backend="openvino", precision="fp32", lifter="prior")))
    reason = compare_candidates(actual, _candidates(reference, mirrored))
    medians = 1000 * np.median(seconds[-count:], axis=0)
    return {
        "verdict": "failed" if reason else "passed",
        "reason": reason or "It agrees with FP32 on the CPU.",
        "warnings": warnings,
        "start_s": start_seconds,
        "median_ms": {
            f"{width}x{height}": {"frame": frame, "networks": networks}
            for (width, height), (frame, networks) in zip(_SIZES, medians.tolist(), strict=True)
        },
    }


def _frame(width: int, height: int) -> tuple[np.ndarray, Camera]:
    camera = Camera(np.array([[width, 0, width / 2], [0, width, height / 2], [0, 0, 1]]), width, height)
    return cv2.resize(samples.demo_frame()[0], (width, height)), camera


def _candidates(detector: Detector, pictures: list[np.ndarray]) -> list[Candidates]:
    detector2d, found = detector.models.detector2d, []
    for rgb in pictures:
        views = plan_views(rgb.shape[1], rgb.shape[0], detector2d.layout, detector.settings.max_tiles)
        found += detector2d.find(rgb, views, detector2d.queries(_PROMPTS, []))
    return found
