"""Score the tracker on the cars of a KITTI raw drive, and time it.

Usage: python benchmarks/tracking.py [DRIVE] [--lifter NAME] [--weights NAME]

With no drive it only times. Scoring needs TrackEval: `pip install --no-deps trackeval` (its own
requirements would add a second OpenCV).

Boxes and truths are paired by a 2D IoU of 0.5. As in KITTI's tracking benchmark, a box is neither right
nor wrong if it is paired with a truth that does not count, or is unpaired and under 25 pixels tall. A
truth counts if it is a car at least 25 pixels tall, not fully occluded, and less than a third truncated.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from ovmono3d_core import Detections, Detector
from ovmono3d_core.cli.options import add_settings, read_settings
from ovmono3d_core.geometry.boxes2d import box_iou
from ovmono3d_core.io.datasets.kitti_raw import DriveFrame, find_drive, read_kitti_raw
from ovmono3d_core.settings import DetectorSettings
from ovmono3d_core.tracking import Tracker, Tracks

LEAST_IOU, LEAST_HEIGHT, MOST_TRUNCATION = 0.5, 25, 1 / 3
PARKED_DRIFT = 2.0  # metres between a truth's first and last places
CHI2_95 = 7.815


def milliseconds_a_frame(count: int, frames: int = 300) -> float:
    rng, tracker, pose, seconds = np.random.default_rng(0), Tracker(), np.eye(4), []
    points = rng.uniform((-40, 1, 40), (40, 1, 120), (count, 3))
    identity = np.tile(np.eye(3), (count, 1, 1))
    for frame in range(frames):
        pose[2, 3] = frame / 10
        centers = (points - pose[:3, 3]) * rng.normal(1, 0.01, (count, 1))
        covariances = 0.01 * centers[:, :, None] * centers[:, None] + 0.05 * identity
        boxes = np.ones(count), np.zeros((count, 4)), centers, np.tile([4.2, 1.8, 1.5], (count, 1))
        found = Detections(["car"] * count, *boxes, identity, covariances, identity)
        started = time.perf_counter()
        tracker.update(found, frame / 10, pose)
        seconds.append(time.perf_counter() - started)
    return 1000 * float(np.median(seconds))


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


def position_scores(
    frames: Sequence[DriveFrame], single: Sequence[Detections], tracked: Sequence[Tracks]
) -> dict[str, float]:
    """Over every pair with a parked car, from the first frame of its track on."""
    places, rows = defaultdict(list), []
    for frame, found, tracks in zip(frames, single, tracked, strict=True):
        truth = frame.truths.boxes.transformed(frame.world_from_camera).centers
        for track_id, center in zip(frame.track_ids, truth, strict=True):
            places[track_id].append(center)
        for row, column in zip(*pair(frame, found)[2:], strict=True):
            values = [frame.track_ids[row], np.linalg.norm(tracks.velocities[column])]
            for boxes in (found.transformed(frame.world_from_camera), tracks.detections):
                error = boxes.centers[column] - truth[row]
                values += [np.linalg.norm(error), error @ np.linalg.solve(boxes.covariances[column], error)]
            rows.append(values)
    parked = [key for key, path in places.items() if np.linalg.norm(path[-1] - path[0]) < PARKED_DRIFT]
    ids, speeds, before, before_chi2, after, after_chi2 = np.array([r for r in rows if r[0] in parked]).T
    cars, rng = [np.flatnonzero(ids == car) for car in set(ids)], np.random.default_rng(0)
    draws = [
        np.concatenate([cars[car] for car in rng.integers(len(cars), size=len(cars))]) for _ in range(1000)
    ]
    gains = [100 * (1 - np.median(after[draw]) / np.median(before[draw])) for draw in draws]
    return {
        "parked cars": len(set(ids)),
        "their boxes": len(ids),
        "median error per frame (m)": np.median(before),
        "median error tracked (m)": np.median(after),
        "lower by (%)": 100 * (1 - np.median(after) / np.median(before)),
        "with the cars resampled, 5th percentile": np.percentile(gains, 5),
        "with the cars resampled, 95th percentile": np.percentile(gains, 95),
        "in the 95% ellipsoid per frame (%)": 100 * np.mean(before_chi2 < CHI2_95),
        "in the 95% ellipsoid tracked (%)": 100 * np.mean(after_chi2 < CHI2_95),
        "median speed (m/s)": np.median(speeds),
    }


def score(frames: Sequence[DriveFrame], single: Sequence[Detections]) -> dict[str, float]:
    def track(posed: bool) -> list[Tracks]:
        tracker = Tracker()
        return [
            tracker.update(found, frame.stamp / 1e9, frame.world_from_camera if posed else None)
            for frame, found in zip(frames, single, strict=True)
        ]

    tracked = track(posed=True)
    unposed = {"IDF1 with no poses": identity_scores(frames, track(posed=False))["IDF1"]}
    return identity_scores(frames, tracked) | unposed | position_scores(frames, single, tracked)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("drive", type=Path, nargs="?")
    add_settings(parser, DetectorSettings, "detector", ("lifter", "weights"))
    arguments = parser.parse_args()
    path, settings = arguments.drive, read_settings(arguments, DetectorSettings).replace(prompts=["car"])
    for count in (5, 50, 500):
        print(f"{count} tracks: {milliseconds_a_frame(count):.2f} ms a frame (median)")
    if path:
        frames, detector = list(read_kitti_raw(find_drive(path) or path).frames), Detector(**dict(settings))
        single = [detector(frame.load_rgb(), frame.camera) for frame in frames]
        for name, value in score(frames, single).items():
            print(f"{name}: {value:.3g}")


if __name__ == "__main__":
    main()
