"""Noticing that a fixed camera no longer is where its settings say."""

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.ground import angles_from_up
from ovmono3d_core.roadside.calibration.evidence import Evidence, Sizes
from ovmono3d_core.roadside.calibration.mount import fit_mount

_BOXES_A_CHECK, _FRAMES_A_CHECK = 60, 10
_CHECKS_IN_A_ROW = 3
_CHI2_99 = 11.3  # three degrees of freedom


class PlaneWatch:
    """Calibrates afresh from each batch of traffic, and compares that with the camera's ground.

    Give it the 2D detector's own boxes: cuboids and their outlines were fitted to that ground.
    """

    def __init__(self) -> None:
        self._evidence: Evidence | None = None
        self._contradictions = 0
        self._finding = ""

    def observe(self, camera: Camera, found: Detections, sizes: Sizes | None = None) -> str:
        """A warning for as long as the plane is contradicted, else "". `sizes` is the detector's setting."""
        if camera.ground is None:
            return ""
        if self._evidence is None or not _same(camera, self._evidence.camera):
            self._evidence, self._contradictions = Evidence(camera), 0
        evidence = self._evidence
        evidence.add(found)
        if len(evidence) >= _BOXES_A_CHECK and evidence.frames >= _FRAMES_A_CHECK:
            self._check(evidence, camera.ground, sizes or {})
            self._evidence = Evidence(camera)
        return self._finding if self._contradictions >= _CHECKS_IN_A_ROW else ""

    def _check(self, evidence: Evidence, ground: np.ndarray, sizes: Sizes) -> None:
        pitch, roll = angles_from_up(ground[:3])
        configured = np.array([pitch, roll, np.log(ground[3])])
        mount, _ = fit_mount(evidence, sizes, configured, np.zeros(3, bool))
        change = mount.state - configured
        contradicted = change @ np.linalg.solve(mount.covariance, change) > _CHI2_99
        self._contradictions = self._contradictions + 1 if contradicted else 0
        if self._contradictions == _CHECKS_IN_A_ROW:  # one wording, so that it is logged once
            self._finding = (
                f"The cars and people in view do not stand on the configured ground (height {ground[3]:.2f} "
                f"m, pitch {pitch:.2f} deg, roll {roll:.2f} deg). They suggest {mount}. If the camera has "
                "moved or zoomed, its boxes are misplaced: run `ovmono3d calibrate` again"
            )


def _same(a: Camera, b: Camera) -> bool:
    return (
        a.ground is not None
        and b.ground is not None
        and (np.allclose(a.K, b.K) and np.allclose(a.ground, b.ground, atol=1e-3))
    )
