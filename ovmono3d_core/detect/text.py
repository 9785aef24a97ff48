"""Prompts to embeddings."""

from collections.abc import Sequence

import numpy as np
from tokenizers import Tokenizer

from ovmono3d_core.engines.network import Network
from ovmono3d_core.limits import MAX_PROMPTS
from ovmono3d_core.prompts import prompt_key

# CLIP's seven best templates.
TEMPLATES = (
    "itap of a {}.",
    "a bad photo of the {}.",
    "a origami {}.",
    "a photo of the large {}.",
    "a {} in a video game.",
    "art of the {}.",
    "a photo of the small {}.",
)
_BATCH = 64
_REFINEMENT_GAIN = 1.1  # even a blue mug is nearer to "mug" than to "blue mug", by about this much


class TextEncoder:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._tokenizer = Tokenizer.from_file(str(network.folder / "tokenizer.json"))
        self._tokenizer.encode_special_tokens = True  # a prompt that spells "<|endoftext|>" is only text
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._start, self._end = self._tokenizer.encode("").ids
        self._room = network.signature.shapes["ids"][-1][0] - 2
        self._known: dict[str, np.ndarray] = {}

    def queries(self, prompts: Sequence[str]) -> np.ndarray:
        """A unit vector for each prompt, averaged over the templates. Recent ones are remembered."""
        keys, known = [prompt_key(prompt) for prompt in prompts], self._known
        if new := [key for key in dict.fromkeys(keys) if key not in known]:
            kept = dict(list(known.items())[-MAX_PROMPTS:]) | {
                key: known[key] for key in keys if key in known
            }
            self._known = known = kept | dict(zip(new, self.encode(new, TEMPLATES), strict=True))
        return np.array([known[key] for key in keys], dtype=np.float32)

    def queries_with_negatives(self, prompts: Sequence[str], negatives: Sequence[str]) -> np.ndarray:
        """The prompts' queries, then the negative ones, strengthened where they only narrow a prompt."""
        queries, keys = (
            self.queries([*prompts, *negatives]),
            [f" {prompt_key(prompt)} " for prompt in prompts],
        )
        for row, negative in enumerate(map(prompt_key, negatives), len(prompts)):
            if any(key in f" {negative} " for key in keys):
                queries[row] *= _REFINEMENT_GAIN
        return queries

    def encode(self, phrases: Sequence[str], templates: Sequence[str] = ("{}",)) -> np.ndarray:
        sentences = [
            (index, ids) for index, phrase in enumerate(phrases) for ids in self._sentences(phrase, templates)
        ]
        sentences.sort(key=lambda sentence: len(sentence[1]))  # so that batches hold little padding
        embeddings = []
        for first in range(0, len(sentences), _BATCH):
            batch = [[self._start, *ids, self._end] for _, ids in sentences[first : first + _BATCH]]
            padded = [ids + [0] * (len(batch[-1]) - len(ids)) for ids in batch]
            embeddings.append(self._network(np.array(padded))[0])
        sums = np.zeros((len(phrases), embeddings[0].shape[1]), np.float32)
        np.add.at(sums, [index for index, _ in sentences], np.concatenate(embeddings))
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    def _sentences(self, phrase: str, templates: Sequence[str]) -> list[list[int]]:
        """The templates that fit the model's short context; failing that, windows over the whole phrase."""
        filled = (self._tokens(template.format(phrase)) for template in templates)
        if fitting := [ids for ids in filled if len(ids) <= self._room]:
            return fitting
        ids = self._tokens(phrase)
        last = max(len(ids) - self._room, 0)
        return [ids[first : first + self._room] for first in [*range(0, last, self._room // 2), last]]

    def _tokens(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids
