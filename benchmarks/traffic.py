"""Measures `ovmono3d traffic` on the DAIR-V2X-I clip and on junctions from junction.py.

Usage: traffic.py [--dair DATA/dair_v2x_i] [--junctions FOLDER...] [options]
"""

import argparse
import json
import math
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from ovmono3d_core import Camera, Detector
from ovmono3d_core.cli.options import add_settings, read_settings
from ovmono3d_core.evaluation.run import Run
from ovmono3d_core.evaluation.sources import EvalSettings, Recorded
from ovmono3d_core.geometry.boxes2d import box_iou
from ovmono3d_core.io.datasets import open_dataset
from ovmono3d_core.io.images import read_rgb
from ovmono3d_core.io.video import Video
from ovmono3d_core.roadside.calibration.distances import KnownDistance, with_distances
from ovmono3d_core.roadside.calibration.mount import estimate_mount
from ovmono3d_core.roadside.calibration.survey import site_transform
from ovmono3d_core.roadside.calibration.traffic import FRAMES, SEARCH, watch_traffic
from ovmono3d_core.roadside.traffic.counting import LineCounter
from ovmono3d_core.roadside.traffic.observations import Observer
from ovmono3d_core.roadside.traffic.pictures import boxes_in_camera
from ovmono3d_core.roadside.traffic.road_users import road_users
from ovmono3d_core.roadside.traffic.site import Site
from ovmono3d_core.settings import CameraSettings, DetectorSettings

PERIOD, MOVING, STANDING = 0.1, 2.0, 1.0  # seconds; metres a second
DAIR_PROMPTS, JUNCTION_PROMPTS = "bus, car, cyclist, motorcyclist, traffic cone, van", "car, truck, bus"
# Across each arm, 7 m from the middle of the junction, which is at x = 30.
LINES = {
    "near": [(23, -5), (23, 5)],
    "far": [(37, -5), (37, 5)],
    "left": [(25, 7), (35, 7)],
    "right": [(25, -7), (35, -7)],
}
MARKS = np.array([[(20, 0), (40, 0)], [(30, -7), (30, 7)]])  # known distances: along the view, and across it


def observe(detector, site, frames):
    """The observations in parts of 200 frames, and the CPU seconds that a frame took."""
    observer, rows, spent = Observer(detector, site), [], 0
    for seconds, rgb in frames:
        started = time.process_time()
        rows.append(observer(rgb, seconds))
        spent += time.process_time() - started
    print(f"The 2D network ran on {observer.views.run} of {observer.views.asked} views in {len(rows)} frames")
    parts = [np.concatenate(rows[start : start + 200]) for start in range(0, len(rows), 200)]
    return parts, spent / len(rows)


def dair_truth(folder):
    """The site, the pictures, and each frame's labels with the velocity of their own motion."""
    data = json.loads((folder / "val.json").read_text())
    camera = Camera(data["images"][0]["K"], 1920, 1080, ground=data["images"][0]["ground"], cropped=True)
    site, frames, paths = Site(camera, site_transform(camera.up, camera.ground[3])), [], []
    for number, image in enumerate(data["images"]):
        labels = [
            a
            for a in data["annotations"]
            if a["image_id"] == image["id"] and a["category_name"] != "traffic cone"
        ]
        for label in labels:  # labels carry no ids, so each continues the nearest of the last few frames
            label |= {"place": (site.pose @ [*label["center_cam"], 1])[:2], "frame": number}
        live = [path for path in paths if path[-1]["frame"] >= number - 2]
        gaps = np.reshape(
            [np.linalg.norm(p[-1]["place"] - a["place"]) for p in live for a in labels],
            (len(live), len(labels)),
        )
        taken = {
            c: live[r]
            for r, c in zip(*linear_sum_assignment(gaps.clip(max=3)), strict=True)
            if gaps[r, c] < 3
        }
        for column, label in enumerate(labels):
            if column not in taken:
                paths.append(taken.setdefault(column, []))
            taken[column].append(label)
        frames.append(labels)
    for path in paths:
        numbers, places = np.array([a["frame"] for a in path]), np.array([a["place"] for a in path])
        for label in path:
            near = np.abs(numbers - label["frame"]) <= 5
            label["velocity"] = (
                np.polyfit(PERIOD * numbers[near], places[near], 1)[0] if near.sum() > 5 else np.zeros(2)
            )
    return site, [folder / image["file_path"] for image in data["images"]], frames


