"""The processes that torchrun started, or this one alone. torch is imported only if there are several."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple

_PATIENCE = timedelta(hours=12)  # the others wait while one fills a cache or evaluates


class ProcessGroup(NamedTuple):
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def gather(self, value: Any) -> list[Any]:
        """Everyone's value, in order of rank."""
        values = [value] * self.size
        if self.size > 1:
            import torch

            torch.distributed.all_gather_object(values, value)
        return values


def take_own_gpu() -> int:
    """Under torchrun, leave this process only its own GPU. Returns how many there were."""
    if "LOCAL_RANK" not in os.environ:
        return 0
    import torch

    if count := torch.cuda.device_count():  # which does not start CUDA
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")
        os.environ["CUDA_VISIBLE_DEVICES"] = visible[int(os.environ["LOCAL_RANK"]) % count]
    return count


@contextmanager
def join_process_group() -> Iterator[ProcessGroup]:
    """Connect to the other processes, if there are any, each with its own GPU."""
    group = ProcessGroup(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))
    if group.size == 1 or "LOCAL_RANK" not in os.environ:
        yield ProcessGroup()
        return
    import torch

    count = take_own_gpu()
    torch.distributed.init_process_group("cpu:gloo,cuda:nccl" if count else "gloo", timeout=_PATIENCE)
    try:
        yield group
    finally:
        torch.distributed.destroy_process_group()
