"""Score `Detector.stream` on a KITTI raw drive, and on a hand-held video with poses and depth.

Usage: python benchmarks/tracking.py [--drive DRIVE] [--video video.json [--time]] [options]

Identity scores need TrackEval: `pip install --no-deps trackeval` (its own requirements would add a second
OpenCV).

Drive: boxes and truths are paired by a 2D IoU of 0.5. As in KITTI's tracking benchmark, a box is neither
right nor wrong if it is paired with a truth that does not count, or is unpaired and under 25 pixels tall. A
truth counts if it is a car at least 25 pixels tall, not fully occluded, and less than a third truncated.

Video: on frames with depth, which the detector is not given, take each mug and book that is wholly in view,
from 1 s on. Its truth is the median depth of the middle ninth of its 2D box, plus 3.5 cm or 1 cm.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from ovmono3d_core import Camera, Detections, Detector
from ovmono3d_core.cli.options import add_settings, read_settings
from ovmono3d_core.evaluation.speed import video
from ovmono3d_core.evaluation.speed.yolo import yolo_peers
from ovmono3d_core.geometry.boxes2d import box_iou
from ovmono3d_core.io.datasets.kitti_raw import DriveFrame, find_drive, read_kitti_raw
from ovmono3d_core.io.images import read_depth, read_rgb
from ovmono3d_core.settings import DetectorSettings
from ovmono3d_core.stream import StreamSettings
from ovmono3d_core.tracking import Tracks

LEAST_IOU, LEAST_HEIGHT, MOST_TRUNCATION = 0.5, 25, 1 / 3
PARKED_DRIFT = 2.0  # metres between a truth's first and last places
CHI2_95 = 7.815
VIDEO_PROMPTS, BEHIND_SURFACE = "mug, book, chair, television", {"mug": 0.035, "book": 0.01}


class VideoFrame(NamedTuple):
    rgb: np.ndarray
    camera: Camera
    seconds: float
    pose: np.ndarray
    depth: np.ndarray | None


def read_video_frames(path: Path) -> list[VideoFrame]:
    return [
        VideoFrame(
            read_rgb(path.parent / image["file_path"]),
            Camera(image["K"], image["width"], image["height"], up=image["up"]),
            image["stamp"],
            np.array(image["world_from_camera"]),
            read_depth(path.parent / image["depth_path"]) if image.get("depth_path") else None,
        )
        for image in json.loads(path.read_bytes())["images"]
    ]


def pair(frame: DriveFrame, found: Detections) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Masks of the truths and boxes that count, and the rows of each in the pairs that count."""
    truths = frame.truths
    truths_tall, boxes_tall = (
        boxes[:, 3] - boxes[:, 1] >= LEAST_HEIGHT for boxes in (truths.boxes.boxes2d, found.boxes2d)
    )
    cars = np.array([label == "car" for label in truths.boxes.labels], bool)
    counted = cars & truths_tall & ~truths.ignored & (truths.truncation < MOST_TRUNCATION)
    overlaps = box_iou(truths.boxes.boxes2d, found.boxes2d)
    rows, columns = linear_sum_assignment(overlaps * (overlaps >= LEAST_IOU), maximize=True)
    paired = overlaps[rows, columns] >= LEAST_IOU
    rows, columns = rows[paired], columns[paired]
    boxes_tall[columns] = counted[rows]
    return counted, boxes_tall, rows[counted[rows]], columns[counted[rows]]


def identity_scores(frames: Sequence[DriveFrame], tracked: Sequence[Tracks]) -> dict[str, float]:
    from trackeval.metrics import CLEAR, HOTA, Identity

    data: dict = defaultdict(list)
    for frame, tracks in zip(frames, tracked, strict=True):
        truths, boxes, _, _ = pair(frame, tracks.detections)
        data["gt_ids"].append(np.array(frame.track_ids, int)[truths])
        data["tracker_ids"].append(np.array(tracks.ids, int)[boxes])
        overlaps = box_iou(frame.truths.boxes.boxes2d[truths], tracks.detections.boxes2d[boxes])
        data["similarity_scores"].append(overlaps)
    for side in ("gt", "tracker"):
        ids = np.concatenate(data[f"{side}_ids"])
        distinct = np.unique(ids)
        data[f"{side}_ids"] = [distinct.searchsorted(in_frame) for in_frame in data[f"{side}_ids"]]
        data[f"num_{side}_dets"], data[f"num_{side}_ids"] = len(ids), len(distinct)
    data["num_timesteps"] = len(frames)
    identity, clear = (kind({"PRINT_CONFIG": False}).eval_sequence(data) for kind in (Identity, CLEAR))
    return {
        "truths": data["num_gt_dets"],
        "IDF1": identity["IDF1"],
        "HOTA": HOTA().eval_sequence(data)["HOTA"].mean(),
        "id switches": clear["IDSW"],
        "detection F1 (IDF1's ceiling)": clear["CLR_F1"],
    }


def chi_squared(error: np.ndarray, covariance: np.ndarray) -> float:
    return error @ np.linalg.solve(covariance, error)


