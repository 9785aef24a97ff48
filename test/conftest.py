import copy
import hashlib
import os
import pickle

import pytest

# ROS discovery multicasts by default.
os.environ |= {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_LOCALHOST_ONLY": "1"}


@pytest.fixture(scope="session")
def _shared_detector():
    from ovmono3d_core import Detector

    return Detector()


@pytest.fixture
def detector(_shared_detector):
    """The real detector with default settings, whatever the last test did to it."""
    defaults = _shared_detector.settings
    yield _shared_detector
    _shared_detector.configure(**dict(defaults))


_outputs = {}


@pytest.fixture
def replaying(monkeypatch):
    """A network runs once on the same inputs. For tests of what surrounds it, which repeat one picture."""
    from ovmono3d_core.engines.network import Network

    def replay(network, *inputs, run=Network.run, **options):
        key = network.folder, hashlib.sha256(pickle.dumps((inputs, options))).digest()
        if key not in _outputs:
            _outputs[key] = run(network, *inputs, **options)
        return copy.deepcopy(_outputs[key])

    monkeypatch.setattr(Network, "run", replay)


@pytest.fixture
def commands_share_detector(detector, replaying, monkeypatch):
    """The commands use the detector that is already loaded."""

    def shared(**settings):
        detector.configure(**settings)
        return detector

    for command in ("bag_detect", "bag_label", "demo", "detect", "eval"):
        monkeypatch.setattr(f"ovmono3d_core.cli.{command}.Detector", shared)
    monkeypatch.setattr(detector, "close", lambda: None)
