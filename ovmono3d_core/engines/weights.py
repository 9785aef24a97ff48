"""Finds a model's files: in a local folder, the hub's cache, or the hub."""

import json
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ovmono3d_core.errors import EngineError

OWL_KINDS = ("owlvit", "owlv2")
_SMALL_FILES = ["*.json", "merges.txt", "vocab.txt"]


def model_folder(model: str, kinds: Collection[str] = OWL_KINDS, setting: str = "detector") -> Path:
    """The folder of a `transformers` model whose type is one of `kinds`. Errors name the user's `setting`."""
    model_type(model, kinds, setting)  # before gigabytes of the wrong model are fetched
    if (folder := Path(model).expanduser()).is_dir():
        return folder
    with suppress(EngineError):
        return _snapshot(model, setting, "*.safetensors")
    return _snapshot(model, setting, "pytorch_model*.bin")  # all that older repositories have


def model_identity(model: str) -> tuple[str, object]:
    """A name for the model, and for a local folder something that changes when its files do."""
    if not (folder := Path(model).expanduser()).is_dir():
        return model, None
    files = {path.name: path.stat() for path in sorted(folder.iterdir()) if path.is_file()}
    return folder.resolve().name, [(name, stat.st_size, stat.st_mtime_ns) for name, stat in files.items()]


def model_type(model: str, kinds: Collection[str], setting: str) -> str:
    """Which of `kinds` the model is."""
    kind = model_config(model, setting).get("model_type")
    if not isinstance(kind, str) or kind not in kinds:
        raise EngineError(f"{model} is a model of type {kind!r}; `{setting}` takes {', '.join(kinds)}")
    return kind


def model_config(model: str, setting: str) -> dict:
    """The model's config.json, for which nothing else is fetched."""
    if Path(model).expanduser().is_file():
        raise EngineError(f"{model} is a file; `{setting}` takes the folder that holds a model's config.json")
    path = model_file(model, "config.json", setting)
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise EngineError(f"{path} is damaged: {error}") from None


def model_file(model: str, name: str, setting: str) -> Path:
    """The file `name` of a folder or a hub repository, or `model` itself if that is a file."""
    path = Path(model).expanduser()
    if path.is_file():
        return path
    if not path.is_dir():
        return _snapshot(model, setting, name) / name
    if not (path / name).is_file():
        raise EngineError(f"{path} is not a model folder: it has no {name}")
    return path / name


def _snapshot(model: str, setting: str, needed: str) -> Path:
    """The hub's cache comes first, so that a model once fetched needs no network and never changes."""
    from huggingface_hub import constants, snapshot_download

    constants.HF_HUB_DISABLE_TELEMETRY = True
    # Mirrors set this to years, meaning no limit, and the HTTP client overflows past 24 days.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 3600)
    patterns = [needed, *_SMALL_FILES] if "*" in needed else [needed]
    for offline in (True, False):
        try:
            folder = Path(snapshot_download(model, allow_patterns=patterns, local_files_only=offline))
        except Exception as error:  # the hub client raises its HTTP library's errors as well as its own
            cause = type(error).__name__
            continue
        if any(folder.glob(needed)):
            return folder
        cause = f"it has no {needed}"
    raise EngineError(
        f"{model} is not on this machine, and cannot be had from huggingface.co ({cause}). "
        f"Check the name and the network, set `{setting}` to the path of a copy, or copy ~/.cache/ovmono3d "
        "and ~/.cache/huggingface from a machine that has run with these settings."
    )
