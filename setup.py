"""pip's side of the package, all of it declared in pyproject.toml. colcon's side is CMakeLists.txt."""

import setuptools

# An older one, such as Ubuntu 22.04's, ignores pyproject.toml and installs an empty UNKNOWN-0.0.0.
if int(setuptools.__version__.split(".")[0]) < 77:
    raise SystemExit(
        f"setuptools {setuptools.__version__} cannot read this package's pyproject.toml. "
        "Run scripts/install, or upgrade pip first: python3 -m pip install --upgrade pip"
    )
setuptools.setup()
