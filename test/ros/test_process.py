"""Starting, lifecycle, the cache and stopping, each with a node of its own."""

import os
import resource
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import filelock
import psutil
import pytest
from ament_index_python import get_package_prefix
from builtin_interfaces.msg import Time
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from ovmono3d.msg import Stats
from ovmono3d.srv import Detect
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image

from ovmono3d_core.cache import FORMAT, cache_root

EXIT_SECONDS = 2

pytestmark = pytest.mark.usefixtures("_shared_rig")  # it has filled the cache


def change_state(rig, label):
    assert rig.client.call(ChangeState, "change_state", transition=Transition(label=label)).success


def stops_cleanly(node):
    children = psutil.Process(node.process.pid).children(recursive=True)
    assert node.interrupt(EXIT_SECONDS) == 0
    assert "Traceback" not in node.log
    _, alive = psutil.wait_procs(children, EXIT_SECONDS)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)


def test_a_managed_life(start):
    rig = start(autostart=False, score_treshold=0.5, sizes={"motorcycle": [0.21, 0.08, 0.115]})
    rig.says("There is no parameter score_treshold, so it is ignored. Did you mean score_threshold?")
    assert rig.client.call(GetState, "get_state").current_state.label == "unconfigured"
    memory = psutil.Process(rig.node.process.pid).memory_info
    bare = memory().rss

    change_state(rig, "configure")
    change_state(rig, "activate")
    rig.plug_in()
    assert rig.range() < 0.5
    loaded = memory().rss

    with rig.stream(20):
        rig.client.pause(0.3)
        change_state(rig, "deactivate")
        rig.client.until(lambda: not rig.player.images.get_subscription_count())
        rig.answers.clear()
        assert "inactive" in rig.client.call(Detect, "detect").message
        rig.client.pause(0.5)
    assert not rig.answers

    change_state(rig, "cleanup")
    assert memory().rss - bare < 0.5 * (loaded - bare)
    rig.set(prompts=["cardboard box"])
    change_state(rig, "configure")
    change_state(rig, "activate")
    assert rig.labels() == {"cardboard box"}
    change_state(rig, "shutdown")
    stops_cleanly(rig.node)


def test_a_late_camera_on_simulated_time_and_sigint_during_inference(start):
    rig = start(use_sim_time=True, input_timeout=0.5, remaps=["image:=front/image_raw"])
    stats = rig.client.record(Stats, "ovmono3d/stats")
    other_camera = rig.client.node.create_publisher(Image, "back/image_raw", 1)
    rig.says("front/image_raw, which has no publisher", 60)  # with no /clock yet
    rig.says(other_camera.topic_name)

    clock = rig.client.node.create_publisher(Clock, "/clock", 1)
    rig.client.node.create_timer(0.1, lambda: clock.publish(Clock(clock=Time(sec=103))))
    rig.plug_in(topic="front/image_raw")
    rig.send_until(lambda _: stats and stats[-1].age == 3, stamp=Time(sec=100))

    for _ in range(3):
        rig.send()
    stops_cleanly(rig.node)


def test_the_wrong_python_is_named():
    script = Path(get_package_prefix("ovmono3d"), "lib/ovmono3d/detector_node")
    assert script.read_text().startswith("#!/usr/bin/env python3\n")
    without_packages = subprocess.run(
        [sys.executable, "-S", script], capture_output=True, text=True, timeout=60
    )
    assert without_packages.returncode == 1
    assert f"{sys.executable} has no module" in without_packages.stderr


def linked_cache(folder):
    """A cache whose files are links to the real one's, so that nothing has to be built."""
    shutil.copytree(cache_root(), folder, copy_function=os.symlink, ignore=shutil.ignore_patterns("*.lock"))
    return folder


def cache_without_models(folder):
    """It shares the real one's compiled code, which would take a minute to make again."""
    code = Path(f"v{FORMAT}", "code")
    shutil.copytree(cache_root() / code, folder / code, copy_function=os.symlink)
    return str(folder)


def test_a_cache_that_cannot_be_written_and_then_can(start, tmp_path):
    (cache := tmp_path / "cache").touch()  # permissions would not stop root
    rig = start(cache_dir=str(cache))
    rig.says("Cannot load the detector: cannot write the cache", 60)
    rig.client.until(lambda: any(status.level == status.ERROR for status in rig.statuses))
    linked_cache(tmp_path / "ready")
    cache.unlink()
    (tmp_path / "ready").rename(cache)
    rig.says("Active", 60)


def test_a_corrupt_cache_that_another_node_holds_on_a_full_disk(start, tmp_path):
    cache = linked_cache(tmp_path / "cache")
    with ExitStack() as locks:
        for embeddings in cache.glob("**/size-names*/embeddings.npy"):
            embeddings.unlink()
            embeddings.write_bytes(b"corrupt")
            locks.enter_context(filelock.FileLock(f"{embeddings.parent}.lock"))
        rig = start(cache_dir=str(cache))
        rig.says("Waiting for another process that is building", 60)
        rig.set(prompts=["cardboard box"])  # parameters answer meanwhile
        limits = resource.prlimit(rig.node.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(rig.node.process.pid, resource.RLIMIT_FSIZE, (100_000, limits[1]))
    rig.says("is damaged; building it again")
    rig.says("Cannot load the detector: cannot write the cache", 120)
    resource.prlimit(rig.node.process.pid, resource.RLIMIT_FSIZE, limits)
    rig.says("Active, looking for [cardboard box]", 120)


def test_no_network_matters_only_to_a_first_start(start, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    empty = cache_without_models(tmp_path / "empty")
    warm, cold = start(environment=offline), start(environment=offline, cache_dir=empty)
    warm.says("Active", 60)
    cold.says("Cannot load the detector:", 120)
    assert "google/owlvit-base-patch32" in cold.log.partition("Cannot load")[2]
    stops_cleanly(cold.node)


@pytest.mark.parametrize("autostart", [True, False])
def test_sigint_during_a_build(start, tmp_path, autostart):
    rig = start(cache_dir=cache_without_models(tmp_path), autostart=autostart)
    if not autostart:
        rig.client.ask(ChangeState, "change_state", transition=Transition(label="configure"))
    rig.says("done once, then cached", 60)
    rig.client.until(lambda: any(status.message == "configuring" for status in rig.statuses))
    rig.client.until(psutil.Process(rig.node.process.pid).children)
    stops_cleanly(rig.node)
    assert not list(tmp_path.glob("**/*.partial"))
