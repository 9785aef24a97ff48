"""Under torchrun, each process runs the detector on its share of the frames, and the first scores them."""

from itertools import chain, islice

from ovmono3d_core.detections import Detections
from ovmono3d_core.evaluation.process_group import ProcessGroup
from ovmono3d_core.evaluation.sources import Live
from ovmono3d_core.io.datasets.frames import Dataset, Frame
from ovmono3d_core.io.progress import progress_bar


class Pooled:
    """A source that gathers all processes' detections, for one pass over the dataset.

    Every process must make one.
    """

    def __init__(self, live: Live, dataset: Dataset, group: ProcessGroup) -> None:
        frames = islice(dataset.frames, group.rank, live.options.limit, group.size)
        mine = [live(frame) for frame in progress_bar(frames, disable=not group.leads or None)]
        shares, seconds, cues, protocols = zip(
            *group.gather((mine, live.seconds, live.cues, live.protocols)), strict=True
        )
        live.seconds = list(chain(*seconds))
        live.cues = set().union(*cues)
        live.protocols = set().union(*protocols)
        self._live, self._shares, self._place = live, shares, 0

    def __call__(self, frame: Frame) -> Detections:
        turn, rank = divmod(self._place, len(self._shares))
        self._place += 1
        if rank and self._live.boxes2d is not None:
            self._live.boxes2d(frame)  # a file of boxes reports the images that it was never asked for
        return self._shares[rank][turn]

    def describe(self) -> dict:
        described = self._live.describe()
        described["notes"].append(
            f"{len(self._shares)} processes shared the frames; the times are each one's."
        )
        return described
