"""The messages recorded near one moment of a bag, found by stamp in constant memory."""

from bisect import bisect_right, insort
from collections.abc import Callable, Collection
from operator import attrgetter
from typing import Any, NamedTuple

from ovmono3d_core.io.bags.reader import Bag, Record
from ovmono3d_core.io.label_files import explained

_CLOCK_RESET = 10**9  # a stamp that goes back by less merely arrived out of order
_BY_STAMP, _BY_LOGGED = attrgetter("stamp"), attrgetter("logged")


class Moment(NamedTuple):
    """Nanoseconds by the sensor's clock and by the recorder's. They may be unrelated."""

    stamp: int
    logged: int


class Entry(NamedTuple):
    stamp: int
    logged: int
    value: Any


class Timeline:
    """Entries in runs, each sorted by stamp. A new run starts when the clock is reset."""

    def __init__(self, window: int) -> None:
        self._window = window
        self._runs: list[list[Entry]] = []

    def add(self, entry: Entry) -> None:
        """Adds an entry, and drops those over two windows old.

        The last of them stays, as it may be latched.
        """
        if not self._runs or entry.stamp < self._runs[-1][-1].stamp - _CLOCK_RESET:
            self._runs.append([])
        insort(self._runs[-1], entry, key=_BY_STAMP)
        oldest = entry.logged - 2 * self._window
        while len(self._runs) > 1 and self._runs[1][0].logged < oldest:
            del self._runs[0]
        run = self._runs[0]
        del run[: max(bisect_right(run, oldest, key=_BY_LOGGED) - 1, 0)]

    def latest(self, moment: Moment) -> Entry:
        """What a subscriber would have had at that moment, or else the first that it would get."""
        run = next((run for run in reversed(self._runs) if run[0].logged <= moment.logged), self._runs[0])
        return run[max(bisect_right(run, moment.logged, key=_BY_LOGGED) - 1, 0)]

    def around(self, moment: Moment) -> list[Entry]:
        """The entries on each side of a stamp. Only one, if it is outside them all."""

        def neighbours(run: list[Entry]) -> list[Entry]:
            after = bisect_right(run, moment.stamp, key=_BY_STAMP)
            return run[max(after - 1, 0) : after + 1]

        def distance(entries: list[Entry]) -> int:
            return min(
                abs(stamp - moment.stamp) + abs(logged - moment.logged) for stamp, logged, _ in entries
            )

        return min(map(neighbours, self._runs), key=distance, default=[])

    def nearest(self, moment: Moment, tolerance: float) -> Any:
        """The value stamped nearest, or None if none is within `tolerance` seconds."""
        gaps = {abs(entry.stamp - moment.stamp): entry.value for entry in self.around(moment)}
        return gaps[min(gaps)] if gaps and min(gaps) <= tolerance * 1e9 else None


class ReadAhead:
    """Hands the records of some topics to `absorb`, a window ahead of the frame in hand."""

    def __init__(
        self, bag: Bag, topics: Collection[str], window: int, absorb: Callable[[Record], None]
    ) -> None:
        self._bag, self._window, self._absorb = bag, window, absorb
        self._records = bag.records(topics)
        self._next = next(self._records, None)

    def advance(self, logged: int) -> None:
        while self._next is not None and self._next.logged <= logged + self._window:
            self.take(self._next)
            self._next = next(self._records, None)

    def take(self, record: Record) -> None:
        with explained(self._bag.place(record)):
            self._absorb(record)
