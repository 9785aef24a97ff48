"""All that a detector has been taught, and the search for it in a frame."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, reduce
from itertools import islice
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from ovmono3d_core.detect.selection import Boxes, suppress
from ovmono3d_core.detect.views import Candidates, View
from ovmono3d_core.errors import InputError
from ovmono3d_core.prompts import singular_key
from ovmono3d_core.teaching.examples import MAX_EXAMPLES, Examples, read_taught
from ovmono3d_core.teaching.matching import Query
from ovmono3d_core.teaching.pictures import files_under
from ovmono3d_core.teaching.regions import propose
from ovmono3d_core.teaching.teacher import Teacher

_BLAS_LOCK = Lock()  # the limit is the whole process's, so two frames must not set and restore it at once
_blas = cache(ThreadpoolController)


class _Folder(NamedTuple):
    listing: list[tuple[Path, int, int]]  # tells whether it must be read again
    examples: Examples


class _Prompt(NamedTuple):
    parts: list[Examples]
    examples: Examples
    query: Query


@dataclass(frozen=True, eq=False)
class Taught:
    """A detector's examples.

    It is immutable, and each change returns a new one. Mappings are by `singular_key`.

    Attributes:
        teacher: Called only when there are examples, as most detectors have none and some can have none.
        loaded: From the setting `taught_file`.
        folders: From the setting `examples`.
        shown: From `Detector.teach`.
        prompts: All three together.
    """

    teacher: Callable[[], Teacher]
    loaded: Mapping[str, Examples] = field(default_factory=dict)
    folders: Mapping[str, _Folder] = field(default_factory=dict)
    shown: Mapping[str, Examples] = field(default_factory=dict)
    prompts: Mapping[str, _Prompt] = field(default_factory=dict)

    def with_file(self, path: str) -> "Taught":
        loaded = read_taught(Path(path).expanduser()) if path else {}
        return self._with(loaded={singular_key(prompt): own for prompt, own in loaded.items()})

    def with_folders(self, paths: Mapping[str, str]) -> "Taught":
        folders = {}
        for prompt, name in paths.items():
            key, path = singular_key(prompt), Path(name).expanduser()
            if key in folders:
                raise InputError(f"examples: {prompt!r} is there twice")
            try:
                listing, old = _listing(path), self.folders.get(key)
                same = old is not None and old.listing == listing
                folders[key] = (
                    self.folders[key] if same else _Folder(listing, self.teacher().from_path(path, prompt))
                )
            except (InputError, OSError) as error:
                raise InputError(f"examples of {prompt!r}: {error}") from None
        return self._with(folders=folders)

    def with_crop(self, prompt: str, crop: np.ndarray, look_alike: bool) -> "Taught":
        key = singular_key(prompt)
        if look_alike and key not in self.prompts:
            raise InputError(f"{prompt!r} needs an example of the thing itself before a look-alike")
        shown, new = self.shown.get(key, Examples()), self.teacher().from_crops([crop], prompt)
        if len(shown.positives) + len(shown.look_alikes) >= MAX_EXAMPLES * len(new.positives):
            raise InputError(f"{prompt!r} has been shown {MAX_EXAMPLES} examples, which is the limit")
        new = Examples(look_alikes=new.positives) if look_alike else new
        return self._with(shown={**self.shown, key: shown.joined(new)})

    def without_crops(self, prompt: str) -> "Taught":
        return self._with(shown={key: own for key, own in self.shown.items() if key != singular_key(prompt)})

    def search(self, keys: Sequence[str], text_queries: Any) -> "ExampleSearch | None":
        """The search for the prompts with these keys, or None if none of them is taught."""
        rows = [row for row, key in enumerate(keys) if key in self.prompts]
        if not rows:
            return None
        firsts = list({keys[row]: row for row in reversed(rows)}.values())[::-1]
        queries = [self.prompts[keys[row]].query for row in firsts]
        return ExampleSearch(self.teacher(), text_queries, np.array(rows), np.array(firsts), queries)

    def _with(self, **sources: Any) -> "Taught":
        new, prompts = replace(self, **sources), {}
        groups = new.loaded, {key: folder.examples for key, folder in new.folders.items()}, new.shown
        for key in dict.fromkeys(key for group in groups for key in group):
            parts, old = [group[key] for group in groups if key in group], self.prompts.get(key)
            if old is not None and list(map(id, parts)) == list(map(id, old.parts)):
                prompts[key] = old
            elif (examples := reduce(Examples.joined, parts)).picture_count:
                prompts[key] = _Prompt(parts, examples, self.teacher().matcher.query(examples))
        return replace(new, prompts=prompts)


class ExampleSearch(NamedTuple):
    """Finds the taught prompts, in the same pass of the network as the text.

    Their names stay among the text queries, so teaching changes no other prompt's boxes.

    Attributes:
        rows: The prompts that are taught.
        firsts: Of those, the first with each key, which gets its boxes.
        queries: One for each of `firsts`.
    """

    teacher: Teacher
    text_queries: Any
    rows: np.ndarray
    firsts: np.ndarray
    queries: list[Query]

    @staticmethod
    def find(rgb: np.ndarray, views: Sequence[View], search: "ExampleSearch") -> list[tuple[Candidates, ...]]:
        """Each view's candidates from text, and from examples."""
        matcher, seen = search.teacher.matcher, search.teacher.encode_views(rgb, views, search.text_queries)
        regions = (propose(rgb, each, search.firsts.tolist()) for each in seen)
        # After a product, BLAS's threads spin for longer than it took, and take the networks' cores.
        with _BLAS_LOCK, _blas().limit(limits=1, user_api="blas"):
            return [
                (each.candidates, matcher.candidates(own, search.queries))
                for each, own in zip(seen, regions, strict=True)
            ]

    def merged(
        self,
        from_text: Boxes,
        views: Sequence[View],
        candidates: Sequence[Candidates],
        weakest: float,
        most: int,
    ) -> Boxes:
        """The taught prompts' boxes in place of those that text gave them. See `selection.suppress`."""
        found = self.teacher.matcher.probabilities(
            suppress(views, candidates, weakest, most)[0], self.queries
        )
        parts = (
            from_text.rows(~np.isin(from_text.queries, self.rows)),
            found._replace(queries=self.firsts[found.queries]),
        )
        return Boxes(*map(np.concatenate, zip(*parts, strict=True)))


def _listing(path: Path) -> list[tuple[Path, int, int]]:
    if not path.exists():
        raise InputError(f"cannot read {path}: no such folder")
    files = islice(files_under(path), 10 * MAX_EXAMPLES) if path.is_dir() else [path]
    return [(file.absolute(), (status := file.stat()).st_size, status.st_mtime_ns) for file in files]
