"""Which files `ovmono3d detect` reads as one clip, and where each one's picture goes."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.frames import Clip, files_in, is_video
from ovmono3d_core.io.images import IMAGE_SUFFIXES, write_rgb
from ovmono3d_core.io.video import Frame
from ovmono3d_core.io.video_writer import VideoWriter

Places = dict[Path, Path]  # where each input file's picture goes


def group_inputs(inputs: list[Path]) -> list[list[Path]]:
    """The inputs as clips: each video, each folder's pictures, and all the pictures named singly."""
    groups, loose = [], list[Path]()
    for path in inputs:
        if not path.exists():
            raise InputError(f"{path} does not exist")
        if path.is_dir():
            if not (inside := files_in(path)):
                raise InputError(f"{path} holds no images or videos")
            groups += [
                [file for file in inside if not is_video(file)],
                *([file] for file in inside if is_video(file)),
            ]
        elif is_video(path):
            groups.append([path])
        else:
            groups += [] if loose else [loose]
            loose.append(path)
    return list(filter(None, groups))


def destinations(groups: list[list[Path]], place: Path | None) -> Places:
    if place is None:
        return {}
    sources = [path for group in groups for path in group]
    if place.is_dir() or not (is_video(place) or place.suffix.lower() in IMAGE_SUFFIXES):
        return {source: place / _drawn_name(source) for source in sources}
    if len(groups) > 1 or not (is_video(place) or (len(sources) == 1 and not is_video(sources[0]))):
        raise InputError(f"{place} cannot hold the pictures of these inputs; name a folder")
    return dict.fromkeys(sources, place)


def _drawn_name(source: Path) -> str:
    if is_video(source):
        return f"{source.stem}.mp4"
    return source.name if source.suffix.lower() in IMAGE_SUFFIXES else f"{source.name}.png"


def output_files(places: Places) -> list[Path]:
    """The files to be written.

    A video of one folder's frames is listed once, and any other repeat stays, to be refused.
    """
    shared = (
        len(set(places.values())) == 1 and not any(map(is_video, places)) and is_video(min(places.values()))
    )
    return list(places.values())[: 1 if shared else None]


def picture_writer(
    places: Places, first: Path, clip: Clip, stack: ExitStack
) -> Callable[[Frame, np.ndarray], None] | None:
    if not places:
        return None
    if not is_video(places[first]):
        return lambda frame, rgb: write_rgb(places[frame.path], rgb)
    video = stack.enter_context(VideoWriter(places[first], clip.rate))
    return lambda frame, rgb: video.write(rgb, frame.seconds)
