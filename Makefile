# Uses the sourced ROS distribution if there is one, and ROS wheels from PyPI if not.
SHELL := bash
PYTHON ?=
VENV ?= .venv
DATA ?= ../shared/data
override VENV := $(abspath $(VENV))
export VENV
IN_ENV := source scripts/env.sh &&
INSTALLED := $(VENV)/.installed-$(or $(ROS_DISTRO),wheels)

.PHONY: demo test accuracy lint docs build setup clean

demo: build
	$(IN_ENV) python -m ovmono3d_ros.demo out/demo.jpg

# A distribution's pytest plugins are written for its own, older pytest.
test: build
	$(IN_ENV) PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest $(ARGS)

accuracy: setup
	$(IN_ENV) python benchmarks/accuracy_check.py "$(DATA)" $(ARGS)

lint: setup
	$(IN_ENV) ruff check . && ruff format --check . && mypy && lint-imports

docs: setup
	$(IN_ENV) python -m ovmono3d_ros.reference > docs/parameters.md

build: setup
	$(IN_ENV) python -m colcon build --symlink-install --paths . \
	  $$(compgen -G "$${AMENT_PREFIX_PATH##*:}/share/vision_msgs" > /dev/null || echo scripts/vision_msgs) \
	  --cmake-args -DBUILD_TESTING=OFF "-DPython3_EXECUTABLE=$(VENV)/bin/python"

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt $(wildcard requirements/*.txt)
	PYTHON="$(PYTHON)" PIP_COMPILE=0 PIP_CONSTRAINT=constraints.txt \
	  scripts/install --no-ros --editable --venv "$(VENV)"
	touch "$(VENV)/local_setup.sh"  # else colcon warns of the environment
	"$(VENV)/bin/python" -m pip install --no-compile -c constraints.txt -r requirements/dev.txt \
	  $(if $(ROS_DISTRO),,-r requirements/ros-wheels.txt)
ifndef ROS_DISTRO
	@# The wheels' CMake files name include folders of the machine that built them.
	sed -i 's|"/opt/python/[^"]*"|""|' "$(VENV)"/share/*/cmake/*generator_pyExport.cmake
endif
	touch "$@"

clean:
	rm -rf build install log
