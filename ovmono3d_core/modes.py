"""The parts of the pipeline that depend on `mode`. They are chosen once, when the settings are applied."""

from ovmono3d_core.detect.selection import Boxes
from ovmono3d_core.detect.tiling import plan_views
from ovmono3d_core.detect.views import Layout, View
from ovmono3d_core.detections import Detections
from ovmono3d_core.geometry.camera import Camera
from ovmono3d_core.lift.size_table import SizePrior
from ovmono3d_core.roadside.road import check_sees_the_road, on_the_road
from ovmono3d_core.roadside.road_sizes import named_by_size
from ovmono3d_core.roadside.tiles import road_views
from ovmono3d_core.settings import DetectorSettings


class Mode:
    """`general`: any camera, on anything."""

    # Whether it stands still over a road. It then needs a pitch, has a site frame, and is watched for drift.
    fixed_camera = False

    def check(self, camera: Camera) -> None:
        """Raise `InputError` for a camera that the mode cannot work with."""

    def views(
        self, camera: Camera, turns: int, layout: Layout, settings: DetectorSettings
    ) -> tuple[View, ...]:
        """The views of the image after `turns` quarter turns. The first is the whole of it."""
        width, height = (camera.height, camera.width) if turns % 2 else (camera.width, camera.height)
        return plan_views(width, height, layout, settings.max_tiles)

    def revise(self, found: Boxes, camera: Camera, priors: SizePrior) -> Boxes:
        """The 2D boxes' labels and scores, given what the mode knows. `priors` has a row for each prompt."""
        return found

    def place(self, found: Detections, camera: Camera, priors: SizePrior) -> Detections:
        """The cuboids' final positions. `priors` has a row for each cuboid."""
        return found


class RoadsideMode(Mode):
    """`roadside`: a fixed camera on a pole."""

    fixed_camera = True

    def check(self, camera: Camera) -> None:
        check_sees_the_road(camera)

    def views(
        self, camera: Camera, turns: int, layout: Layout, settings: DetectorSettings
    ) -> tuple[View, ...]:
        whole = super().views(camera, turns, layout, settings)[0]
        return whole, *road_views(camera, turns, whole, layout, settings)

    def revise(self, found: Boxes, camera: Camera, priors: SizePrior) -> Boxes:
        return Boxes(found.boxes, *named_by_size(camera, *found, priors))

    def place(self, found: Detections, camera: Camera, priors: SizePrior) -> Detections:
        return on_the_road(found, camera, priors)


MODES = {"general": Mode(), "roadside": RoadsideMode()}