def parked_car_scores(frames: Sequence[DriveFrame], results: Sequence[Detections]) -> dict[str, float]:
    """Over every pair with a parked car. `results` are in the world's frame."""
    places, rows = defaultdict(list), []
    for frame, found in zip(frames, results, strict=True):
        truth = frame.truths.boxes.transformed(frame.world_from_camera).centers
        for track_id, center in zip(frame.track_ids, truth, strict=True):
            places[track_id].append(center)
        for row, column in zip(*pair(frame, found)[2:], strict=True):
            error = found.centers[column] - truth[row]
            rows.append(
                (frame.track_ids[row], np.linalg.norm(error), chi_squared(error, found.covariances[column]))
            )
    parked = [key for key, path in places.items() if np.linalg.norm(path[-1] - path[0]) < PARKED_DRIFT]
    _, errors, distances = np.array([row for row in rows if row[0] in parked]).T
    return {
        "boxes of parked cars": len(errors),
        "median error (m)": np.median(errors),
        "in the 95% ellipsoid (%)": 100 * np.mean(distances < CHI2_95),
    }


def range_scores(frames: Sequence[VideoFrame], results: Sequence[Detections]) -> dict[str, float]:
    """`results` are in the camera's frame. The truth is on each centre's own ray."""
    errors, distances = [], []
    for frame, found in zip(frames, results, strict=True):
        if frame.depth is None or frame.seconds < frames[0].seconds + 1:
            continue
        for label, box, center, covariance in zip(
            found.labels, found.boxes2d, found.centers, found.covariances, strict=True
        ):
            whole = (box[:2] > 1).all() and (
                box[2:] < (frame.camera.width - 2, frame.camera.height - 2)
            ).all()
            (left, top), (right, bottom) = np.linspace(box[:2], box[2:], 4)[1:3].astype(int)
            middle = frame.depth[top : bottom + 1, left : right + 1]
            if label in BEHIND_SURFACE and whole and (middle > 0).any():
                truth = np.median(middle[middle > 0]) + BEHIND_SURFACE[label]
                errors.append(abs(center[2] / truth - 1))
                distances.append(chi_squared(center * (truth / center[2] - 1), covariance))
    return {
        "mugs and books": len(errors),
        "median range error (%)": 100 * np.median(errors),
        "in the 95% ellipsoid (%)": 100 * np.mean(np.less(distances, CHI2_95)),
    }


def kept_share(single: Sequence[Detections], tracked: Sequence[Tracks]) -> float:
    """The percentage of the every-frame detector's surer half of boxes that the stream has too."""
    least, kept = np.median(np.concatenate([found.scores for found in single])), []
    for found, tracks in zip(single, tracked, strict=True):
        alike = np.array(found.labels, str)[:, None] == np.array(tracks.detections.labels, str)
        overlaps = box_iou(found.boxes2d, tracks.detections.boxes2d) * alike
        kept += list((overlaps > LEAST_IOU).any(axis=1)[found.scores >= least])
    return 100 * np.mean(kept)


def show(title: str, scores: dict[str, float]) -> None:
    print(f"{title}: " + "; ".join(f"{name} {value:.3g}" for name, value in scores.items()))


def show_stream(single: Sequence[Detections], tracked: Sequence[Tracks]) -> None:
    key_frames = 100 * np.mean([tracks.key_frame for tracks in tracked])
    show(
        "Stream", {"key frames (%)": key_frames, "surer half of boxes kept (%)": kept_share(single, tracked)}
    )


def score_drive(frames: Sequence[DriveFrame], detector: Detector, settings: StreamSettings) -> None:
    posed, unposed = (detector.stream(**dict(settings)) for _ in range(2))
    single, tracked, without_poses = [], [], []
    for frame in frames:
        rgb = frame.load_rgb()
        single.append(detector(rgb, frame.camera))
        tracked.append(posed(rgb, frame.camera, frame.stamp / 1e9, frame.world_from_camera))
        without_poses.append(unposed(rgb, frame.camera, frame.stamp / 1e9))
    in_world = [
        found.transformed(frame.world_from_camera) for found, frame in zip(single, frames, strict=True)
    ]
    show("Drive, single frames", parked_car_scores(frames, in_world))
    show("Drive, stream", parked_car_scores(frames, [tracks.detections for tracks in tracked]))
    show("Identities", identity_scores(frames, tracked))
    show("Identities with no poses", identity_scores(frames, without_poses))
    show_stream(single, tracked)


def score_video(frames: Sequence[VideoFrame], detector: Detector, settings: StreamSettings) -> None:
    stream = detector.stream(**dict(settings))
    single = [detector(frame.rgb, frame.camera) for frame in frames]
    tracked = [stream(*frame[:4]).transformed(np.linalg.inv(frame.pose)) for frame in frames]
    show("Video, single frames", range_scores(frames, single))
    show("Video, stream", range_scores(frames, [tracks.detections for tracks in tracked]))
    show_stream(single, tracked)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--drive", type=Path)
    parser.add_argument("--video", type=Path)
    parser.add_argument("--time", action="store_true", help="time the video against YOLOE-S instead")
    add_settings(parser, DetectorSettings, "detector", ("lifter", "weights"))
    add_settings(parser, StreamSettings, "stream")
    arguments = parser.parse_args()
    detector = Detector(**dict(read_settings(arguments, DetectorSettings)))
    settings = read_settings(arguments, StreamSettings)
    if arguments.drive:
        detector.prompts = "car"
        score_drive(
            list(read_kitti_raw(find_drive(arguments.drive) or arguments.drive).frames), detector, settings
        )
    if arguments.video:
        detector.prompts = VIDEO_PROMPTS
        frames = read_video_frames(arguments.video)
        if arguments.time:
            clip = [video.VideoFrame(*frame[:4]) for frame in frames]
            video.report(
                video.time_video(detector.stream(**dict(settings)), yolo_peers(detector.settings), clip)
            )
        else:
            score_video(frames, detector, settings)


if __name__ == "__main__":
    main()
