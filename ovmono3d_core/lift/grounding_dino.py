"""G-DINO-3D as a lifter. Its boxes are the network's own: no solver, no size table."""

import numpy as np
import torch

from ovmono3d_core.detections import Detections
from ovmono3d_core.engines.torch.device import one_at_a_time, torch_device
from ovmono3d_core.engines.weights import model_folder
from ovmono3d_core.geometry.boxes2d import box_iou
from ovmono3d_core.lift.lifter import LiftInput
from ovmono3d_core.lift.paper import as_detections
from ovmono3d_core.networks.crop_design import weights_path
from ovmono3d_core.networks.grounding_dino import Found
from ovmono3d_core.networks.grounding_dino_3d import GroundingDino3d, in_fractions, stored_options
from ovmono3d_core.prompts import prompt_key
from ovmono3d_core.settings import DetectorSettings


class GroundingDinoLifter:
    """It makes its own pass over the picture, so the 2D boxes may be any detector's."""

    def __init__(self, settings: DetectorSettings) -> None:
        self.warnings: list[str] = []
        path, self._device = weights_path(settings.weights), torch_device(settings)
        options = stored_options(path)
        folder = model_folder(options.detector, ["grounding-dino"], "options.detector")
        self._network = GroundingDino3d(folder, options.head_width)
        self._network.load(path)
        self._network.to(self._device).eval()

    @one_at_a_time()
    @torch.no_grad()
    def __call__(self, seen: LiftInput) -> Detections:
        if not seen.labels:
            return Detections.empty()
        names, columns = np.unique([prompt_key(label) for label in seen.labels], return_inverse=True)
        pixels = self._network.detector.pixels(seen.rgb).to(self._device)
        found = self._network.find(pixels, names.tolist())
        intrinsics, extent = in_fractions(seen.camera.K, seen.camera)
        boxes = seen.boxes / extent
        # Each box takes the features of the query that best fits both it and its label.
        fits = box_iou(boxes, found.boxes.cpu().numpy()) * found.scores.cpu().numpy().T[columns]
        queries = fits.argmax(axis=1).tolist()
        chosen = Found(pixels.new_tensor(boxes), found.scores[queries], found.features[queries])
        rows = torch.arange(len(queries), device=pixels.device)
        cubes, log_uncertainties = self._network.lift(chosen, rows, pixels.new_tensor(intrinsics), pixels)
        outputs = [part.cpu().numpy() for part in (*cubes, log_uncertainties)]
        return as_detections(seen.camera, seen.labels, seen.scores, seen.boxes, outputs)
