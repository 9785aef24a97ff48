"""`ovmono3d doctor`: what is installed, what is missing, and what to do about it."""

import argparse
import os
import platform
import sys
from importlib.metadata import packages_distributions, version
from importlib.util import find_spec

from ovmono3d_core.engines.cache import cache_root

# Import name -> what to install. Only the first group is needed once the engines are built.
_TO_RUN = {
    "numpy": "numpy",
    "cv2": "opencv-python-headless",
    "PIL": "pillow",
    "scipy": "scipy",
    "pydantic": "pydantic",
    "yaml": "pyyaml",
    "tokenizers": "tokenizers",
    "safetensors": "safetensors",
    "rosbags.image": "rosbags-image",
    "matplotlib": "matplotlib",
    "tqdm": "tqdm",
    "msgspec": "msgspec",
    "pytransform3d": "pytransform3d",
}
_TO_BUILD = {name: name for name in ("torch", "transformers", "huggingface_hub", "onnx")}
_ROS = {
    "rclpy": "source your ROS 2 distribution",
    "vision_msgs": "apt install ros-$ROS_DISTRO-vision-msgs",
    "tf2_ros": "apt install ros-$ROS_DISTRO-tf2-ros-py",
    "launch_ros": "apt install ros-$ROS_DISTRO-launch-ros",
    "ovmono3d.msg": "colcon build, then source install/setup.bash",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cache-dir", default="", help="the cache to look in")


def is_importable(name: str) -> bool:
    try:
        # A bare folder of that name, such as a clone's own msg/, has a spec but no origin.
        return bool(getattr(find_spec(name), "origin", None))
    except ImportError:
        return False


def run(arguments: argparse.Namespace) -> int:
    print(f"Python {platform.python_version()} on {platform.machine()}: {sys.executable}")
    distributions = packages_distributions()

    def report(title: str, remedies: dict[str, str], prefix: str) -> bool:
        print(title)
        missing = [name for name in remedies if not is_importable(name)]
        for name, remedy in remedies.items():
            state = version(distributions[name][0]) if name in distributions else "found"
            print(f"  {name:<16} {f'MISSING: {prefix}{remedy}' if name in missing else state}")
        return not missing

    install = f"{sys.executable} -m pip install "
    can_run = report("To run", _TO_RUN, install)
    report("To build engines", _TO_BUILD, install)
    report(f"For the ROS 2 node (ROS_DISTRO={os.environ.get('ROS_DISTRO', 'unset')})", _ROS, "")
    if can_run:
        from ovmono3d_core.engines.backends import survey

        print("Backends", *survey(), sep="\n  ")
    root = cache_root(arguments.cache_dir)
    built = [str(path.parent.relative_to(root)) for path in sorted(root.glob("*/*/*/manifest.json"))]
    print(f"Cache {root}", *built or ["empty: run `ovmono3d build` while online"], sep="\n  ")
    return 0 if can_run else 1
