"""Measures `ovmono3d traffic` on the DAIR-V2X-I clip and on junctions from junction.py.

Usage: traffic.py [--dair DATA/dair_v2x_i] [--junctions FOLDER...]
"""

import argparse
import json
import time
from collections import Counter
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from ovmono3d_core import Camera, Detector
from ovmono3d_core.geometry.boxes2d import box_iou
from ovmono3d_core.io.images import read_rgb
from ovmono3d_core.io.messages.viewpoint import level_from_camera
from ovmono3d_core.io.video import Video
from ovmono3d_core.roadside.traffic.counting import LineCounter
from ovmono3d_core.roadside.traffic.observations import Observer
from ovmono3d_core.roadside.traffic.pictures import boxes_in_camera
from ovmono3d_core.roadside.traffic.road_users import road_users
from ovmono3d_core.roadside.traffic.site import Site

PERIOD, MOVING, STANDING = 0.1, 2.0, 1.0  # seconds; metres a second
DAIR_PROMPTS, JUNCTION_PROMPTS = "car, van, bus, motorcyclist, cyclist", "car, truck, bus"
# Across each arm, 7 m from the middle of the junction, which is at x = 30.
LINES = {
    "near": [(23, -5), (23, 5)],
    "far": [(37, -5), (37, 5)],
    "left": [(25, 7), (35, 7)],
    "right": [(25, -7), (35, -7)],
}


def observe(detector, site, frames):
    """Each frame's observations, and the CPU seconds that a frame took."""
    observer, parts, spent = (
        Observer(detector, site),
        [],
        0,
    )
    for seconds, rgb in frames:
        started = time.process_time()
        parts.append(observer(rgb, seconds))
        spent += time.process_time() - started
    print(
        f"The 2D network ran on {observer.views.run} of {observer.views.asked} views, in {len(parts)} frames"
    )
    return [np.concatenate(parts[start : start + 200]) for start in range(0, len(parts), 200)], spent / len(
        parts
    )


def dair_truth(folder):
    """The site, the pictures, and each frame's labels with the velocity of their own motion."""
    data = json.loads((folder / "val.json").read_text())
    camera = Camera(data["images"][0]["K"], 1920, 1080, ground=data["images"][0]["ground"], cropped=True)
    site, frames, paths = Site(camera, level_from_camera(camera)), [], []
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


def score_boxes(name, frames, found):
    pairs = [
        matched(labels, boxes.labels, boxes.boxes2d) for labels, boxes in zip(frames, found, strict=True)
    ]
    hits = sum(map(len, pairs))
    print(
        f"{name}: found {hits / sum(map(len, frames)):.1%}, "
        f"{(sum(map(len, found)) - hits) / len(frames):.1f} false boxes a frame"
    )
    return pairs


def score_dair(site, frames, users):
    present = [
        [
            (u, round((n * PERIOD - u.seconds[0]) / PERIOD))
            for u in users
            if u.seconds[0] - 0.01 < n * PERIOD < u.seconds[-1] + 0.01
        ]
        for n in range(len(frames))
    ]
    found = [
        boxes_in_camera(
            site,
            [u.label for u, _ in now],
            *map(np.array, zip(*((u.places[n], u.headings[n], u.size) for u, n in now), strict=True)),
        )
        for now in present
    ]
    rows = []
    for labels, now, pairs in zip(frames, present, score_boxes("Study", frames, found), strict=True):
        for label, (user, row) in ((labels[r], now[c]) for r, c in pairs):
            speed, heading = np.hypot(*label["velocity"]), np.arctan2(*label["velocity"][::-1])
            if label["category_name"] == "car" and speed > MOVING and row * PERIOD >= 1:
                turn = abs(np.angle(np.exp(1j * (user.headings[row] - heading)), deg=True))
                rows.append((user.speeds[row] / speed - 1, user.speeds[row] < STANDING, turn < 15))
    errors, standing, facing = np.transpose(rows)
    print(
        f"{len(rows)} boxes of moving cars after 1 s: median speed error {np.median(abs(errors)):.1%} "
        f"(signed {np.median(errors):+.1%}), {standing.mean():.1%} read as standing, "
        f"{facing.mean():.1%} within 15 degrees"
    )


def dair(folder):
    site, files, frames = dair_truth(folder)
    pictures, detector = [read_rgb(file) for file in files], Detector(DAIR_PROMPTS, mode="roadside")
    detector(pictures[0], site.camera)
    started = time.process_time()
    singles = [detector(rgb, site.camera) for rgb in pictures]
    single = (time.process_time() - started) / len(pictures)
    parts, each = observe(detector, site, ((number * PERIOD, rgb) for number, rgb in enumerate(pictures)))
    started = time.process_time()
    users = list(road_users(parts, site, detector.settings))
    each += (time.process_time() - started) / len(pictures)
    print(f"CPU time a frame: {1000 * each:.0f} ms, against {1000 * single:.0f} alone: {each / single:.2f}")
    score_boxes("Single frames", frames, singles)
    score_dair(site, frames, users)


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
            totals["whole"] += len(counted_as[number]) == 2 and len(set(counted_as[number])) == 1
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


def junctions(folders):
    detector, totals, errors = Detector(JUNCTION_PROMPTS, mode="roadside"), Counter(), []
    for folder in folders:
        site, counter, truths = junction_truth(folder)
        parts, _ = observe(
            detector, site, ((f.seconds, f.rgb) for f in Video(folder / "junction.mp4").read())
        )
        score_junction(counter, truths, road_users(parts, site, detector.settings), totals, errors)
    report(totals, errors)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dair", type=Path)
    parser.add_argument("--junctions", type=Path, nargs="+")
    arguments = parser.parse_args()
    if arguments.dair:
        dair(arguments.dair)
    if arguments.junctions:
        junctions(arguments.junctions)
