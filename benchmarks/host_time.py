"""Processor time of a frame outside the networks: 640x480, ten objects, default settings.

    python benchmarks/host_time.py [CHECKOUT ...] [--backend torch] [--live] [--rounds N]

The networks run once and their outputs are then replayed, so what is left is what a fast GPU waits for.
Each other checkout, such as one of version 0.1, runs in a process of its own and takes turns with this one.
With OpenVINO the time includes cutting views and crops. With `--backend torch` it is that of a GPU's
host, and needs no GPU. `--live` runs the networks every time, so the rest meets cold caches.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ovmono3d_core import Camera, Detector, samples

SETUPS = ("no mount", "gravity", "ground", "ground and depth")


class Replay:
    """Wraps functions so that each runs once for each value of `frame`."""

    frame: object = None

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        results = {}

        def replayed(*arguments: Any) -> Any:
            if self.frame not in results:
                results[self.frame] = function(*arguments)
            return results[self.frame]

        return replayed


def replay_networks(detector: Any, replay: Replay) -> None:
    if hasattr(detector, "models"):
        lifter = detector.models.lifter
        networks = [detector.models.detector2d.network, lifter._network, lifter._scene._network]
    else:  # version 0.1, whose 2D engine cannot be wrapped apart from the cutting of its views
        networks, find = [detector._models.lifter._network], replay(detector._models.finder.find)

        def cut_and_find(rgb: np.ndarray, views: Any, queries: np.ndarray) -> Any:
            for view in views if detector.backend == "openvino" else ():
                view.pixels(rgb)
            return find(rgb, views, queries)

        detector._models.finder.find = cut_and_find
    for network in networks:
        network._engine = replay(network._engine)


def inputs(camera: Camera) -> list[tuple[Camera, np.ndarray | None]]:
    """For each of `SETUPS`. The depth is of a floor up to a wall."""
    bare = Camera(camera.K, camera.width, camera.height)
    rays = bare.rays(np.indices((camera.width, camera.height)).T)
    depth = samples.BENCH_MOUNT[0] / np.maximum(-rays @ camera.up / rays[..., 2], 0.3)
    tilted = bare.mounted(None, *samples.BENCH_MOUNT[1:])
    return [(bare, None), (tilted, None), (camera, None), (camera, depth.astype(np.float32))]


def outside_networks() -> float:
    # The first is where version 0.1 keeps it.
    usage = sys.modules.get("ovmono3d_core.runtime.usage") or sys.modules["ovmono3d_core.engines.usage"]
    return time.perf_counter() - sum(usage.seconds.values())


def serve(backend: str, live: bool) -> None:
    """For each line read, prints the seconds that each setup takes on each picture."""
    if not live:  # thread time would miss its workers
        cv2.setNumThreads(1)
    precision = "fp32" if backend == "torch" else "auto"
    detector = Detector(
        samples.BENCH_PROMPTS, score_threshold=0, max_detections=10, backend=backend, precision=precision
    )
    replay, clock = Replay(), outside_networks if live else time.thread_time
    if not live:
        replay_networks(detector, replay)
    pictures, cameras = zip(*samples.vga_frames(), strict=True)
    setups = inputs(cameras[0])
    for _ in sys.stdin:
        seconds = np.zeros((len(setups), len(pictures)))
        for setup, picture in np.ndindex(seconds.shape):
            replay.frame, started = (setup > 0, picture), clock()  # only gravity changes a crop
            detector(pictures[picture], *setups[setup])
            seconds[setup, picture] = clock() - started
        print(json.dumps(seconds.tolist()), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0], allow_abbrev=False)
    parser.add_argument("checkouts", type=Path, nargs="*", help="other versions' repositories")
    parser.add_argument("--backend", choices=("openvino", "torch"), default="openvino")
    parser.add_argument("--live", action="store_true")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        return serve(arguments.backend, arguments.live)

    checkouts = [Path(__file__).resolve().parents[1], *arguments.checkouts]
    command = [
        sys.executable,
        __file__,
        "--serve",
        "--backend",
        arguments.backend,
        *arguments.live * ["--live"],
    ]
    workers = [
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=os.environ | {"PYTHONPATH": str(checkout), "OPENBLAS_NUM_THREADS": "1"},
        )
        for checkout in checkouts
    ]
    rounds = [[one_round(worker) for worker in workers] for _ in range(1 + arguments.rounds)]
    for worker in workers:
        worker.communicate()
    own, *others = milliseconds = 1000 * np.median(rounds[1:], axis=0).mean(axis=2)
    print(f"{'ms a frame':<40}" + "".join(f"{setup:>18}" for setup in SETUPS))
    for checkout, row in zip(checkouts, milliseconds, strict=True):
        print(f"{checkout!s:<40}" + "".join(f"{value:>18.2f}" for value in row))
    for checkout, row in zip(checkouts[1:], others, strict=True):
        print(f"{f'over {checkout}':<40}" + "".join(f"{value:>18.2f}" for value in own / row))


def one_round(worker: Any) -> list[list[float]]:
    worker.stdin.write(b"\n")
    return json.loads(worker.stdout.readline() or sys.exit("a checkout failed"))


if __name__ == "__main__":
    main()
