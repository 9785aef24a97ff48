"""Measurements that need a process of their own."""

import os
import subprocess
import sys

from ovmono3d_core.errors import EngineError
from ovmono3d_core.settings import DetectorSettings


def measure_in_child(module: str, settings: DetectorSettings, *arguments: str) -> list[float]:
    """Run a module with the settings as JSON on its standard input; its last line holds the figures."""
    child = subprocess.run(
        [sys.executable, "-m", module, *arguments],
        input=settings.model_dump_json(exclude_defaults=True).encode(),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdout=subprocess.PIPE,
    )
    if child.returncode:
        raise EngineError(f"{module} failed; its reason is above")
    return [float(figure) for figure in child.stdout.splitlines()[-1].split()]
