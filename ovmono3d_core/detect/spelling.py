"""Embeddings of names by their spelling, for a detector whose text encoder cannot compare names."""

import zlib
from collections.abc import Sequence

import numpy as np

_WIDTH = 2048
_LAST_WORD_WEIGHT = 2.0  # a "garden chair" is a chair
# Spelling says little, so likeness stays low and narrow: the size table then blends several entries, widens
# the blend, and lets a listed subject outweigh them all.
_LEAST_LIKENESS, _LIKENESS_RANGE = 0.3, 0.05


def encode_spelling(phrases: Sequence[str]) -> np.ndarray:
    """Vectors whose product is larger for names that share runs of three letters."""
    counts = np.zeros((len(phrases), _WIDTH), np.float32)
    for row, phrase in zip(counts, phrases, strict=True):
        for from_end, word in enumerate(reversed(phrase.split() or [""])):
            for start in range(max(len(word), 1)):
                letters = f" {word} "[start : start + 3]
                row[zlib.crc32(letters.encode()) % _WIDTH] += 1 if from_end else _LAST_WORD_WEIGHT
    counts *= np.sqrt(_LIKENESS_RANGE) / np.linalg.norm(counts, axis=1, keepdims=True)
    return np.pad(counts, [(0, 0), (0, 1)], constant_values=np.sqrt(_LEAST_LIKENESS))
