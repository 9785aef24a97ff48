"""Running the detector over footage, for the evidence that a mount is fitted to."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ovmono3d_core.detector import Detector
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.roadside.calibration.evidence import REFERENCE_CLASSES, Evidence
from ovmono3d_core.roadside.calibration.footage import Picture
from ovmono3d_core.settings import CameraSettings

FRAMES = 60
# The look-alikes are named so that they are not taken for references, and so that what they hide is known.
SEARCH: dict[str, Any] = {
    "prompts": (*REFERENCE_CLASSES, "truck", "bus", "cyclist", "motorcyclist"),
    "lifter": "prior",  # which leaves the 2D boxes as they are
    "sizes": {},  # the user's are for the fit, and may name other prompts
}


def watch_traffic(
    detector: Detector, footage: Iterable[Picture], camera: Camera, known: CameraSettings
) -> Evidence:
    """`detector` has the `SEARCH` settings. Whatever mount the footage declares is not used."""
    camera = replace(camera, up=None, ground=None).mounted(None, None, known.camera_roll_deg)
    evidence, first_lens = Evidence(camera), None
    for frame, own in footage:
        rgb = frame.rgb
        first_lens = first_lens or own
        resized = rgb.shape[:2] != (camera.height, camera.width)
        if resized or (own and first_lens and not np.allclose(own.K, first_lens.K, rtol=0.01)):
            raise InputError("the frames differ in size or intrinsics; calibrate one camera at a time")
        evidence.add(detector(rgb, camera))
    return evidence
