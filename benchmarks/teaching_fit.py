"""Fits what prompts by example share, and writes ovmono3d_core/teaching/matcher.safetensors.

    python benchmarks/teaching_fit.py SCENES DATA/coco/train.json

SCENES is the output of teaching_scenes.py. Its first rounds give the whitening and the background, the next
the scores' weights, and the last is held out. Only COCO photos whose licence allows commercial use are fitted
on, and the others are held out.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from coco import Photo, figures, photos
from fit_scores import COMMERCIAL
from safetensors.numpy import save
from scipy.optimize import minimize
from scipy.special import logsumexp

from ovmono3d_core import Detector
from ovmono3d_core.detect.selection import suppress
from ovmono3d_core.geometry.boxes2d import box_iou
from ovmono3d_core.io.images import read_rgb
from ovmono3d_core.io.outputs import write_file
from ovmono3d_core.prompts import singular_key
from ovmono3d_core.teaching.colours import COLOURS, colour_histograms
from ovmono3d_core.teaching.crops import cut
from ovmono3d_core.teaching.examples import Examples
from ovmono3d_core.teaching.matching import FITTED, Matcher, Query, box_terms
from ovmono3d_core.teaching.pictures import Picture
from ovmono3d_core.teaching.regions import FEATURES, Regions
from ovmono3d_core.teaching.teacher import EncodedPicture, Teacher, collect_examples

SPACE_ROUNDS, SHIFT_ROUNDS, WEIGHT_ROUNDS, HELD_ROUND = range(6), range(2), (6, 7, 8), 9
TEACHING_FRAMES = 8  # of a round; the rest are searched
KEPT_FEATURES, KEPT_COLOURS, SHRINKAGE, LIKELIEST, BACKGROUND = 384, 96, 0.5, 30, 2000
SHIFT_WEIGHT = 4


class Frame(NamedTuple):
    photo: Photo
    encoded: EncodedPicture
    names: list[str]  # of its text prompts; rendered objects have no names that mean anything


class Search(NamedTuple):
    """One frame, searched for some taught objects."""

    frame: Frame
    queries: dict[str, Query]

    @property
    def regions(self) -> Regions:
        (regions,), names = self.frame.encoded.regions, self.frame.names
        text = np.pad(regions.text, ((0, 0), (0, 1), (0, 0)))
        return regions._replace(text=text[:, [names.index(n) if n in names else -1 for n in self.queries]])


def frames_of(teacher: Teacher, path: Path, named: bool) -> list[Frame]:
    frames = []
    for photo in photos(path):
        boxes = photo.boxes / ([photo.camera.width, photo.camera.height] * 2)
        picture = Picture(photo.path, boxes, list(map(singular_key, photo.labels)), photo.ignored)
        names = photo.prompts if named else []
        frames.append(
            Frame(
                photo, teacher.encode_picture(picture, 1, list(map(singular_key, names or ["object"]))), names
            )
        )
    return frames


def truths(frames: list[Frame]) -> tuple[np.ndarray, np.ndarray]:
    descriptors = np.concatenate([frame.encoded.descriptors for frame in frames]).astype(np.float32)
    return descriptors, np.concatenate([frame.photo.labels[frame.encoded.rows] for frame in frames])


def likeliest(frames: list[Frame]) -> np.ndarray:
    return np.concatenate([frame.encoded.regions[0].descriptors[:LIKELIEST] for frame in frames], dtype="f")


def whitening(covariance: np.ndarray, kept: int) -> np.ndarray:
    values, vectors = np.linalg.eigh(covariance)
    return (vectors / np.sqrt(values + SHRINKAGE * values.mean()))[:, -kept:].astype(np.float32)


def relighting(frames: list[Frame]) -> np.ndarray:
    """The covariance that another lamp and another camera add to a box's colours."""
    rng, changes = np.random.default_rng(0), []
    for photo, _, _ in frames:
        rgb, boxes = read_rgb(photo.path), photo.boxes[~photo.ignored]
        saturation, warmth, gamma = np.exp(rng.normal(0, (0.3, 0.2, 0.2)))
        mixing = (saturation * np.eye(3) + (1 - saturation) / 3) * [
            warmth,
            np.exp(rng.normal(0, 0.06)),
            1 / warmth,
        ]
        relit = cv2.LUT(cv2.transform(rgb, mixing), (255 * np.linspace(0, 1, 256) ** gamma).astype(np.uint8))
        changes.append(colour_histograms(relit, boxes) - colour_histograms(rgb, boxes))
    return np.cov(np.concatenate(changes).T)


