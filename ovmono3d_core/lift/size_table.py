"""How large the thing that a prompt names usually is."""

import csv
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ovmono3d_core.compiled import floats, inner
from ovmono3d_core.geometry.vec3 import Vec3, vec
from ovmono3d_core.limits import MAX_PROMPTS
from ovmono3d_core.prompts import singular_key, subject

TABLE = Path(__file__).with_name("sizes.csv")
_GIVEN_SCALE_STD, _GIVEN_SHAPE_STD = 0.03, 0.04
_FLAT = 0.35  # height over width
_NEIGHBOURS = 5
_NEIGHBOUR_TEMPERATURE = 0.02  # of the cosine between embeddings
_SUBJECT_BONUS = 0.25  # embeddings alone take "person wearing a hard hat" for a hat
# A "toy forklift" is a toy, but a "toy chest" is a chest.
_SCALE_MODEL = re.compile(
    r"\b(?:toy|model|miniature|lego) "
    r"(?!(?:\w+ )?(?:chest|box|bin|basket|bag|bucket|crate|shelf|rack|cabinet|cupboard|organi[sz]er)$)"
)


class SizePrior(NamedTuple):
    """One object's, or with a leading axis, several objects'."""

    log_size: np.ndarray  # length, width, height
    scale_std: np.ndarray  # of the log of overall size
    shape_std: np.ndarray  # of the log of each side, on top of that
    on_ground: np.ndarray  # probability
    upright: np.ndarray  # probability
    oddness: np.ndarray = np.zeros(())  # in log size: how far a given one is past one standard deviation
    front: np.ndarray = np.zeros(())  # probability that it has one

    def rows(self, index: object) -> "SizePrior":
        return SizePrior(*(column[index] for column in self))  # type: ignore[call-overload]

    def plain(self) -> "SizePrior":
        """For compiled code."""
        return SizePrior(*map(floats, self))

    @staticmethod
    def stack(priors: Sequence["SizePrior"]) -> "SizePrior":
        return SizePrior(*map(np.array, zip(*priors, strict=True)))


class Usual(NamedTuple):
    """One row of a `SizePrior`, for compiled code."""

    log_size: Vec3
    scale_std: float
    shape_std: float
    on_ground: float
    upright: float
    oddness: float


@inner
def usual_of(priors: SizePrior, row: int) -> Usual:
    log_size, scale_std, shape_std, on_ground, upright, oddness, _ = priors
    return Usual(
        vec(log_size[row]), scale_std[row], shape_std[row], on_ground[row], upright[row], oddness[row]
    )


@cache
def read_table() -> tuple[list[str], SizePrior]:
    """Every name and alias, and a row for each."""
    lines = [line for line in TABLE.read_text(encoding="utf-8").splitlines() if not line.startswith("#")]
    names, numbers = [], []
    for name, aliases, *values in list(csv.reader(lines))[1:]:
        for spelling in filter(None, [name, *aliases.split("|")]):
            names.append(spelling)
            numbers.append(values)
    columns = np.insert(np.array(numbers, dtype=float), -1, 0, axis=1)  # a usual size has no oddness
    return names, SizePrior(np.log(columns[:, :3]), *columns[:, 3:].T)


def has_front(labels: Sequence[str]) -> np.ndarray:
    """For each label, whether it is listed as having a front."""
    return np.array([label in _fronted() for label in labels], dtype=bool)


@cache
def _fronted() -> set[str]:
    names, table = read_table()
    return {name for name, front in zip(names, table.front, strict=True) if front}


class SizeTable:
    def __init__(self, embed: Callable[[Sequence[str]], np.ndarray], name_embeddings: np.ndarray) -> None:
        """`name_embeddings` is what `embed` gives for the names of `read_table`."""
        self._embed, self._name_embeddings = embed, name_embeddings
        self._names, self._entries = read_table()
        rows = list(enumerate(self._names))
        self._row_of = {singular_key(name): row for row, name in rows} | {name: row for row, name in rows}
        self._borrowed: dict[str, SizePrior] = {}

    def priors(self, prompts: Sequence[str], sizes: Mapping[str, Sequence[float]]) -> SizePrior:
        if not len(prompts):
            return self._entries.rows(slice(0))
        keys = [singular_key(prompt) for prompt in prompts]
        given = {singular_key(prompt): size for prompt, size in sizes.items()}
        rows = {key: self._row(key) for key in keys}
        found = {key: self._entries.rows(row) for key, row in rows.items() if row is not None}
        borrowed = self._borrowed if len(self._borrowed) <= MAX_PROMPTS else {}
        found |= {key: borrowed[key] for key in rows.keys() & borrowed.keys()}
        if unlisted := [key for key in rows if key not in found]:
            similarities = self._embed(unlisted) @ self._name_embeddings.T
            found |= {key: self._borrow(key, row) for key, row in zip(unlisted, similarities, strict=True)}
            self._borrowed = borrowed | {key: found[key] for key in unlisted}
        for key in found.keys() & given.keys():
            gap = abs(np.mean(np.log(given[key]) - found[key].log_size))
            # What is given as flat lies flat, unless its kind is often seen otherwise, as a book is.
            flat = given[key][2] < _FLAT * min(given[key][:2]) and found[key].upright > 0.5
            found[key] = found[key]._replace(
                upright=np.maximum(found[key].upright, 0.99 * flat),
                log_size=np.log(given[key]),
                scale_std=np.array(_GIVEN_SCALE_STD),
                shape_std=np.array(_GIVEN_SHAPE_STD),
                oddness=np.maximum(gap - found[key].scale_std, 0),
            )
        return SizePrior.stack([found[key] for key in keys])

    def _row(self, key: str) -> int | None:
        name = re.sub(r"^(?:an?|the) ", "", key)
        spellings = name, name.replace("-", " ")
        return next((self._row_of[spelling] for spelling in spellings if spelling in self._row_of), None)

    def _subject_row(self, key: str) -> int | None:
        """The longest listed ending of the prompt's subject: "chair" in "red chair on a rug"."""
        words = subject(key).split()
        rows = (self._row(" ".join(words[first:])) for first in range(len(words)))
        return next((row for row in rows if row is not None), None)

    def _borrow(self, key: str, similarities: np.ndarray) -> SizePrior:
        """A blend of the nearest entries: the wider, the more they disagree and the less they resemble it."""
        if _SCALE_MODEL.search(subject(key)):
            return self._entries.rows(self._row_of["toy"])
        if (listed := self._subject_row(key)) is not None:
            similarities[listed] += _SUBJECT_BONUS
        nearest = np.argsort(-similarities)[:_NEIGHBOURS]
        weights = np.exp((similarities[nearest] - similarities[nearest[0]]) / _NEIGHBOUR_TEMPERATURE)
        weights /= weights.sum()
        entries = self._entries.rows(nearest)
        blend = SizePrior(*(weights @ column for column in entries))
        departures = entries.log_size - blend.log_size
        added = np.clip(2 * (0.85 - similarities[nearest[0]]), 0.06, 1.0)
        # Mere neighbours say less about proportions than about size.
        rounding = added if listed is None else 0
        return blend._replace(
            log_size=blend.log_size - rounding * (blend.log_size - blend.log_size.mean()),
            scale_std=np.sqrt(weights @ (entries.scale_std**2 + departures.mean(axis=1) ** 2) + added**2),
            shape_std=np.sqrt(weights @ (entries.shape_std**2 + departures.var(axis=1)) + added**2 / 9),
        )
