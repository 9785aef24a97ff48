"""Gives a network the crops of some windows: cut inside its graph on a GPU, and by OpenCV otherwise."""

from collections.abc import Sequence

import numpy as np

from ovmono3d_core.engines.gpu import MAX_FRAME_SIDE
from ovmono3d_core.engines.network import Network
from ovmono3d_core.engines.spec import Arrays, Model, Stage
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.crops import CONTROLS, OUTSIDE, Pyramid
from ovmono3d_core.geometry.windows import Windows

HALVINGS = 6  # enough for a crop of the whole of the largest frame
_LEAST_SIDE = 2**HALVINGS


def run_on_crops(
    network: Network, picture: Pyramid, camera: Camera, windows: Windows, others: Arrays
) -> list[np.ndarray]:
    """The outputs of a network from `with_crop_stage`. `others` are its inputs beside the crops."""
    side = network.signature.shapes["crops"][0][0]
    if not network.gpu:
        return network.run([{"crops": windows.crops(picture, camera, side), **others}])[0]
    if (inputs := sampler_inputs(picture.rgb, camera, windows, side)) is not None:
        return network.run([{**inputs, **others}])[0]
    crops, most = windows.crops(picture, camera, side), MAX_FRAME_SIDE // side
    parts = [slice(first, first + most) for first in range(0, len(crops), most)]
    calls = [{**as_frame(crops[rows]), **network.signature.take(others, rows)} for rows in parts]
    return [np.concatenate(outputs) for outputs in zip(*network.run(calls), strict=True)]


def sampler_inputs(rgb: np.ndarray, camera: Camera, windows: Windows, side: int) -> Arrays | None:
    """Those with which `CropSampler` gives what `Windows.crops` does. None for a frame past its limits."""
    controls, levels = windows.controls(camera, side)
    small, large = sorted(rgb.shape[:2])
    fits = small >= _LEAST_SIDE and large <= MAX_FRAME_SIDE and levels.max(initial=0) <= HALVINGS
    return _inputs(rgb, controls, levels) if fits else None


def as_frame(crops: np.ndarray) -> Arrays:
    """The inputs with which `CropSampler` hands on crops that are already cut."""
    count, side = crops.shape[:2]
    frame = np.zeros((max(count * side, _LEAST_SIDE), max(side, _LEAST_SIDE), 3), np.uint8)
    frame[: count * side, :side] = crops.reshape(-1, side, 3)
    controls = np.tile(np.meshgrid(*2 * [np.linspace(0, side - 1, CONTROLS)]), (count, 1, 1, 1))
    controls[:, 1] += side * np.arange(count)[:, None, None]
    return _inputs(frame, controls, np.zeros(count))


def _inputs(frame: np.ndarray, controls: np.ndarray, levels: np.ndarray) -> Arrays:
    scales = 2.0 ** levels[:, None]
    halves = np.ceil(frame.shape[1::-1] / scales) * scales / 2  # of each level's width and height
    controls = (controls + 0.5) / halves[..., None, None] - 1
    return {"frame": frame, "controls": controls.astype(np.float32), "levels": levels.astype(np.float32)}


def with_crop_stage(model: Model, pictures: Sequence[tuple[np.ndarray, Camera, Windows]]) -> Model:
    """A model whose input "crops" a GPU cuts for itself.

    Args:
        model: Its examples include the crops.
        pictures: Where those came from, in order. They become one frame, on which a GPU is checked.
    """
    from ovmono3d_core.networks.crop_sampler import CropSampler

    side = model.examples["crops"].shape[1]
    # Each picture has room for what lies past its border, and starts at a whole pixel of every level.
    step = _LEAST_SIDE * (max(max(rgb.shape) for rgb, _, _ in pictures) * 5 // 4 // _LEAST_SIDE + 1)
    across = MAX_FRAME_SIDE // step
    frame = np.full((step * -(-len(pictures) // across), step * across, 3), OUTSIDE, np.uint8)
    parts = []
    for number, (rgb, camera, windows) in enumerate(pictures):
        top, left = step * np.array(divmod(number, across))
        frame[top : top + camera.height, left : left + camera.width] = rgb
        controls, levels = windows.controls(camera, side)
        parts.append((controls + np.reshape((left, top), (2, 1, 1)), levels))
    inputs = _inputs(frame, *map(np.concatenate, zip(*parts, strict=True)))
    stage = Stage("crop", tuple(inputs), ("crops",), exact=True, gpu_only=True)
    frames = [(_LEAST_SIDE, _LEAST_SIDE, 3), (720, 1280, 3), (MAX_FRAME_SIDE, MAX_FRAME_SIDE, 3)]
    return model._replace(
        stages={stage: CropSampler(side, HALVINGS), **model.stages},
        examples={**model.examples, **inputs},
        shared=(*model.shared, "frame"),
        shapes={**model.shapes, "frame": frames},
        calibration=model.calibration or model.examples,
    )
