"""A model's exported graphs: the same on every machine, and all that a backend needs to build engines."""

import json
import shutil
from pathlib import Path

from ovmono3d_core.detect import views
from ovmono3d_core.engines import cache
from ovmono3d_core.engines.child import run_in_child

# Small files that each engine keeps a copy of, so that a warm start never opens the graphs.
COMPANIONS = ("tokenizer.json", "layout.json", "reference.npz")


class Layout(views.Layout):
    @classmethod
    def read(cls, folder: Path) -> "Layout":
        return cls(**json.loads((folder / "layout.json").read_bytes()))


def model_home(model: str, cache_dir: str = "") -> Path:
    """The cache folder of a hub name, or of a local folder as it is now."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        files = [(path.name, path.stat()) for path in sorted(folder.iterdir()) if path.is_file()]
        name = cache.entry_name(folder.resolve().name, [(n, s.st_size, s.st_mtime_ns) for n, s in files])
    else:
        name = cache.entry_name(model)
    return cache.cache_root(cache_dir) / f"v{cache.FORMAT}" / name


def obtain_graphs(model: str, home: Path) -> Path:
    def export(folder: Path) -> None:
        run_in_child(f"fetching and exporting {model}", "ovmono3d_core.engines.export:export", model, folder)

    return cache.obtain(home / "graphs", export)


def copy_companions(graphs: Path, engine: Path) -> None:
    for name in COMPANIONS:
        shutil.copyfile(graphs / name, engine / name)
