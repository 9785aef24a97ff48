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
