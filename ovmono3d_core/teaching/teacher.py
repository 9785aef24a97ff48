"""Runs the 2D network on examples."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ovmono3d_core.detect.detector2d import Detector2D
from ovmono3d_core.detect.owl import OwlDetector
from ovmono3d_core.detect.tiling import plan_views
from ovmono3d_core.detect.views import Candidates, View
from ovmono3d_core.errors import InputError
from ovmono3d_core.geometry.boxes2d import box_intersections, box_iou
from ovmono3d_core.io.label_files import explained
from ovmono3d_core.prompts import singular_key
from ovmono3d_core.teaching.crops import augmentations, cut
from ovmono3d_core.teaching.examples import MODEL, Examples
from ovmono3d_core.teaching.folders import read_examples
from ovmono3d_core.teaching.matching import Matcher, fitted_matcher
from ovmono3d_core.teaching.pictures import Picture
from ovmono3d_core.teaching.regions import EncodedView, Regions, describe, propose

_MAX_KEPT = 300  # descriptors of each kind, from one source
_WRONG_IOU = 0.35  # a region that overlaps the thing less is background, even if it is a part of it


class EncodedPicture(NamedTuple):
    """A labelled picture after the network.

    Attributes:
        boxes: (N, 4) the picture's, in its pixels.
        candidates: Each view's, from text.
        regions: Each view's.
        rows: (M,) the picture's boxes, once for each view that shows all of one.
        descriptors: (M, D) of those.
        named: (M,) as in `Examples`.
    """

    picture: Picture
    boxes: np.ndarray
    views: Sequence[View]
    candidates: list[Candidates]
    regions: list[Regions]
    rows: np.ndarray
    descriptors: np.ndarray
    named: np.ndarray


class Teacher:
    """Turns pictures into `Examples`. Raises `InputError` for a detector that cannot be taught."""

    def __init__(self, detector2d: Detector2D, matcher: Matcher | None = None) -> None:
        if not isinstance(detector2d, OwlDetector) or detector2d.layout[:2] != (768, 32):
            raise InputError(f"prompts by example work only with the default detector, {MODEL}")
        self._detector2d, self.matcher = detector2d, matcher or fitted_matcher()

    def encode_views(
        self, rgb: np.ndarray, views: Sequence[View], text_queries: np.ndarray
    ) -> list[EncodedView]:
        results = self._detector2d.find_with_patches(rgb, views, text_queries)
        return [EncodedView(view, *result) for view, result in zip(views, results, strict=True)]

    def from_crops(self, crops: Sequence[np.ndarray], prompt: str) -> Examples:
        """From (H, W, 3) uint8 pictures that the thing fills."""
        text_queries, parts = self._detector2d.queries([singular_key(prompt)], []), []
        for number, crop in enumerate(crops):
            for rgb, box in augmentations(crop):
                (seen,) = self.encode_views(rgb, [View(0, 0, *2 * rgb.shape[1::-1])], text_queries)
                regions = describe(rgb, seen, box[None], [0])
                descriptors = (regions.descriptors + self.matcher.crop_shift).astype(np.float16)
                parts.append((descriptors, np.array([number], np.int32), regions.text[:, 0, 1]))
        return Examples(*map(np.concatenate, zip(*parts, strict=True)))

    def from_path(self, path: Path, prompt: str) -> Examples:
        """From a value of the setting `examples`."""
        things, look_alikes = map(_crops, read_examples(path, prompt))
        examples = self.from_crops(things, prompt)
        return (
            examples._replace(look_alikes=self.from_crops(look_alikes, prompt).positives)
            if look_alikes
            else examples
        )

    def encode_picture(self, picture: Picture, max_views: int, prompts: Sequence[str]) -> EncodedPicture:
        """`prompts` are the text prompts, spelled as the picture's labels are."""
        rgb, boxes = picture.load()
        views = plan_views(rgb.shape[1], rgb.shape[0], self._detector2d.layout, max_views)
        seen, queries = (
            self.encode_views(rgb, views, self._detector2d.queries(prompts, [])),
            range(len(prompts)),
        )
        own_names = np.array(picture.labels, str)[:, None] == np.array(prompts)
        regions, truths = [], []
        for each in seen:
            proposed = propose(rgb, each, queries)
            regions.append(proposed._replace(descriptors=proposed.descriptors.astype(np.float16)))
            corner, scale = _placement(each.view)
            inside = ((boxes[:, :2] >= each.view[:2]) & (boxes[:, 2:] <= each.view[2:4])).all(axis=1)
            rows = np.flatnonzero(inside & ~picture.crowds)
            given = describe(rgb, each, (boxes[rows] - corner) / scale, queries)
            named = (given.text[..., 1] * own_names[rows]).sum(axis=1)
            truths.append((rows, given.descriptors.astype(np.float16), named))
        candidates = [each.candidates for each in seen]
        return EncodedPicture(
            picture, boxes, views, candidates, regions, *map(np.concatenate, zip(*truths, strict=True))
        )


def collect_examples(encoded: Sequence[EncodedPicture], label: str, matcher: Matcher) -> Examples:
    """The boxes with this label, and the regions elsewhere in the pictures that are most like them."""
    parts, others = [], []
    for number, each in enumerate(encoded):
        own = np.array(each.picture.labels, str) == label
        rows, truths = own[each.rows], each.boxes[own]
        parts.append((each.descriptors[rows], np.full(rows.sum(), number, np.int32), each.named[rows]))
        for view, regions in zip(each.views, each.regions, strict=True):
            if not len(truths):
                others.append(regions.descriptors)
                continue
            corner, scale = _placement(view)
            overlaps = box_iou(corner + regions.boxes * scale, truths).max(axis=1)
            crowded = box_intersections(
                corner + regions.boxes * scale, each.boxes[own & each.picture.crowds]
            ).any(axis=1)
            others.append(regions.descriptors[(overlaps < _WRONG_IOU) & ~crowded])
    if not (count := sum(len(part[0]) for part in parts)):
        return Examples()
    kept = np.linspace(0, count - 1, min(count, _MAX_KEPT)).astype(int)
    examples = Examples(*(np.concatenate(column)[kept] for column in zip(*parts, strict=True)))
    background = np.concatenate(others)
    return examples._replace(
        background=background[matcher.most_similar(background, examples.positives, _MAX_KEPT)]
    )


def _placement(view: View) -> tuple[np.ndarray, np.ndarray]:
    """The offset and scale that take a box from the view's pixels to the picture's."""
    return np.tile(view[:2], 2), np.tile(np.subtract(view[2:4], view[:2]) / view[4:], 2)


def _crops(pictures: Sequence[Picture]) -> list[np.ndarray]:
    crops = []
    for picture in pictures:
        rgb, boxes = picture.load()
        with explained(str(picture.path)):
            crops += [cut(rgb, box) for box in boxes]
    return crops
