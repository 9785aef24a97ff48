"""Each run is a new process, on a copy of the package with two modules added."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ovmono3d_core

KERNEL = """from ovmono3d_core.compiled import compiled
from ovmono3d_core.constant import FACTOR
@compiled
def scaled(value):
    return FACTOR * value
"""
PROGRAM = "from ovmono3d_core.kernel import scaled; print(scaled(3), len(scaled.stats.cache_hits))"


@pytest.fixture
def run(tmp_path):
    (package := tmp_path / "ovmono3d_core").mkdir()
    for module in Path(ovmono3d_core.__file__).parent.glob("*.py"):
        shutil.copy(module, package)
    (package / "kernel.py").write_text(KERNEL)

    def result_and_cache_hits(factor, cache="cache"):
        (package / "constant.py").write_text(f"FACTOR = {factor}")
        environment = os.environ | {"OVMONO3D_CACHE": str(tmp_path / cache)}
        output = subprocess.check_output([sys.executable, "-Bc", PROGRAM], cwd=tmp_path, env=environment)
        return tuple(map(int, output.split()))

    return result_and_cache_hits


def test_stored_code_is_reused_until_it_is_damaged_or_an_imported_file_changes(run, tmp_path):
    assert run(2) == (6, 0)
    for path in tmp_path.glob("cache/**/*.nb?"):
        path.write_bytes(path.read_bytes()[:40])
    assert [run(2), run(2), run(5)] == [(6, 0), (6, 1), (15, 0)]


def test_it_runs_where_nothing_can_be_stored(run, tmp_path):
    (tmp_path / "file").touch()
    assert run(2, "file/cache") == (6, 0)


FRAMES = """
import gc
import numpy as np
from numba.core.dispatcher import Dispatcher
from ovmono3d_core import Camera, Detector, samples

def forms():
    functions = [f for f in gc.get_objects() if isinstance(f, Dispatcher)]
    return {(f.__name__, len(f.signatures)) for f in functions if f.signatures}

detector = Detector("motorcycle, box, cyclist", score_threshold=0.1, max_tiles=1)
before, (rgb, camera) = forms(), next(iter(samples.vga_frames()))
assert before
rgb.flags.writeable = False
lens = Camera(camera.K.astype("f").T.copy().T, np.int32(640), 480, distortion=np.float32([-0.1, 0, 0, 0]))
assert len(detector(rgb[:, ::-1], lens.mounted(1, None, None)))
detector.configure(mode="roadside", sizes={"box": [1, 1, 1]})
assert len(detector(rgb, camera.mounted(6, 20, 0), np.ones((48, 64), np.float16)))
detector.configure(mode="general")
for view in camera, lens, camera.mounted(None, 10, None):
    for boxes in [[1, 2, 30, 40]], np.float32([[1, 2, 30, 40], [5, 5, 600, 400]])[::-1], []:
        detector.lift(rgb, view, boxes, len(boxes) * ["box"], len(boxes) * [1])
print(sorted(forms() - before))
"""


def test_no_frame_waits_for_the_compiler():
    assert subprocess.check_output([sys.executable, "-c", FRAMES], text=True) == "[]\n"
