# Uses the sourced ROS distribution if there is one, and ROS wheels from PyPI if not.
SHELL := bash
PYTHON ?=
VENV ?= .venv
DATA ?= ../shared/data
override VENV := $(abspath $(VENV))
export VENV
unexport MAKEFLAGS  # or colcon would compile with as many jobs as this make has
IN_ENV := source scripts/env.sh &&
INSTALLED := $(VENV)/.installed-$(or $(ROS_DISTRO),wheels)
# A distribution's pytest plugins are written for its own, older pytest.
PYTEST := env PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest
ROS_TESTS := test/ros test/io/bags/test_same_as_node.py
TORCH_TESTS := test/gpu test/training

.PHONY: demo test test-ros test-torch test-core accuracy lint docs engines build setup clean

demo: build
	$(IN_ENV) python -m ovmono3d_ros.demo out/demo.jpg

test: build engines
	$(IN_ENV) $(PYTEST) $(ARGS)

# For `make --jobs`. The node's tests have deadlines, so NICE can put the other checks behind them.
test-ros: build engines
	$(IN_ENV) $(PYTEST) $(ROS_TESTS) $(ARGS)

test-torch: build engines
	$(IN_ENV) $(NICE) $(PYTEST) $(TORCH_TESTS) $(ARGS)

test-core: build engines
	$(IN_ENV) $(NICE) $(PYTEST) $(addprefix --ignore=,$(ROS_TESTS) $(TORCH_TESTS)) $(ARGS)

accuracy: engines
	$(IN_ENV) $(NICE) python benchmarks/accuracy_check.py "$(DATA)" $(ARGS)

lint: setup
	$(IN_ENV) ruff check . && ruff format --check . && $(NICE) mypy && lint-imports

docs: setup
	$(IN_ENV) python -m ovmono3d_ros.reference > docs/parameters.md

# Once and first: checks that run side by side would each compile the same code.
engines: setup
	$(IN_ENV) python -m ovmono3d_core.cli.main build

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
