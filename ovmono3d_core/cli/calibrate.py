"""`ovmono3d calibrate`: footage of a road in; the camera's mount and the node's parameter file out."""

import argparse
import re
import shlex
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from ovmono3d_core.cli import options
from ovmono3d_core.cli.intrinsics import Intrinsics, centered_camera
from ovmono3d_core.detector import Detector
from ovmono3d_core.errors import InputError
from ovmono3d_core.io.bags import TopicSettings, is_bag
from ovmono3d_core.io.images import write_rgb
from ovmono3d_core.io.progress import progress_bar
from ovmono3d_core.roadside.calibration import files
from ovmono3d_core.roadside.calibration.distances import KnownDistance, with_distances
from ovmono3d_core.roadside.calibration.footage import read_footage
from ovmono3d_core.roadside.calibration.grid import draw_grid, grid_spacing
from ovmono3d_core.roadside.calibration.ground_points import read_ground_points
from ovmono3d_core.roadside.calibration.mount import estimate_mount
from ovmono3d_core.roadside.calibration.survey import fit_survey, site_transform
from ovmono3d_core.roadside.calibration.traffic import FRAMES, SEARCH, watch_traffic
from ovmono3d_core.settings import CameraSettings, DetectorSettings

_OUTPUTS = "parameters.yaml", "camera.yaml", "site.yaml", "grid.jpg"
_DETECTOR_OPTIONS = "region", "sizes", "score_threshold", *options.NETWORK_SETTINGS
_FIRST_FIELD_DEG = 50


def _known_distance(text: str) -> KnownDistance:
    try:
        distance = KnownDistance(*map(float, re.split(r"[\s,;]+", text.strip())))
    except (TypeError, ValueError):
        raise argparse.ArgumentTypeError(f"expected five numbers U1,V1,U2,V2,METRES, got {text!r}") from None
    if not (np.isfinite(distance).all() and distance.metres > 0 and distance[:2] != distance[2:4]):
        raise argparse.ArgumentTypeError(f"expected two different pixels and a positive length, got {text!r}")
    return distance


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path",
        type=Path,
        help="a video, a folder of images, a bag or a dataset; with --ground-points, one image will do",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("calibration"),
        metavar="FOLDER",
        help="Default: calibration.",
    )
    parser.add_argument(
        "--frames", type=int, default=FRAMES, help="how many to use, from start to end. Default: %(default)s."
    )
    parser.add_argument(
        "--ground-points",
        type=Path,
        metavar="CSV",
        help="four or more surveyed points (u,v in pixels and x,y in metres), in place of the traffic and, "
        "if need be, of the intrinsics",
    )
    parser.add_argument(
        "--known-distance",
        type=_known_distance,
        action="append",
        metavar="U1,V1,U2,V2,METRES",
        help="two pixels on the road and the distance between them, such as a lane's width or the spacing "
        "of its dashes. It fixes the scale. Give two, along the view and across it, for good speeds",
    )
    options.add_overwrite(parser)
    Intrinsics.add_arguments(parser, may_guess=False)
    options.add_settings(parser, TopicSettings, "bags", ("image_topic", "camera_info_topic"))
    options.add_settings(parser, DetectorSettings, "detector", _DETECTOR_OPTIONS)


def run(arguments: argparse.Namespace) -> None:
    settings = options.read_settings(arguments, DetectorSettings)
    known = options.read_settings(arguments, CameraSettings)
    intrinsics, source = Intrinsics(arguments, required=False), arguments.path
    points = read_ground_points(arguments.ground_points) if arguments.ground_points else None
    if arguments.frames < 1:
        raise InputError("--frames must be at least 1")
    if points and (known.camera_height, known.camera_pitch_deg, known.camera_roll_deg) != (None,) * 3:
        raise InputError("--ground-points gives the height, pitch and roll; leave those options out")
    if points and arguments.known_distance:
        raise InputError("--ground-points gives the scale; leave --known-distance out")
    outputs = parameters_path, camera_path, site_path, grid_path = [
        arguments.output / name for name in _OUTPUTS
    ]
    options.claim_outputs(arguments, *outputs, inputs=[source, Path(known.calibration_file).expanduser()])

    topics = options.read_settings(arguments, TopicSettings)
    footage = read_footage(source, arguments.frames, topics, known, not intrinsics.given)
    if (first := next(footage, None)) is None:
        raise InputError(f"{source} has no frames")
    frame, own_camera = first
    rgb = frame.rgb
    camera = intrinsics.camera(frame) if intrinsics.given else own_camera
    parameters: dict[str, Any] = {"mode": "roadside", "prompts": list(files.ROAD_USERS), "site_frame": "site"}
    if points:
        guess = centered_camera(rgb.shape[1], rgb.shape[0], _FIRST_FIELD_DEG)
        survey = fit_survey(points, camera or guess, focal_known=camera is not None)
        evidence = f"{len(points.lines)} ground points, the worst {survey.residuals.max():.1f} pixels out"
        if camera is None:
            evidence += f"; focal length {survey.camera.K[0, 0]:.0f} pixels +- {survey.focal_deviation:.1%}"
        camera, mount, transform, marks = survey.camera, survey.mount, survey.site_from_camera, points.pixels
        parameters["site_pose"] = files.site_pose(transform)
    elif camera is None:
        raise InputError(
            f"{source} does not say what lens took it: give --fov-deg, --intrinsics FX,FY,CX,CY, "
            "--calibration-file FILE or --ground-points CSV"
        )
    else:
        pictures = progress_bar(chain([first], footage), total=arguments.frames)
        with closing(Detector(**dict(settings) | SEARCH)) as detector:
            seen = watch_traffic(detector, pictures, camera, known)
        mount, agrees = estimate_mount(seen, settings.sizes, known)
        evidence = f"{agrees.sum()} of {len(seen)} cars and people in {seen.frames} frames"
        if distances := arguments.known_distance or []:
            mount = with_distances(mount, camera, distances)
            evidence += f", and {len(distances)} known distance" + "s" * (len(distances) > 1)
        transform = site_transform(mount.up, mount.height)
        marks = np.reshape([each[:4] for each in distances], (-1, 2))

    parameters |= files.mount_parameters(mount)
    if not is_bag(source) or intrinsics.given or own_camera is None:  # else the driver's CameraInfo serves
        parameters |= {"calibration_file": str(camera_path.resolve()), "rectified": False}
    if camera.cropped:
        parameters["cropped"] = True
    parameters |= settings.model_dump(mode="json", include={"region", "sizes"}, exclude_defaults=True)
    write_rgb(grid_path, draw_grid(rgb, camera, transform, marks))
    # Unless its shape tells the two apart, a calibration is read as that of the stored rows.
    files.write_camera_info(
        camera_path, camera if frame.orientation.swap else frame.orientation.turn_camera(camera)
    )
    files.write_site(site_path, mount, transform, evidence)
    files.write_parameters(parameters_path, parameters)
    quoted = shlex.quote(str(parameters_path))
    print(
        f"Found {mount}\nfrom {evidence}. Each +- is one standard deviation.\n"
        f"Look at {grid_path}: its {grid_spacing(mount.height)} m squares should lie on the road. Then:\n"
        f"  ros2 launch ovmono3d detect.launch.py image:=TOPIC params_file:={quoted}"
    )
