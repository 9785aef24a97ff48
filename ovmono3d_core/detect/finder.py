from ovmono3d_core.detect.detector2d import Detector2D, open_detector2d

__all__ = ["Detector2D", "open_detector2d"]
