import errno
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ovmono3d_core import cache
from ovmono3d_core.detect.owl import network_specs
from ovmono3d_core.engines.child import run_in_child
from ovmono3d_core.errors import EngineError


def model_home(model, cache_dir=""):
    return network_specs(model)[0].home(cache_dir)


class Builder:
    calls = 0

    def __call__(self, folder):
        self.calls += 1
        time.sleep(0.05)
        (folder / "engine").write_bytes(b"weights")


def test_two_users_at_once_build_once(tmp_path):
    build = Builder()
    with ThreadPoolExecutor() as pool:
        entries = list(pool.map(lambda _: cache.obtain(tmp_path / "entry", build), range(3)))
    assert build.calls == 1
    assert (entries[0] / "engine").read_bytes() == b"weights"


@pytest.mark.parametrize(
    ("name", "damage"), [("engine", b"wEights"), ("engine", b""), ("manifest.json", b"{")]
)
def test_a_damaged_entry_is_built_again(tmp_path, name, damage):
    entry = cache.obtain(tmp_path / "entry", Builder())
    (entry / name).write_bytes(damage)
    assert (cache.obtain(entry, Builder()) / "engine").read_bytes() == b"weights"


def test_a_full_disk_is_named_and_leaves_no_half_entry(tmp_path):
    def fill(folder):
        (folder / "engine").write_bytes(b"wei")
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(EngineError, match=r"No space left.*cache_dir"):
        cache.obtain(tmp_path / "entry", fill)
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


def test_a_model_name_stays_inside_the_cache(tmp_path):
    assert model_home("../../a/b c", str(tmp_path)).resolve().parent.parent == tmp_path


def test_a_changed_model_folder_gets_its_own_engines(tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"old")
    before = model_home(str(tmp_path))
    (tmp_path / "model.safetensors").write_bytes(b"newer")
    assert model_home(str(tmp_path)) != before


def test_a_failed_build_step_gives_its_cause_without_a_traceback(tmp_path):
    with pytest.raises(EngineError, match=r"^looking failed: \S+ is not a model folder"):
        run_in_child("looking", "ovmono3d_core.engines.weights:model_folder", tmp_path)
