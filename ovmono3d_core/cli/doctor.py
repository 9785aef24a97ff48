"""`ovmono3d doctor`: what is installed, what is missing or broken, and what to do about it."""

import argparse
import io
import os
import platform
import sys
import traceback
from contextlib import redirect_stderr
from importlib import import_module
from importlib.metadata import packages_distributions
from importlib.util import find_spec
from pathlib import Path

# A module that the product uses -> what to install. Some are submodules, as their packages load lazily.
# Only the first group is needed once the engines are built. The backends report on their own libraries.
TO_RUN = {
    "numpy": "numpy",
    "coverage": "coverage",
    "numba": "numba",
    "cv2": "opencv-python-headless",
    "PIL.Image": "pillow",
    "av": "av",
    "scipy.optimize": "scipy",
    "matplotlib.figure": "matplotlib",
    "contourpy": "contourpy",
    "pytransform3d.transform_manager": "pytransform3d",
    "rosbags.highlevel": "rosbags",
    "rosbags.image": "rosbags-image",
    "lz4.frame": "lz4",
    "pydantic": "pydantic",
    "msgspec": "msgspec",
    "yaml": "pyyaml",
    "tokenizers": "tokenizers",
    "safetensors": "safetensors",
    "filelock": "filelock",
    "platformdirs": "platformdirs",
    "tabulate": "tabulate",
    "threadpoolctl": "threadpoolctl",
    "tqdm": "tqdm",
    "typing_extensions": "typing-extensions",
}
TO_BUILD = {
    "torch": "torch",
    "transformers.models.owlvit.modeling_owlvit": "transformers",
    "huggingface_hub": "huggingface_hub",
    "onnx": "onnx",
}
_ROS_MODULES = {
    "rclpy": "source your ROS 2 distribution",
    "vision_msgs.msg": "apt install ros-$ROS_DISTRO-vision-msgs",
    "tf2_ros": "apt install ros-$ROS_DISTRO-tf2-ros-py",
    "ovmono3d.msg": "run scripts/install in your workspace, then source install/setup.bash",
}
_ROS_PROGRAMS = ("ros2launch", "rviz2")  # these run outside this interpreter
_PIP = f"{sys.executable} -m pip install"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cache-dir", default="", help="the cache to look in")


def is_importable(name: str) -> bool:
    try:
        # A bare folder of that name, such as a clone's own msg/, has a spec but no origin.
        return bool(getattr(find_spec(name), "origin", None))
    except ImportError:
        return False


def import_state(name: str, remedy: str) -> str:
    """Imports a module. Returns its version, or a line that starts with MISSING or BROKEN."""
    package = name.partition(".")[0]
    try:
        with redirect_stderr(io.StringIO()):  # NumPy prints a page about each module built for another one
            import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            return f"MISSING: {remedy}"
        return _broken(error, package)
    return str(getattr(sys.modules[package], "__version__", "found"))


def _broken(error: BaseException, package: str) -> str:
    """A line naming the innermost package in the traceback, which is often an old one from apt."""
    while error.__cause__:
        error = error.__cause__
    distributions, where = packages_distributions(), ""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        name = frame.f_globals.get("__name__", "").partition(".")[0]
        if name == package or (name in distributions and name not in ("numpy", __name__.partition(".")[0])):
            package, where = name, f" in {frame.f_code.co_filename}"
    reason = " ".join(str(error).split())[:120]
    culprit = distributions.get(package, [package])[0]
    return f"BROKEN: {reason}{where}. Try: {_PIP} --upgrade {culprit}"


def _program_state(package: str) -> str:
    prefixes = filter(None, os.environ.get("AMENT_PREFIX_PATH", "").split(":"))
    found = any(
        Path(prefix, "share/ament_index/resource_index/packages", package).exists() for prefix in prefixes
    )
    return "found" if found else f"MISSING: apt install ros-$ROS_DISTRO-{package}"


def _report(title: str, states: dict[str, str]) -> list[str]:
    print(title, *(f"{name:<24} {state}" for name, state in states.items()), sep="\n  ")
    return list(states.values())


def _library_states(libraries: dict[str, str]) -> dict[str, str]:
    return {library: import_state(module, f"{_PIP} {library}") for module, library in libraries.items()}


def run(arguments: argparse.Namespace) -> int:
    print(f"Python {platform.python_version()} on {platform.machine()}: {sys.executable}")
    to_run = _report("To run", _library_states(TO_RUN))
    to_build = _report("To build engines", _library_states(TO_BUILD))
    _report(
        f"For the ROS 2 node (ROS_DISTRO={os.environ.get('ROS_DISTRO', 'unset')})",
        {name: import_state(name, remedy) for name, remedy in _ROS_MODULES.items()}
        | {name: _program_state(name) for name in _ROS_PROGRAMS},
    )
    if any(state.startswith(("MISSING", "BROKEN")) for state in to_run):
        return 1

    from ovmono3d_core.cache import cache_root
    from ovmono3d_core.engines.backends import survey

    print("Backends", *survey(), sep="\n  ")
    root = cache_root(arguments.cache_dir)
    built = [str(path.parent.relative_to(root)) for path in sorted(root.glob("*/*/*/manifest.json"))]
    print(f"Cache {root}", *built or ["empty: run `ovmono3d build` while online"], sep="\n  ")
    return int(any(state.startswith("BROKEN") for state in to_build))
