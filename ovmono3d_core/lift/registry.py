"""Opens the lifter that the settings name. Only that one is imported, since the others need torch."""

from typing import TYPE_CHECKING

from ovmono3d_core.engines.spec import NetworkSpec
from ovmono3d_core.lift.learned import LearnedLifter
from ovmono3d_core.lift.lifter import Lifter
from ovmono3d_core.lift.prior import PriorLifter
from ovmono3d_core.lift.scene import SceneRanger
from ovmono3d_core.networks.crop_design import MODEL, stored_kind
from ovmono3d_core.settings import DetectorSettings

if TYPE_CHECKING:
    from ovmono3d_core.lift.paper import PaperLifter


def open_lifter(settings: DetectorSettings, backend: str) -> Lifter:
    """`backend` is the one that the 2D detector runs on."""
    if settings.lifter == "geo":
        from ovmono3d_core.lift.geo import GeoLifter

        return GeoLifter(settings)
    if settings.lifter == "lift" and stored_kind(settings.weights) == "gdino3d":
        from ovmono3d_core.lift.grounding_dino import GroundingDinoLifter

        return GroundingDinoLifter(settings)
    return PriorLifter() if settings.lifter == "prior" else _network_lifter(settings)(settings, backend)


def network_specs(settings: DetectorSettings) -> list[NetworkSpec]:
    """The networks that the lifter exports."""
    if settings.lifter != "lift" or (kind := stored_kind(settings.weights)) == "gdino3d":
        return []
    scene = [SceneRanger.recipe(settings)] if kind == MODEL and settings.scene_weights else []
    return [_network_lifter(settings).recipe(settings), *scene]


def _network_lifter(settings: DetectorSettings) -> "type[LearnedLifter | PaperLifter]":
    if stored_kind(settings.weights) == MODEL:
        return LearnedLifter
    from ovmono3d_core.lift.paper import PaperLifter

    return PaperLifter
