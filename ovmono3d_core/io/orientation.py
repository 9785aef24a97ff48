"""The turn that a photo or a video asks its viewer to make."""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from ovmono3d_core.geometry.camera import Camera


class Orientation(NamedTuple):
    """From the stored pixels to those shown: first swap rows and columns, then mirror."""

    swap: bool = False
    mirror_x: bool = False
    mirror_y: bool = False

    @staticmethod
    def from_exif(tag: object) -> "Orientation":
        codes = (0, 0, 0), (0, 1, 0), (0, 1, 1), (0, 0, 1), (1, 0, 0), (1, 1, 0), (1, 1, 1), (1, 0, 1)
        return Orientation(*map(bool, codes[tag - 1 if isinstance(tag, int) and 1 <= tag <= 8 else 0]))

    @staticmethod
    def from_display_matrix(matrix: bytes) -> "Orientation":
        """FFmpeg's nine numbers take (x, y) to (a x + c y, b x + d y)."""
        a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
        return Orientation(True, c < 0, b < 0) if abs(b) > abs(a) else Orientation(False, a < 0, d < 0)

    def inverse(self) -> "Orientation":
        return Orientation(True, self.mirror_y, self.mirror_x) if self.swap else self

    def turn(self, pixels: np.ndarray) -> np.ndarray:
        pixels = cv2.transpose(pixels) if self.swap else pixels
        if self.mirror_x or self.mirror_y:
            return cv2.flip(pixels, -1 if self.mirror_x and self.mirror_y else int(self.mirror_x))
        return pixels

    def turn_camera(self, camera: Camera) -> Camera:
        """The intrinsics of the turned picture. The camera must not be mounted yet."""
        if not any(self):
            return camera
        order, mirrored = [1, 0] if self.swap else [0, 1], np.array(self[1:])
        size, signs = np.array([camera.width, camera.height])[order], np.where(mirrored, -1, 1)
        matrix = np.diag([*camera.K.diagonal()[order], 1])
        matrix[:2, 2] = mirrored * (size - 1) + signs * camera.K[order, 2]
        matrix[0, 1] = signs.prod() * camera.K[0, 1]
        lens = camera.distortion
        if lens is not None and not lens.fisheye:
            values = np.pad(lens.coefficients, (0, 14 - len(lens.coefficients)))
            # OpenCV's tangential, thin prism and tilt terms, each as a pair for x and y.
            for pair, sign in ((3, 2), 1), ((8, 10), 1), ((9, 11), 1), ((13, 12), np.array([1, -1])):
                values[list(pair)] = (values[list(pair)] * sign)[order] * signs * sign
            lens = replace(lens, coefficients=tuple(values[: len(lens.coefficients)]))
        return replace(camera, K=matrix, width=size[0], height=size[1], distortion=lens)


AS_STORED = Orientation()
