"""Lasting ids, steady boxes, measured ranges and velocities from successive frames."""

from ovmono3d_core.tracking.tracker import Tracker
from ovmono3d_core.tracking.tracks import Tracks

__all__ = ["Tracker", "Tracks"]
