"""Where the models that run only on torch are put, and how threads share them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ovmono3d_core.settings import DetectorSettings

_TURN = threading.Lock()


@contextmanager
def one_at_a_time() -> Iterator[None]:
    """Decorates a pass of such a model. Each takes gigabytes, so threads must not run several at once."""
    with _TURN:
        yield


def torch_device(settings: DetectorSettings) -> str:
    """The GPU, unless there is none or the CPU's backend was asked for. On the CPU, applies `threads`."""
    if settings.backend != "openvino" and torch.cuda.is_available():
        return "cuda"
    if settings.threads:
        torch.set_num_threads(settings.threads)
    return "cpu"
