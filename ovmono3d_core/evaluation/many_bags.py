"""Several bags scored as one dataset, from the boxes that were stored for each."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from ovmono3d_core.detections import Detections
from ovmono3d_core.evaluation.sources import Live, Source, timing
from ovmono3d_core.io.datasets.frames import Dataset, Frame
from ovmono3d_core.io.outputs import atomic_output
from ovmono3d_core.io.progress import progress_bar

_COLUMNS = [column.name for column in fields(Detections)]


def store_boxes(dataset: Dataset, source: Source, limit: int | None, path: Path) -> dict[str, Any]:
    """Run a source over one bag, into an .npz file. Returns what `Replayed` needs beside that file."""
    frames = progress_bar(islice(dataset.frames, limit), total=dataset.length)
    boxes = {str(frame.id): found for frame in frames if (found := source(frame)) is not None}
    parts = [*boxes.values(), Detections.empty()]
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(found, name) for found in parts]) for name in _COLUMNS[1:]
    }
    columns["labels"] = np.array([label for found in parts for label in found.labels], str)
    columns["frames"] = np.array(list(boxes), str)
    columns["counts"] = np.array([*map(len, boxes.values())], int)
    columns["seconds"] = np.array(source.seconds if isinstance(source, Live) else [])
    with atomic_output(path) as partial:
        np.savez(partial, **columns)
    known = {"categories": dataset.categories, "length": dataset.length, "notes": dataset.notes}
    return known | {"frames": len(boxes), "described": source.describe()}


class Replayed:
    """Gives the stored boxes for the frames of `joined`. Both mappings are by a bag's name."""

    def __init__(self, files: Mapping[str, Path], results: Mapping[str, dict[str, Any]]) -> None:
        self._boxes: dict[int | str, Detections] = {}
        self._described, self._seconds = [result["described"] for result in results.values()], list[float]()
        for name in results:
            with np.load(files[name]) as stored:
                starts = np.cumsum(stored["counts"])[:-1]
                columns = [np.split(stored[column], starts) for column in _COLUMNS]
                for frame, labels, *numbers in zip(stored["frames"], *columns, strict=False):
                    self._boxes[f"{name}/{frame}"] = Detections(labels.tolist(), *numbers)
                self._seconds += stored["seconds"].tolist()

    def __call__(self, frame: Frame) -> Detections | None:
        return self._boxes.get(frame.id)

    def describe(self) -> dict:
        described = dict(self._described[0])
        described["notes"] = list(dict.fromkeys(chain(*(each["notes"] for each in self._described))))
        if "timing" in described:
            cues = sorted(set().union(*(each["source"]["cues"] for each in self._described)))
            described |= {"timing": timing(self._seconds), "source": described["source"] | {"cues": cues}}
        return described


def joined(
    folder: Path, results: Mapping[str, dict[str, Any]], open_bag: Callable[[str], Dataset]
) -> Dataset:
    """One dataset of all the bags' frames, whose ids start with their bag's name."""
    categories, notes = (
        tuple(dict.fromkeys(chain(*(result[key] for result in results.values()))))
        for key in ("categories", "notes")
    )
    length = sum(result["length"] for result in results.values())
    return Dataset(
        str(folder), f"{len(results)} bags", categories, _Joined(list(results), open_bag), length, notes=notes
    )


@dataclass(frozen=True)
class _Joined:
    names: list[str]
    open_bag: Callable[[str], Dataset]

    def __iter__(self) -> Iterator[Frame]:
        for name in self.names:
            for frame in self.open_bag(name).frames:
                yield replace(frame, id=f"{name}/{frame.id}", name=f"{name}/{frame.name or frame.id}")
