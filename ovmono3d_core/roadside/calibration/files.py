"""What a calibration is saved as."""

from pathlib import Path
from typing import Any

import numpy as np
import yaml
from scipy.spatial.transform import Rotation

from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.geometry.ground import angles_from_up
from ovmono3d_core.io.messages.camera_info import info_message
from ovmono3d_core.io.outputs import write_file
from ovmono3d_core.io.text import read_text
from ovmono3d_core.roadside.calibration.mount import Mount

SITE_VERSION = 1
ROAD_USERS = "car", "truck", "bus", "motorcyclist", "cyclist", "pedestrian"
_MOUNT_NAMES = "camera_pitch_deg", "camera_roll_deg", "camera_height"
_MAX_BYTES = 100_000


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
    return {name: round(value, 4) for name, value in zip(_MOUNT_NAMES, mount[:3], strict=True)}


def site_pose(site_from_camera: np.ndarray) -> list[float]:
    quaternion = Rotation.from_matrix(site_from_camera[:3, :3]).as_quat()
    return np.append(site_from_camera[:3, 3], quaternion).round(8).tolist()


def write_parameters(path: Path, parameters: dict[str, Any]) -> None:
    _write(path, {"/**/ovmono3d": {"ros__parameters": parameters}})


def write_site(path: Path, mount: Mount, site_from_camera: np.ndarray, evidence: str) -> None:
    """For programs other than the node: the mount, how sure it is, and the 4x4 transform."""
    values = mount_parameters(mount)
    deviations = dict(zip(values, mount.deviations.round(4).tolist(), strict=True))
    record = {
        "standard_deviations": deviations,
        "covariance": mount.covariance.tolist(),
        "site_from_camera": site_from_camera.round(8).tolist(),
    }
    _write(path, {"version": SITE_VERSION, "evidence": evidence, **values, **record})


def read_mount_covariance(path: Path, camera: Camera) -> np.ndarray | None:
    """A `Mount.covariance` from a site.yaml. None if there is no such file, or it is of another mount."""
    if not path.exists() or camera.ground is None:
        return None
    text = read_text(path, _MAX_BYTES)
    try:
        site = yaml.load(text, yaml.BaseLoader)
        if site["version"] != str(SITE_VERSION):
            raise ValueError
        mount, deviations = (
            np.array([float(part[name]) for name in _MOUNT_NAMES])
            for part in (site, site["standard_deviations"])
        )
        covariance = np.diag((deviations / (1, 1, mount[2])) ** 2)
        if "covariance" in site:
            covariance = np.array([[float(x), float(y), float(z)] for x, y, z in site["covariance"]]).reshape(
                3, 3
            )
    except (yaml.YAMLError, RecursionError, KeyError, TypeError, ValueError):
        raise InputError(
            f"{path} is not a site.yaml of version {SITE_VERSION}, as `ovmono3d calibrate` writes it"
        ) from None
    same = np.allclose(mount, [*angles_from_up(camera.ground[:3]), camera.ground[3]], atol=0.01)
    return covariance if same else None


def _write(path: Path, values: dict[str, Any]) -> None:
    text = yaml.safe_dump(values, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120)
    write_file(path, text)
