"""Where the models that run only on torch are put."""

import torch

from ovmono3d_core.settings import DetectorSettings


def torch_device(settings: DetectorSettings) -> str:
    """The GPU, unless there is none or the CPU's backend was asked for. On the CPU, applies `threads`."""
    if settings.backend != "openvino" and torch.cuda.is_available():
        return "cuda"
    if settings.threads:
        torch.set_num_threads(settings.threads)
    return "cpu"
