from ovmono3d_core.engines.torch.device import torch_device

__all__ = ["torch_device"]
