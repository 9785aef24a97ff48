"""MonoUNI's normalized depth: depth with the camera's focal length and pitch divided out."""

import math

from ovmono3d_core.compiled import inner
from ovmono3d_core.geometry.vec3 import Vec3


@inner
def pitch_factor(ray: Vec3, up: Vec3) -> float:
    """cos θ - sin θ tan δ, so that z = normalized depth x f x this.

    θ is the pitch and δ the ray's angle below the optical axis, measured with the roll taken out.
    """
    cos_pitch = math.sqrt(up[0] ** 2 + up[1] ** 2)
    tan_below = -(ray[0] * up[0] + ray[1] * up[1]) / (ray[2] * max(cos_pitch, 1e-9))
    return cos_pitch + up[2] * tan_below
