"""scripts/install, setup.py, the package's metadata and `ovmono3d doctor`."""

import ensurepip
import os
import runpy
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest
import setuptools
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ovmono3d_core.cli import doctor
from ovmono3d_core.cli.main import main

ROOT = Path(__file__).parents[2]
PROJECT = pytest.importorskip("tomllib" if sys.version_info >= (3, 11) else "tomli").loads(
    (ROOT / "pyproject.toml").read_text()
)["project"]
REQUIRED = {canonicalize_name(need.name): need for need in map(Requirement, PROJECT["dependencies"])}
COMMAND = """
import sys
def main():
    if sys.argv[1] == "build":
        import exporter
    print("ran", *sys.argv[1:])
"""


def write_wheel(folder, name, version, files, metadata="", entry_points=""):
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(path := folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for file, text in {
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/entry_points.txt": entry_points,
            f"{info}/RECORD": "",
            **files,
        }.items():
            wheel.writestr(file, text)
    return path


@pytest.fixture
def install(tmp_path):
    """Runs the script on a tiny project, which needs a library of which the system has an older release."""
    if int(ensurepip.version().split(".")[0]) < 23:
        pytest.skip("it would download a newer pip")
    checkout, wheels, system = (tmp_path / name for name in ("my checkout", "wheels", "system"))
    for folder in (checkout / "scripts", wheels, system):
        folder.mkdir(parents=True)
    shutil.copy(ROOT / "scripts/install", checkout / "scripts")
    zipfile.ZipFile(write_wheel(tmp_path, "plots", 1, {"plots.py": ""})).extractall(system)
    write_wheel(wheels, "plots", 2, {"plots.py": "", "mpl_toolkits/own.py": ""})
    write_wheel(wheels, "exporter", 1, {"exporter.py": ""})
    needs = "Requires-Dist: plots\nProvides-Extra: export\nRequires-Dist: exporter; extra == 'export'\n"
    built = write_wheel(
        tmp_path, "tiny", 1, {"tiny.py": COMMAND}, needs, "[console_scripts]\novmono3d = tiny:main"
    )
    (checkout / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    (checkout / "backend.py").write_text(
        f"import shutil\ndef build_wheel(folder, *_, **__):\n"
        f"    shutil.copy({str(built)!r}, folder)\n    return {built.name!r}\n"
    )
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels), "PIP_CONFIG_FILE": os.devnull}
    environment = os.environ | offline | {"PYTHONPATH": str(system), "PYTHON": sys.executable}

    def run(**variables):
        command = checkout / "scripts/install", "--no-ros"
        done = subprocess.run(
            command, cwd=tmp_path, env=environment | variables, capture_output=True, text=True
        )
        assert done.returncode == 0 and "ran doctor" in done.stdout, done.stderr
        assert "include-system-site-packages = true" in (tmp_path / ".venv/pyvenv.cfg").read_text()
        return done.stdout, {path.stem for path in tmp_path.glob(".venv/lib/*/site-packages/*.dist-info")}

    return run


def test_the_script_takes_no_dependency_from_the_system(install):
    output, installed = install(ROS_DISTRO="humble")
    assert "plots-2" in installed and "ran build" not in output


def test_a_jetson_exports_the_graphs_in_another_environment(install, tmp_path):
    (tmp_path / "uname").write_text("#!/bin/sh\necho 5.15.148-tegra\n")
    (tmp_path / "uname").chmod(0o755)
    output, installed = install(PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert "ran build --graphs-only" in output and "exporter-1" not in installed


def test_an_environment_of_another_python_than_ross_is_refused(tmp_path):
    (python := tmp_path / ".venv/bin/python").parent.mkdir(parents=True)
    python.write_text("#!/bin/sh\necho 3.9\n")
    python.chmod(0o755)
    environment = os.environ | {"ROS_DISTRO": "humble", "PYTHON": sys.executable}
    done = subprocess.run(ROOT / "scripts/install", cwd=tmp_path, env=environment, capture_output=True)
    assert done.returncode == 1 and b".venv is not of Python 3.1" in done.stderr


@pytest.mark.parametrize(
    ("words", "complaint"),
    [(["--extras", "train,tensor"], "no extra tensor; there are: tensorrt,"), (["--gpu"], "no option --gpu")],
)
def test_the_script_refuses_a_mistake_before_it_does_anything(tmp_path, words, complaint):
    done = subprocess.run([ROOT / "scripts/install", *words], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and complaint in done.stderr and not any(tmp_path.iterdir())


def test_a_setuptools_that_cannot_read_the_project_is_refused(monkeypatch):
    monkeypatch.setattr(setuptools, "__version__", "59.6.0")
    with pytest.raises(SystemExit, match="scripts/install"):
        runpy.run_path(str(ROOT / "setup.py"))


@pytest.mark.parametrize(
    ("name", "in_ubuntu_24_04"), [("matplotlib", "3.6.3"), ("scipy", "1.11.4"), ("contourpy", "1.0.7")]
)
def test_pip_cannot_keep_a_library_that_apt_built_for_numpy_1(name, in_ubuntu_24_04):
    assert in_ubuntu_24_04 not in REQUIRED[name].specifier


@pytest.mark.parametrize("in_ubuntu", ["6.2", "7.4.4"])
def test_pip_cannot_keep_a_coverage_that_numba_fails_on(in_ubuntu):
    assert in_ubuntu not in REQUIRED["coverage"].specifier


def test_the_doctor_imports_every_dependency():
    checked = set(map(canonicalize_name, (doctor.TO_RUN | doctor.TO_BUILD).values()))
    assert REQUIRED.keys() - checked == {"openvino", "backports-zstd"}  # imported by a backend and by rosbags


def test_the_doctor_reports_a_library_that_is_there_but_does_not_import(tmp_path, monkeypatch, capsys):
    (tmp_path / "plots.py").write_text("raise ImportError('numpy.core.multiarray failed to import')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(doctor, "TO_RUN", {"plots": "plots", "absent.module": "absent"})
    monkeypatch.setattr(doctor, "TO_BUILD", {})
    assert main(["doctor"]) == 1
    output = capsys.readouterr().out
    assert f"BROKEN: numpy.core.multiarray failed to import in {tmp_path / 'plots.py'}" in output
    assert "--upgrade plots" in output and "pip install absent" in output


def test_both_manifests_state_the_terms_of_every_weights_file():
    licences = ElementTree.parse(ROOT / "package.xml").findall("license")
    assert " AND ".join(licence.text for licence in licences) == PROJECT["license"]
    assert [licence.get("file") for licence in licences] == PROJECT["license-files"]
    terms = (ROOT / "LICENSE-WEIGHTS.md").read_text()
    weights = list(ROOT.glob("ovmono3d_core/**/*.safetensors"))
    assert weights and all(path.name in terms for path in weights)


@pytest.mark.parametrize("layout", ["ovmono3d.rviz", "roadside.rviz"])
def test_a_layout_sets_the_keys_that_rviz_reads_without_a_default(layout):
    window = yaml.safe_load((ROOT / "config" / layout).read_text())["Window Geometry"]
    assert window["Hide Left Dock"] is False and window["Hide Right Dock"] is False


def test_the_costmap_adds_one_layer_to_nav2s_stock_ones():
    document = yaml.safe_load((ROOT / "config/nav2_costmap.yaml").read_text())
    costmap = document["local_costmap"]["local_costmap"]["ros__parameters"]
    assert [name for name in costmap["plugins"] if name not in costmap] == ["voxel_layer", "inflation_layer"]
