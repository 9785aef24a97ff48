"""Small text files that people write."""

import json
from pathlib import Path

from ovmono3d_core.errors import InputError


def read_text(path: Path, most_bytes: int) -> str:
    """The text of a UTF-8 or UTF-16 file. Anything else is an `InputError` that names the file."""
    try:
        with path.open("rb") as file:
            content = file.read(most_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > most_bytes:
        raise InputError(f"cannot read {path}: it is over {most_bytes:,} bytes")
    if content.startswith(b"PK\3\4"):
        raise InputError(f"cannot read {path}: it is a workbook or an archive; save a table as CSV UTF-8")
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"cannot read {path}: line {line} is not UTF-8. It may be in a Windows code page, as Excel's "
            'plain "CSV" is; save it as UTF-8 ("CSV UTF-8" in Excel)'
        ) from None
