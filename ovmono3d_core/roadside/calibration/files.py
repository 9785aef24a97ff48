"""What a calibration is saved as."""

from pathlib import Path
from typing import Any

import numpy as np
import yaml
from scipy.spatial.transform import Rotation

from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.io.messages.camera_info import info_message
from ovmono3d_core.io.outputs import write_file
from ovmono3d_core.roadside.calibration.mount import Mount

SITE_VERSION = 1


def write_camera_info(path: Path, camera: Camera) -> None:
    """In the form that ROS's camera_calibration writes."""
    info = info_message(lambda _, **fields: fields, None, camera)

    def matrix(name: str, rows: int) -> dict[str, Any]:
        return {"rows": rows, "cols": len(info[name]) // rows, "data": np.asarray(info[name], float).tolist()}

    values = {
        "image_width": camera.width,
        "image_height": camera.height,
        "camera_name": "camera",
        "camera_matrix": matrix("k", 3),
        "distortion_model": info["distortion_model"],
        "distortion_coefficients": matrix("d", 1),
        "rectification_matrix": matrix("r", 3),
        "projection_matrix": matrix("p", 3),
    }
    _write(path, values)


def mount_parameters(mount: Mount) -> dict[str, float]:
    names = "camera_pitch_deg", "camera_roll_deg", "camera_height"
    return {name: round(value, 4) for name, value in zip(names, mount[:3], strict=True)}


def site_pose(site_from_camera: np.ndarray) -> list[float]:
    quaternion = Rotation.from_matrix(site_from_camera[:3, :3]).as_quat()
    return np.append(site_from_camera[:3, 3], quaternion).round(8).tolist()


def write_parameters(path: Path, parameters: dict[str, Any]) -> None:
    _write(path, {"/**/ovmono3d": {"ros__parameters": parameters}})


def write_site(path: Path, mount: Mount, site_from_camera: np.ndarray, evidence: str) -> None:
    """For programs other than the node: the mount, how sure it is, and the 4x4 transform."""
    values = mount_parameters(mount)
    spreads = dict(zip(values, mount.spreads.round(4).tolist(), strict=True))
    record = {"standard_deviations": spreads, "site_from_camera": site_from_camera.round(8).tolist()}
    _write(path, {"version": SITE_VERSION, "evidence": evidence, **values, **record})


def _write(path: Path, values: dict[str, Any]) -> None:
    text = yaml.safe_dump(values, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120)
    write_file(path, text)