def fit_space(rendered: list[Frame], real: list[Frame], shifts: np.ndarray) -> Matcher:
    """`shifts` are each object's descriptor in scenes, less that of its crops."""
    descriptors, labels = truths(rendered)
    for label in set(labels):
        descriptors[labels == label] -= descriptors[labels == label].mean(axis=0)
    within, everyday = np.cov(descriptors.T), [likeliest(rendered), likeliest(real)]
    overall = (
        2 * within + sum(np.cov(rows.T) for rows in everyday) + SHIFT_WEIGHT * shifts.T @ shifts / len(shifts)
    )
    return Matcher(
        np.mean([rows.mean(axis=0) for rows in everyday], axis=0),
        np.pad(shifts.mean(axis=0)[:FEATURES], (0, COLOURS)),
        whitening(overall[:FEATURES, :FEATURES], KEPT_FEATURES),
        whitening(within[FEATURES:, FEATURES:] + relighting(rendered + real), KEPT_COLOURS),
        *[np.zeros(0)] * 4,
    )


def with_background(matcher: Matcher, *groups: list[Frame]) -> Matcher:
    rng = np.random.default_rng(0)
    rows = np.concatenate([rng.permutation(likeliest(group))[: BACKGROUND // 2] for group in groups])
    features, colours = matcher.whitened(rows)
    return matcher._replace(background=features, background_colours=colours)


def from_crops(teacher: Teacher, frames: list[Frame]) -> dict[str, Examples]:
    """Each object that has three crops, each from another frame."""
    crops: dict[str, list[np.ndarray]] = {}
    for photo, _, _ in frames:
        rgb, clear = read_rgb(photo.path), ~photo.ignored
        for label, box in dict(zip(photo.labels[clear], photo.boxes[clear], strict=True)).items():
            crops.setdefault(label, []).append(cut(rgb, box))
    return {
        label: teacher.from_crops(own[:3], label if frames[0].names else "object")
        for label, own in crops.items()
        if len(own) >= 3
    }


def lessons(
    matcher: Matcher, frames: list[Frame], cropped: dict[str, Examples]
) -> Iterator[dict[str, Query]]:
    """The ways to teach: from three crops, from every box of some pictures, and from one crop."""
    shifted = {
        name: own._replace(positives=own.positives + matcher.crop_shift) for name, own in cropped.items()
    }
    yield {name: matcher.query(own) for name, own in shifted.items()}
    counts, encoded = Counter(truths(frames)[1].tolist()), [frame.encoded for frame in frames]
    yield {
        name: matcher.query(collect_examples(encoded, singular_key(name), matcher))
        for name in counts
        if counts[name] > 1
    }
    if not frames[0].names:  # one picture teaches that object, and COCO's truths are of kinds
        firsts = {
            name: Examples(*(rows[own.sources == 0] for rows in own[:3])) for name, own in shifted.items()
        }
        yield {name: matcher.query(own) for name, own in firsts.items()}


def searches(frames: list[Frame], queries: dict[str, Query], rng: np.random.Generator) -> Iterator[Search]:
    for frame in frames:
        names = rng.permutation([name for name in frame.names or queries if name in queries]).tolist()
        for some in filter(None, (names, names[:1], names[1:4])):
            if frame.names:
                yield Search(frame, {name: queries[name] for name in some})
            yield Search(frame, {name: queries[name]._replace(named=0) for name in some})


def fit_softmax(groups: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """From terms (R, Q, T) and marks (R, Q) of the right query, if any is. Each group has one Q."""
    scale = np.concatenate([terms.reshape(-1, terms.shape[2]) for terms, _ in groups])
    basis = np.linalg.inv(np.linalg.cholesky(scale.T @ scale / len(scale) + 1e-6 * np.eye(scale.shape[1]))).T

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights = basis @ values
        value, gradient = 0.1 * weights @ weights, 0.2 * weights
        for terms, right in groups:
            logits = terms @ weights
            totals = np.logaddexp(0, logsumexp(logits, axis=1))
            value += totals.sum() - logits[right].sum()
            gradient = gradient + np.tensordot(np.exp(logits - totals[:, None]) - right, terms, 2)
        return value, basis.T @ gradient

    return basis @ minimize(loss, np.zeros(len(basis)), jac=True, method="L-BFGS-B", options={"ftol": 1e-6}).x


def fit_weights(matcher: Matcher, every: list[Search]) -> Matcher:
    by_count: dict[int, list[tuple[np.ndarray, np.ndarray]]] = {}
    for search in every:
        photo, regions, (view,) = search.frame.photo, search.regions, search.frame.encoded.views
        overlaps = box_iou(regions.boxes * np.tile(np.divide(view[2:4], view[4:]), 2), photo.boxes)
        pairs = (overlaps >= 0.5)[:, :, None] & (photo.labels[:, None] == list(search.queries))
        right = pairs[:, ~photo.crowds].any(axis=1)
        usable = (right.sum(axis=1) <= 1) & ~pairs[:, photo.crowds].any(axis=(1, 2))
        terms = matcher.region_terms(regions, list(search.queries.values()))
        by_count.setdefault(right.shape[1], []).append((terms[usable], right[usable]))
    groups = [tuple(map(np.concatenate, zip(*rows, strict=True))) for rows in by_count.values()]
    matcher = matcher._replace(region_weights=fit_softmax(groups))
    # Small truths count here. Ignoring them would teach the model that a small box is never right.
    terms, verdicts = judged(matcher, every, count_small=True)
    known = ~np.isnan(verdicts)
    return matcher._replace(box_weights=fit_softmax([(terms[known, None], verdicts[known, None] == 1)]))


def judged(matcher: Matcher, every: list[Search], count_small: bool = False) -> tuple[np.ndarray, ...]:
    parts = []
    for search in every:
        photo = search.frame.photo
        candidates = matcher.candidates(search.regions, list(search.queries.values()))
        found, _ = suppress(search.frame.encoded.views, [candidates], 0, 60)
        labels = np.array(list(search.queries))[found.queries]
        verdicts = photo.judge(found.boxes, labels, photo.crowds if count_small else photo.ignored)
        parts.append((box_terms(found), verdicts))
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def report(title: str, matcher: Matcher, every: list[Search]) -> None:
    terms, verdicts = judged(matcher, every)
    count = sum(np.isin(s.frame.photo.labels[~s.frame.photo.ignored], list(s.queries)).sum() for s in every)
    print(f"{title}: {figures(1 / (1 + np.exp(-terms @ matcher.box_weights)), verdicts, count, 0.3)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scenes", type=Path)
    parser.add_argument("coco", type=Path)
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    unfitted = Matcher(*[np.zeros(FEATURES + COLOURS, np.float32)] * len(Matcher._fields))
    teacher = Teacher(Detector(lifter="prior").models.detector2d, unfitted)
    rounds = [frames_of(teacher, arguments.scenes / f"{n}.json", False) for n in range(HELD_ROUND + 1)]
    coco = frames_of(teacher, arguments.coco, True)
    real, held = ([f for f in coco if (f.photo.licence in COMMERCIAL) == used] for used in (True, False))
    rendered = [frame for number in SPACE_ROUNDS for frame in rounds[number]]

    splits = [(rounds[n][:TEACHING_FRAMES], rounds[n][TEACHING_FRAMES:]) for n in WEIGHT_ROUNDS]
    splits += [(real[0::2], real[1::2]), (real[1::2], real[0::2])]
    cropped = [from_crops(teacher, frames) for frames, _ in splits]
    shifts = []
    for frames in *(rounds[number] for number in SHIFT_ROUNDS), real:
        descriptors, labels = truths(frames)
        shifts += [
            descriptors[labels == name].mean(axis=0) - own.positives.mean(axis=0, dtype="f")
            for name, own in from_crops(teacher, frames).items()
        ]
    matcher = fit_space(rendered, real, np.array(shifts))

    every = []
    for (frames, searched), examples in zip(splits, cropped, strict=True):
        # The searched photos must not be among the background.
        own = with_background(matcher, rendered, frames if frames[0].names else real)
        for queries in lessons(own, frames, examples):
            every += searches(searched, queries, rng)
    matcher = fit_weights(with_background(matcher, rendered, real), every)
    print("Weights:", matcher.region_weights.round(2), matcher.box_weights.round(2))
    write_file(
        FITTED, save({name: np.ascontiguousarray(a, np.float16) for name, a in matcher._asdict().items()})
    )

    last = rounds[HELD_ROUND]
    checks = {"Rendered": (last[:TEACHING_FRAMES], last[TEACHING_FRAMES:]), "COCO": (held[0::2], held[1::2])}
    for title, (frames, searched) in checks.items():
        ways = lessons(matcher, frames, from_crops(teacher, frames))
        for way, queries in zip(("three crops", "boxes", "one crop"), ways, strict=False):
            groups = defaultdict(list)
            for search in searches(searched, queries, rng):
                groups[any(query.named for query in search.queries.values())].append(search)
            for named, group in groups.items():
                report(f"{title}, from {way}, {'with' if named else 'without'} names", matcher, group)


if __name__ == "__main__":
    main()
