"""How long this process has spent inside each engine, so that `bench` can tell that from the rest."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

seconds: dict[Path, float] = defaultdict(float)  # by cache entry


@contextmanager
def inside(entry: Path) -> Iterator[None]:
    started = time.perf_counter()
    yield
    seconds[entry] += time.perf_counter() - started
