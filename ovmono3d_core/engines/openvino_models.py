from ovmono3d_core.engines.openvino.library import core, ov

__all__ = ["core", "ov"]
