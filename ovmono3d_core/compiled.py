"""Numba compiles a frame's geometry: on ten objects, NumPy spends nearly all its time in being called.

`@compiled` marks a function that Python calls, and `@inner` one that compiled code calls. Each new type of
argument is compiled anew, which takes seconds, so callers pass arrays through `floats` or `integers`.
"""

import hashlib
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import caching
from numba.extending import register_jitable
from numpy.typing import ArrayLike

from ovmono3d_core.cache import FORMAT, cache_root

Function = TypeVar("Function", bound=Callable[..., Any])
# As in NumPy, a division by zero gives infinity, and an index past the end is an error.
_OPTIONS = {"error_model": "numpy", "boundscheck": True}
_IMPORT = re.compile(rb"^from ovmono3d_core\.([\w.]+) import", re.MULTILINE)
log = logging.getLogger(__name__)


def compiled(function: Function, **options: bool) -> Function:
    dispatcher: Any = numba.njit(no_cfunc_wrapper=True, **_OPTIONS | options)(function)
    dispatcher._cache = _Cache(function)
    return dispatcher


def compiled_long(function: Function) -> Function:
    """It frees the GIL. Taking that back can mean a wait, so this pays from about 0.1 ms."""
    return compiled(function, nogil=True)


def inner(function: Function) -> Function:
    """Called from Python, it runs as plain Python."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def floats(values: ArrayLike) -> np.ndarray:
    array = np.ascontiguousarray(values, np.float64)
    return array if array.flags.writeable else array.copy()


def integers(values: ArrayLike) -> np.ndarray:
    array = np.ascontiguousarray(values, np.int64)
    return array if array.flags.writeable else array.copy()


def keep_code_in(cache_dir: str) -> None:
    """Where machine code is stored from now on: beside the engines of that setting."""
    _Locator.cache_dir = cache_dir


class _Locator(caching.InTreeCacheLocator):
    """Numba's own would keep stale code when a function or a constant changes in another file."""

    cache_dir = ""

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> "_Locator":
        return cls(function, file)

    def get_cache_path(self) -> str:
        return str(cache_root(self.cache_dir) / f"v{FORMAT}" / "code")

    def get_disambiguator(self) -> str:
        return _digest_with_imports(Path(self._py_file))


@cache
def _digest_with_imports(file: Path) -> str:
    source = file.read_bytes()
    modules = [Path(__file__).parent.joinpath(*name.decode().split(".")) for name in _IMPORT.findall(source)]
    imported = [_digest_with_imports(path) for m in modules if (path := m.with_suffix(".py")).exists()]
    return hashlib.sha256(repr((source, imported)).encode()).hexdigest()[:16]


@cache
def _say_compiling(package: str) -> None:
    log.info("Compiling %s (done once, then cached)", package)


class _Files(caching.FunctionCache):
    class _impl_class(caching.CompileResultCacheImpl):
        _locator_classes = (_Locator,)


class _Cache(caching.NullCache):
    """Code that is damaged, or cannot be stored, costs only the time to compile it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        files = _Files(self._function)
        try:
            if code := files.load_overload(signature, context):
                return code
        except Exception:
            with suppress(OSError):
                files.flush()
        _say_compiling(".".join(self._function.__module__.split(".")[:2]))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):
            _Files(self._function).save_overload(signature, result)