def matched(labels, names, boxes):
    """Pairs of a label and a box of its name with an IoU over a half, one to one."""
    truths = np.reshape([label["bbox2D_trunc"] for label in labels], (-1, 4))
    overlaps = box_iou(truths, boxes) * (
        np.array([[label["category_name"]] for label in labels]) == np.array(names)
    )
    return [(r, c) for r, c in zip(*linear_sum_assignment(-overlaps), strict=True) if overlaps[r, c] > 0.5]


def score_boxes(name, folder, found):
    """By the measures of `ovmono3d eval`."""
    dataset = open_dataset(folder / "val.json")
    frames = [replace(frame, recorded=boxes) for frame, boxes in zip(dataset.frames, found, strict=True)]
    run = Run(replace(dataset, frames=frames), Recorded(""), DetectorSettings(), EvalSettings())
    run.go()
    figures = run.report()
    print(f"{name}: found {figures['found']:.1f}%, {figures['false_per_frame']:.1f} false boxes a frame")


def score_dair(folder, users):
    site, _, frames = dair_truth(folder)
    found, rows = [], []
    for number, labels in enumerate(frames):
        present = [(user, number - round(user.seconds[0] / PERIOD)) for user in users]
        present = [(user, row) for user, row in present if 0 <= row < len(user.seconds)]
        columns = zip(
            *((user.places[row], user.headings[row], user.size) for user, row in present), strict=True
        )
        found.append(boxes_in_camera(site, [user.label for user, _ in present], *map(np.array, columns)))
        for truth, own in matched(labels, found[-1].labels, found[-1].boxes2d):
            label, (user, row) = labels[truth], present[own]
            speed, heading = np.hypot(*label["velocity"]), np.arctan2(*label["velocity"][::-1])
            if label["category_name"] == "car" and speed > MOVING and row * PERIOD >= 1:
                turn = abs(np.angle(np.exp(1j * (user.headings[row] - heading)), deg=True))
                error, deviation = user.speeds[row] / speed - 1, user.speed_deviations[row] / speed
                rows.append((error, deviation, label["place"][0], user.speeds[row] < STANDING, turn < 15))
    score_boxes("Study", folder, found)
    errors, deviations, ranges, standing, facing = np.transpose(rows)
    print(
        f"{len(rows)} boxes of moving cars after 1 s: median speed error {np.median(abs(errors)):.1%} "
        f"(signed {np.median(errors):+.1%}; {np.median(abs(errors[ranges < 60])):.1%} within 60 m), "
        f"{np.mean(abs(errors) < 2 * deviations):.0%} within two standard deviations, "
        f"{standing.mean():.1%} read as standing, {facing.mean():.1%} within 15 degrees"
    )


def dair(folder, settings):
    site, files, _ = dair_truth(folder)
    pictures = [read_rgb(file) for file in files]
    detector = Detector(DAIR_PROMPTS, mode="roadside", **settings)
    detector(pictures[0], site.camera)
    started = time.process_time()
    singles = [detector(rgb, site.camera) for rgb in pictures]
    single = (time.process_time() - started) / len(pictures)
    parts, each = observe(detector, site, ((number * PERIOD, rgb) for number, rgb in enumerate(pictures)))
    started = time.process_time()
    users = list(road_users(parts, site, detector.settings))
    each += (time.process_time() - started) / len(pictures)
    print(f"CPU time a frame: {1000 * each:.0f} ms, against {1000 * single:.0f} alone: {each / single:.2f}")
    score_boxes("Single frames", folder, singles)
    score_dair(folder, users)


def junction_truth(folder):
    truth = json.loads((folder / "truth.json").read_text())
    pose, size = np.array(truth["site_from_camera"]), np.array(truth["K"])[:2, 2] * 2
    counter, paths = LineCounter({name: np.array(ends, float) for name, ends in LINES.items()}), {}
    for number, kind, seconds, x, y, speed, *_ in truth["rows"]:
        paths.setdefault((number, kind), []).append((x, y, seconds, speed))
    crossings = [
        c for (number, kind), path in paths.items() for c in counter.of_path(number, kind, np.array(path))
    ]
    return (
        Site(Camera(truth["K"], *size).mounted(pose[2, 3], truth["pitch_deg"], 0), pose),
        counter,
        crossings,
    )


