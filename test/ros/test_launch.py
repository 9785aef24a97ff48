"""What the launch file hands to the node. `echo` runs in the node's place, so no model is loaded."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from ovmono3d_ros.settings import FIELDS

pytest.importorskip("ros2launch", reason="`ros2 launch` comes only with a ROS distribution")

FILE = Path(__file__).parents[2] / "launch/detect.launch.py"
PARENT = f"""
launch:
- arg: {{name: robot}}
- include:
    file: {FILE}
    arg: [{{name: max_rate, value: "2.5"}}]
- arg: {{name: autostart, default: "its own default"}}
- log: {{message: "autostart is $(var autostart)"}}
"""


@pytest.fixture
def launch(tmp_path):
    """Gives the exit status, the output, and the parameters that the node would get."""

    def run(*words, file=FILE, **environment):
        done = subprocess.run(
            ["ros2", "launch", "--launch-prefix", "echo", str(file), *words],
            env=os.environ | {"ROS_LOG_DIR": str(tmp_path), "TMPDIR": str(tmp_path)} | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        )
        parameters = {}
        for path in re.findall(r"--params-file (\S+)", done.stdout):
            (section,) = yaml.safe_load(Path(path).read_text()).values()
            parameters |= section["ros__parameters"]
        return done.returncode, done.stdout, parameters

    return run


def test_every_parameter_is_an_argument(launch):
    given = {name: f"value of {name}" for name in FIELDS}
    status, _, parameters = launch(*(f"{name}:={value}" for name, value in given.items()))
    assert (status, parameters) == (0, given)


@pytest.mark.parametrize(
    ("argument", "complaint"),
    [
        ("max_rnage:=5", "no launch argument max_rnage. Did you mean max_range?"),
        ("rviz:=yes", "rviz must be true or false"),
    ],
)
def test_a_mistake_stops_it(launch, argument, complaint):
    status, output, parameters = launch(argument)
    assert status != 0 and complaint in output and not parameters


def test_several_cameras_and_their_own_settings(launch):
    _, _, parameters = launch("image:=/front/image, /rear/image", "rear.camera_height:=1.2")
    assert parameters == {"image_topic": "/front/image, /rear/image", "rear.camera_height": "1.2"}


def test_an_including_file_keeps_its_own_arguments(launch, tmp_path):
    (parent := tmp_path / "robot.launch.yaml").write_text(PARENT)
    status, output, parameters = launch("robot:=r2", file=parent)
    assert (status, parameters) == (0, {"max_rate": "2.5"})
    assert "autostart is its own default" in output


def test_a_python_without_the_dependencies_is_explained(launch, tmp_path):
    (tmp_path / "pydantic.py").write_text("raise ImportError('No module named pydantic')")
    status, output, _ = launch(PYTHONPATH=f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}")
    assert status != 0 and "No module named pydantic" in output and "virtual environment" in output
