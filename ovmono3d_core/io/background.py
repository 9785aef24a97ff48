"""Reading and writing in a thread beside the detector, with a bounded number of frames in between."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
_MAX_WAITING = 4


def read_ahead(items: Iterable[Item]) -> Generator[Item, None, None]:
    """The same items, which must not be None. An error is raised where its item would have been."""
    source = iter(items)
    with ThreadPoolExecutor(1) as thread:
        waiting = deque(thread.submit(next, source, None) for _ in range(_MAX_WAITING))
        while (item := waiting.popleft().result()) is not None:
            waiting.append(thread.submit(next, source, None))
            yield item


class WriteBehind:
    """Runs jobs in order in one thread. A job's error is raised by a later call, or on leaving."""

    def __init__(self) -> None:
        self._thread, self._waiting = ThreadPoolExecutor(1), deque[Future[Any]]()

    def __call__(self, job: Callable[..., Any], *arguments: Any) -> None:
        self._waiting.append(self._thread.submit(job, *arguments))
        while self._waiting and (len(self._waiting) > _MAX_WAITING or self._waiting[0].done()):
            self._waiting.popleft().result()

    def __enter__(self) -> "WriteBehind":
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()
        for job in self._waiting:
            job.result()