def score_junction(counter, truths, users, totals, errors):
    """Adds to the counts of each line, and to the speed errors of crossings within 2 s of a true one."""
    ours = [
        c
        for u in users
        if u.moved
        for c in counter.of_path(u.id, u.label, np.column_stack([u.places, u.seconds, u.speeds]))
    ]
    totals.update([(c.line, "true") for c in truths] + [(c.line, "counted") for c in ours])
    gaps = np.array([[abs(a.seconds - b.seconds) if a[:2] == b[:2] else 9 for b in ours] for a in truths])
    counted_as = {truth.id: [] for truth in truths}
    for row, column in zip(*linear_sum_assignment(gaps.clip(max=2)), strict=True):
        if gaps[row, column] < 2:
            truth, crossing = truths[row], ours[column]
            totals[truth.line, "matched"] += 1
            totals["classed"] += crossing.label == truth.label.replace("van", "car")
            counted_as[truth.id].append(crossing.id)
            errors.append(crossing.speed / truth.speed - 1)
    for number, count in Counter(truth.id for truth in truths).items():
        if count == 2:
            totals["movements"] += 1
            ids = counted_as[number]
            totals["whole"] += len(ids) == 2 and ids == [c.id for c in ours if c.id == ids[0]]
    return ours


def report(totals, errors):
    for line in LINES:
        true, counted, right = (totals[line, name] for name in ("true", "counted", "matched"))
        print(f"{line}: counted {counted} of {true} ({counted / true - 1:+.1%}); {right} are true crossings")
    print(
        f"Speed at the lines: median error {np.median(np.abs(errors)):.1%}, signed {np.median(errors):+.1%}, "
        f"90th percentile {np.percentile(np.abs(errors), 90):.1%}\n"
        f"{totals['classed'] / len(errors):.1%} have the right class, with vans as cars. "
        f"{totals['whole']} of {totals['movements']} movements from line to line are one road user's"
    )


def calibrated(site, video, distances, settings):
    """The site as `ovmono3d calibrate` finds it."""
    detector, unknown = Detector(**SEARCH, **settings), CameraSettings()
    seen = watch_traffic(detector, ((frame, None) for frame in video.sample(FRAMES)), site.camera, unknown)
    mount, _ = estimate_mount(seen, {}, unknown)
    if known := [
        KnownDistance(*site.pixels(ends).round().flat, math.dist(*ends)) for ends in MARKS[:distances]
    ]:
        mount = with_distances(mount, site.camera, known)
    print(f"Found {mount}, for a true height of {site.position[2]:.2f} m")
    camera = site.camera.mounted(mount.height, mount.pitch_deg, mount.roll_deg)
    return Site(camera, site_transform(mount.up, mount.height), mount.covariance)


def junctions(folders, calibrate, settings):
    detector, totals, errors = Detector(JUNCTION_PROMPTS, mode="roadside", **settings), Counter(), []
    for folder in folders:
        (site, counter, truths), video = junction_truth(folder), Video(folder / "junction.mp4")
        if calibrate is not None:
            pixels = {name: site.pixels(np.array(ends)) for name, ends in LINES.items()}
            site = calibrated(site, video, calibrate, settings)
            counter = LineCounter({name: site.places(ends) for name, ends in pixels.items()})
        parts, _ = observe(detector, site, ((frame.seconds, frame.rgb) for frame in video.read()))
        score_junction(counter, truths, road_users(parts, site, detector.settings), totals, errors)
    report(totals, errors)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dair", type=Path)
    parser.add_argument("--junctions", type=Path, nargs="+")
    parser.add_argument("--calibrate", type=int, choices=range(3), help="with this many known distances")
    add_settings(parser, DetectorSettings, "detector", ("max_tiles", "score_threshold", "weights", "threads"))
    arguments = parser.parse_args()
    settings = read_settings(arguments, DetectorSettings).model_dump(exclude_unset=True)
    if arguments.dair:
        dair(arguments.dair, settings)
    if arguments.junctions:
        junctions(arguments.junctions, arguments.calibrate, settings)
