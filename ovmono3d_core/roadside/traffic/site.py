"""A fixed camera over a flat road: from its pixels to places in the site's frame, and back."""

from dataclasses import dataclass

import numpy as np

from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.ground import angles_from_up, level_axes, up_from_angles

_FLATTEST = 0.01  # radians below the horizon; a flatter ray is not taken to meet the road


@dataclass(frozen=True, eq=False)
class Site:
    """The road is the plane z = 0.

    Attributes:
        camera: Its intrinsics and mount.
        pose: The 4x4 site_from_camera.
        mount_covariance: Of the pitch and roll in degrees and the log of the height, if it is known.
    """

    camera: Camera
    pose: np.ndarray
    mount_covariance: np.ndarray | None = None

    @property
    def position(self) -> np.ndarray:
        """The camera's, in the site's frame."""
        return self.pose[:3, 3]

    def along(self, rays: np.ndarray, height: float | np.ndarray = 0.0) -> np.ndarray:
        """Nx2 places where Nx3 rays in the optical frame come down to `height`. NaN where they do not."""
        rays = rays @ self.pose[:3, :3].T
        drops = np.where(-rays[:, 2] > _FLATTEST * np.linalg.norm(rays, axis=1), -rays[:, 2], np.nan)
        return self.position[:2] + rays[:, :2] * ((self.position[2] - height) / drops)[:, None]

    def places(self, pixels: np.ndarray) -> np.ndarray:
        """Nx2 places on the road of Nx2 pixels."""
        return self.along(self.camera.rays(pixels))

    def in_camera(self, places: np.ndarray, height: float | np.ndarray = 0.0) -> np.ndarray:
        """Nx3 points in the optical frame, of Nx2 places at a height."""
        points = np.column_stack([places, np.broadcast_to(height, len(places))])
        return (points - self.position) @ self.pose[:3, :3]

    def pixels(self, places: np.ndarray) -> np.ndarray:
        return self.camera.project(self.in_camera(places))

    def covariances(
        self, places: np.ndarray, height: float | np.ndarray, pixel_errors: np.ndarray
    ) -> np.ndarray:
        """Nx2x2, of places that were seen with Nx2 standard deviations in pixels, across and down."""
        offsets, drop = places - self.position[:2], self.position[2] - height
        level = np.linalg.norm(offsets, axis=1, keepdims=True) + 1e-9
        ranges, angles = np.hypot(level, drop), pixel_errors / self.camera.K.diagonal()[:2]
        away = (offsets + 1e-9) / level
        across = away[:, ::-1] * (-1, 1) * ranges * angles[:, :1]
        along = away * ranges**2 / drop * angles[:, 1:]
        return across[:, None] * across[..., None] + along[:, None] * along[..., None]

    def speed_errors(self, places: np.ndarray, headings: np.ndarray) -> np.ndarray:
        """The relative standard deviation of speeds that is due to the mount. 0 if that is unknown."""
        if self.mount_covariance is None:
            return np.zeros(len(places))
        ahead = places + 0.1 * np.column_stack([np.cos(headings), np.sin(headings)])
        ends = np.stack([self.in_camera(places), self.in_camera(ahead)])
        angles = angles_from_up(self.pose[2, :3])

        def log_lengths(change: np.ndarray) -> np.ndarray:
            rays = ends @ level_axes(up_from_angles(*(angles + change)))
            return np.log(np.linalg.norm(np.diff(rays[..., :2] / rays[..., 2:], axis=0)[0], axis=1))

        slopes = [(log_lengths(step) - log_lengths(-step)) / 0.002 for step in 0.001 * np.eye(2)]
        jacobians = np.column_stack([*slopes, np.ones(len(places))])
        return np.sqrt(np.abs((jacobians @ self.mount_covariance * jacobians).sum(axis=1)))
